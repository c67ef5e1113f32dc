"""One jax release in a child process, and the builds that it makes."""

from __future__ import annotations

import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._experiments import environments, flags, manifest
from hlodiff._experiments.processes import Listener, child, ending
from hlodiff._experiments.recipe import Recipe
from hlodiff._experiments.releases import is_release, order
from hlodiff._experiments.uv import Unavailable
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._inputs.load import load_build
from hlodiff._wording import clipped

TIME_LIMIT = 600  # seconds for one compile, unless the user says otherwise
_START_LIMIT = 300  # seconds; the first import of jax also compiles its Python files
_GRACE = 30  # seconds; a request ends itself at its limit; after this much more it is ended from here
_KEPT_RUNNING = 2  # no experiment goes back and forth between more releases
_SCRIPT = Path(__file__).parent / "scripts" / "child.py"
_DUMP_FLAGS = ("--xla_dump_hlo_as_text=true", "--xla_dump_large_constants=true")
_NEEDS_EMITTER_FLAG = "0.11.0"  # before it, LLVM and PTX are dumped anyway
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",  # cuDNN and cuBLAS are never loaded
    "CUDA_VISIBLE_DEVICES": "",  # a GPU that is there may be in use
    "TPU_SKIP_MDS_QUERY": "1",  # or libtpu asks the cloud's metadata server
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "TPU_LOG_DIR": "disabled",
}
_UNKNOWN_FLAGS = re.compile(r"Unknown flags? in XLA_FLAGS: (.*)")
_NO_HANDLER = re.compile(r"No (?:FFI handler registered for|registered implementation for .*?call to) (\S+)")
_FATAL = re.compile(r"^(?:F\d{4} .*?\]|.*: F \S+\]|ERROR:|LLVM ERROR:) (.*)", re.M)


class CompileError(HloDiffError):
    """One trial is lost: the compiler refused, crashed or ran out of time."""


@dataclass(frozen=True)
class Trial:
    """What one compile left."""

    folder: Path
    flags: tuple[str, ...]  # as they were in force
    run_ns: float | None = None  # if it was run

    @cached_property
    def build(self) -> Build:
        return load_build(self.folder, "optimized")

    @property
    def outputs(self) -> Path:
        return self.folder.parent / "outputs.npz"

    def discard(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)


class Compiler:
    def __init__(
        self, python: str, isolated: bool, scratch: Path, time_limit: int, listener: Listener
    ) -> None:
        self._command = [python, *(["-I"] if isolated else []), str(_SCRIPT)]
        self._scratch, self._time_limit, self._listener = scratch, time_limit, listener
        self._running = ExitStack()
        self._process: subprocess.Popen[str] | None = None
        self._unknown: set[str] = set()  # names that XLA_FLAGS does not take in this release
        self.versions: dict[str, Any] = {}
        self._start()

    @property
    def release(self) -> str:
        return str(self.versions["jax"])

    def stop(self) -> None:
        """It starts again when it is next needed."""
        self._process = None
        self._running.close()

    def compile(
        self,
        recipe: Recipe,
        extra: Sequence[str] = (),
        run: dict[str, Any] | None = None,
        limit: int | None = None,
    ) -> Trial:
        """`extra` are flags that only choose what is dumped. `run` also runs the program."""
        place = Path(tempfile.mkdtemp(dir=self._scratch))
        (place / "input").write_bytes(recipe.code)
        request = recipe.request() | {"task": "compile", "input": str(place / "input")}
        if run:
            request["run"] = run | {"outputs": str(place / "outputs.npz")}
        ours = [*_DUMP_FLAGS, *self._backend_flags(recipe, request), f"--xla_dump_to={place / 'dump'}"]
        while True:  # XLA names the flags that it does not know, and the next try goes without them
            wanted = self._usable(recipe)
            # libtpu has flags of its own, which it reads from another variable.
            for_libtpu = [f for f in wanted if flags.name_of(f) in self._unknown]
            for_xla = flags.merged([*ours, *(f for f in wanted if f not in for_libtpu), *extra])
            request["environment"] = {
                "XLA_FLAGS": flags.variable(for_xla),
                "LIBTPU_INIT_ARGS": " ".join(for_libtpu),
            }
            try:
                answer = self.ask(request, place, limit)
                break
            except CompileError as error:
                unknown = _UNKNOWN_FLAGS.search(str(error))
                names = set(map(flags.name_of, unknown[1].split())) if unknown else set()
                if names <= self._unknown:
                    shutil.rmtree(place)
                    raise
                self._unknown |= names
        if not (place / "dump").is_dir():
            raise CompileError("it dumped nothing")
        return Trial(place / "dump", wanted, answer.get("run_ns"))

    def _backend_flags(self, recipe: Recipe, request: dict[str, Any]) -> Iterator[str]:
        if order(self.release) >= order(_NEEDS_EMITTER_FLAG):
            yield "--xla_dump_emitter_re=llvm|ptx"
        if recipe.target.backend == "gpu":
            yield "--xla_gpu_autotune_level=0"
        elif recipe.target.backend == "cpu":
            yield f"--xla_force_host_platform_device_count={request['replicas'] * request['partitions']}"

    def _usable(self, recipe: Recipe) -> tuple[str, ...]:
        on_tpu = recipe.target.backend == "tpu"
        usable = []
        for flag in recipe.all_flags:
            name = flags.name_of(flag)
            libtpu_may_know = on_tpu and (flag in recipe.flags or name.startswith("xla_tpu_"))
            if name not in self._unknown or libtpu_may_know:
                usable.append(flag)
            elif flag in recipe.flags:
                raise CompileError(f"it has no flag --{name}")
            else:
                self._listener.note(
                    f"jax {self.release} has no flag --{name}, so it goes without the dump's."
                )
        return tuple(usable)

    def ask(
        self, request: dict[str, Any], place: Path | None = None, limit: int | None = None
    ) -> dict[str, Any]:
        """Has the child run one request in a fork. Its log and answer are files in the folder `place`."""
        place = place or Path(tempfile.mkdtemp(dir=self._scratch))
        seconds = min(limit or self._time_limit, self._time_limit)
        log, written = place / "log", place / "answer"
        request = (
            {"environment": {}} | request | {"seconds": seconds, "log": str(log), "answer": str(written)}
        )
        process = self._process or self._start()
        assert process.stdin
        try:
            print(json.dumps(request), file=process.stdin, flush=True)
            status = int(self._next_line(process, seconds + _GRACE)["status"])
        except (BrokenPipeError, EOFError):
            status = -signal.SIGKILL
        except TimeoutError:
            status = -signal.SIGALRM
        if status in (-signal.SIGKILL, -signal.SIGALRM):
            self.stop()  # with whatever the request started, such as ptxas
        if status == -signal.SIGALRM:
            raise CompileError(f"it took more than {seconds} s (--timeout)")
        if status or not written.exists():
            fatal = _FATAL.findall(log.read_text("utf-8", "replace")) if log.exists() else []
            raise CompileError(_cause(fatal[-1]) if fatal else f"it {ending(status)}")
        answer: dict[str, Any] = json.loads(written.read_bytes())
        if "error" in answer:
            raise CompileError(_cause(answer["error"]))
        return answer

    def _start(self) -> subprocess.Popen[str]:
        # The user's settings are for their own program. An experiment takes its flags from the dump.
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_", "LIBTPU_"))}
        with tempfile.TemporaryFile("w+", dir=self._scratch, errors="replace") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            process = self._running.enter_context(child(self._command, env=kept | _ENVIRONMENT, **pipes))
            try:
                self.versions = self._next_line(process, _START_LIMIT)
            except BaseException as error:
                self.stop()
                if not isinstance(error, (EOFError, TimeoutError)):
                    raise
                log.seek(0)
                cause = clipped(["no answer", *log.read().strip().splitlines()][-1], 200)
                raise Unavailable(
                    f"{self._command[0]} cannot start jax ({cause}). Give a release, or a Python with jax."
                ) from None
        self._process = process
        return process

    @staticmethod
    def _next_line(process: subprocess.Popen[str], seconds: float) -> dict[str, Any]:
        assert process.stdout
        if not select.select([process.stdout], [], [], seconds)[0]:
            raise TimeoutError
        try:
            return dict(json.loads(process.stdout.readline()))
        except (ValueError, TypeError):
            raise EOFError from None


def _cause(message: str) -> str:
    if handler := _NO_HANDLER.search(message):
        return f"the program calls {handler[1]}, whose FFI handler only its own process registers"
    if "Flag parsing failed" in message:
        return "it refuses the value of a flag"
    return clipped(" ".join(message.split()), 300).rstrip(".")


class Lab:
    """The compilers and scratch space of one experiment."""

    def __init__(self, scratch: Path, listener: Listener, time_limit: int) -> None:
        self.scratch, self.time_limit = scratch, time_limit
        self.progress = listener.progress
        self.notes: list[str] = []
        self.listener = listener
        self._compilers: dict[tuple[str, str], Compiler] = {}  # the last used is last

    def note(self, text: str) -> None:
        """Says it once, and keeps it for the result."""
        if text and text not in self.notes:
            self.notes.append(text)
            self.listener.note(text)

    def compiler(self, jax: str, backend: str) -> Compiler:
        """`jax` is a release or the path of a Python."""
        compiler = self._compilers.pop((jax, backend), None)
        for idle in list(self._compilers.values())[: 1 - _KEPT_RUNNING]:
            idle.stop()
        if compiler is None:
            ours = is_release(jax)
            python = environments.python_for(jax, backend, self.listener) if ours else jax
            self.progress(f"starting jax {jax}")
            compiler = Compiler(
                python, ours, self.scratch, self.time_limit, Listener(self.note, self.progress)
            )
        self._compilers[jax, backend] = compiler
        return compiler

    def close(self) -> None:
        for compiler in self._compilers.values():
            compiler.stop()


@contextmanager
def laboratory(listener: Listener, time_limit: int = TIME_LIMIT) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="hlodiff-", ignore_cleanup_errors=True) as scratch:
        lab = Lab(Path(scratch), listener, time_limit)
        try:
            yield lab
        finally:
            lab.close()


def chosen_jax(jax: str | None, made: BuildEntry | Recipe | None, option: str) -> str:
    """The release or Python that was asked for, or else the release that made the dump."""
    if jax:
        return environments.checked(jax)
    release = made.release if isinstance(made, Recipe) else manifest.of(made).get("jax", "") if made else ""
    if not is_release(release):
        unknown = f"{made.source}: the dump does not say which jax made it. " if made else ""
        raise HloDiffError(f"{unknown}Pass {option} with a jax release, or with the path of a Python.")
    return release


def announce(lab: Lab, recipe: Recipe) -> None:
    """Says how a recompile can differ from the build that it stands for."""
    lab.note(recipe.target.guess)
    if recipe.target.backend == "gpu":
        lab.note("autotuning is off, so tile sizes and the choice of library can differ from a real GPU's.")
    if not recipe.flags_known:
        lab.note("the dump does not record its XLA flags. If it had any, pass them with --flag.")
