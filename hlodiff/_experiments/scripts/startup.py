"""`hlodiff record` has each Python process of the user's command run this first, as `sitecustomize`.

Only in there can one tell which jax is imported, give the process a folder of its own, and keep the dump
flags when the program sets XLA_FLAGS itself. It must never break the program, and it starts nothing.
"""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
import time
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_RANKS = ("JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK", "SLURM_PROCID")
_NEEDS_EMITTER_FLAG = (0, 11)  # before it, LLVM and PTX are dumped anyway; long before, the flag aborts XLA
_putenv, _unsetenv = os.putenv, os.unsetenv


class _Recorder:
    def __init__(self) -> None:
        self.flags = ["--xla_dump_hlo_as_text", "--xla_dump_large_constants=true"]
        self.facts: dict[str, Any] = {}
        self.begin()

    def begin(self) -> None:
        self.name = f"process_{time.time_ns()}_{os.getpid()}"
        self.set_flags(os.environ.get("XLA_FLAGS", ""))
        self.write()

    def set_flags(self, users: str) -> None:
        """Changes what XLA sees, and not `os.environ`. Of two flags with one name the later holds."""
        if not users.lstrip().startswith("--") and os.path.isfile(users):
            with open(users, encoding="utf-8") as file:
                users = file.read()
        self.users = users
        folder = re.sub(r'(["\\])', r"\\\1", os.path.join(os.path.dirname(_HERE), self.name))
        _putenv("XLA_FLAGS", " ".join([users, *self.flags, f'--xla_dump_to="{folder}"']).strip())

    def putenv(self, key: Any, value: Any) -> None:
        _putenv(key, value)
        if os.fsdecode(key) == "XLA_FLAGS":
            self.set_flags(os.fsdecode(value))

    def unsetenv(self, key: Any) -> None:
        _unsetenv(key)
        if os.fsdecode(key) == "XLA_FLAGS":
            self.set_flags("")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Only watches imports."""
        with suppress(Exception):
            if name == "jax._src.lib":  # loads XLA, which has not read its flags yet
                self.note_versions()
            elif name.startswith("jax."):
                # The last to register runs first, and jax registers a clean-up that forgets its devices.
                atexit.unregister(self.note_device)
                atexit.register(self.note_device)

    def note_versions(self) -> None:
        jaxlib = import_module("jaxlib.version").__version__
        installed = import_module("importlib.metadata").distributions()
        packages = {d.metadata["Name"] or "": d.version for d in reversed(list(installed))}
        self.facts = {
            "jax": import_module("jax.version").__version__,
            "jaxlib": jaxlib,
            "python": sys.version.split()[0],
            "packages": {
                n: v for n, v in sorted(packages.items()) if re.match(r"jax[-_](cuda|rocm)|libtpu", n)
            },
        }
        if tuple(map(int, jaxlib.split(".")[:2])) >= _NEEDS_EMITTER_FLAG:
            self.flags.append("--xla_dump_emitter_re=llvm|ptx")
        self.set_flags(self.users)
        self.write()

    def note_device(self) -> None:
        with suppress(Exception):
            if sys.modules["jax._src.xla_bridge"]._backends:
                jax = sys.modules["jax"]
                first = jax.devices()[0]
                self.facts.update(
                    backend=first.platform, device=first.device_kind, devices=jax.device_count()
                )
                if jax.process_count() > 1:
                    self.facts["rank"] = jax.process_index()
        self.write()

    def write(self) -> None:
        rank = next((int(os.environ[name]) for name in _RANKS if os.environ.get(name, "").isdecimal()), 0)
        flags = f"{self.users} {os.environ.get('LIBTPU_INIT_ARGS', '')}"
        with suppress(OSError), open(os.path.join(_HERE, f"{self.name}.json"), "w", encoding="utf-8") as file:
            json.dump({"rank": rank, **self.facts, "flags": flags}, file)


def _run_the_users_own() -> None:
    """The `sitecustomize` that this one hides."""
    spec = PathFinder.find_spec("sitecustomize", [p for p in sys.path if os.path.abspath(p) != _HERE])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = import_module("importlib.util").module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _recorder = _Recorder()
    vars(os).update(putenv=_recorder.putenv, unsetenv=_recorder.unsetenv)  # `os.environ` calls these
    sys.meta_path.insert(0, _recorder)
    atexit.register(_recorder.note_device)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_recorder.begin)
    _run_the_users_own()
