"""The Pythons that compilers run in: made by uv, and kept between runs."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hlodiff._errors import HloDiffError
from hlodiff._experiments.processes import Listener
from hlodiff._experiments.releases import is_release, order
from hlodiff._experiments.uv import Unavailable, Unsatisfiable, planned, uv
from hlodiff._wording import listed

_FORMAT = 1
_MARKER = "hlodiff-environment.json"  # only a folder that has one is ever removed
_ROUGH_SIZE = {"cpu": "0.6 GB", "gpu": "1.2 GB", "tpu": "1.3 GB"}
_OLDEST_PYTHON = 9  # 3.9, which `scripts/child.py` needs
# Releases before this one set no upper bounds, and break with what came after them.
_FIRST_FOR_NUMPY_2 = "0.4.26"
_OLD_DEPENDENCIES = ["numpy<2", "scipy<1.12", "ml_dtypes<0.4"]


@dataclass(frozen=True)
class Environment:
    path: Path
    release: str
    kind: str  # a backend, or "overlay"

    @property
    def bytes(self) -> int:
        """Files that uv links from its cache count in full."""
        return sum(
            os.lstat(os.path.join(at, f)).st_size for at, _, files in os.walk(self.path) for f in files
        )


def home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("HLODIFF_ENVS") or Path(cache, "hlodiff", "envs")).absolute()


def checked(jax: str) -> str:
    """A release as it is, or the absolute path of a Python. A virtual environment's folder serves too."""
    if is_release(jax):
        return jax
    found = shutil.which(os.path.join(jax, "bin", "python") if os.path.isdir(jax) else jax)
    if not found:
        raise HloDiffError(f"{jax} is neither a jax release, such as 0.9.2, nor the path of a Python.")
    return os.path.abspath(found)  # not resolved: a virtual environment's Python is a link


def installed() -> list[Environment]:
    found = []
    for marker in home().glob(f"*/{_MARKER}"):
        try:
            facts = json.loads(marker.read_bytes())
            found.append(Environment(marker.parent, str(facts["jax"]), str(facts["kind"])))
        except (OSError, ValueError, KeyError, TypeError):
            found.append(Environment(marker.parent, "unknown", "damaged"))
    return sorted(found, key=lambda e: (order(e.release), e.path.name))


def remove(environment: Environment) -> None:
    with _locked(environment.path, Listener()) as unfinished:
        environment.path.rename(unfinished)  # at once, so that an interruption leaves no half of it in use


def python_for(release: str, backend: str, listener: Listener) -> str:
    """The Python of the environment that compiles for this backend with this release."""
    path = home() / f"jax-{release}-{backend}"
    python = path / "bin" / "python"
    with _locked(path, listener) as unfinished:
        if not python.exists():  # also when the Python that it links to is gone
            shutil.rmtree(path, ignore_errors=True)
            with _naming(release):
                pins = _new_environment(unfinished, _requirements(release, backend))
                _announce(pins, f"about {_ROUGH_SIZE[backend]} in {path}", listener)
                _install(str(unfinished / "bin" / "python"), pins, listener)
            _finish(unfinished, path, release, backend)
    return str(python)


def overlay_for(release: str, python: str, listener: Listener) -> Path:
    """A folder for PYTHONPATH with that release, and only what else this Python's packages do not satisfy."""
    with _naming(release):
        present = re.findall(r"^([\w.-]+)==", uv("pip", "freeze", "--python", python), re.M)
        wanted = _requirements(release, "tpu" if "libtpu" in present else "cpu")
        wanted += [f"{name}<={release}" for name in present if re.fullmatch(r"jax-\w+-plugin", name)]
        pins = planned(python, wanted)
        key = hashlib.sha256(repr((os.path.realpath(python), pins)).encode()).hexdigest()[:8]
        path = home() / f"jax-{release}-overlay-{key}"
        with _locked(path, listener) as unfinished:
            if pins and not path.exists():
                _announce(pins, f"in {path}", listener)
                _install(python, pins, listener, f"--target={unfinished}")
                _finish(unfinished, path, release, "overlay")
    return path


def _requirements(release: str, backend: str) -> list[str]:
    # A few releases of jax go with the jaxlib before them.
    wanted = [f"jax{'[tpu]' if backend == 'tpu' else ''}=={release}", f"jaxlib<={release}"]
    if backend == "gpu":  # without cuDNN and cuBLAS, which only running needs
        wanted += [f"jax-cuda12-plugin<={release}", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-runtime-cu12"]
    return wanted + (_OLD_DEPENDENCIES if order(release) < order(_FIRST_FOR_NUMPY_2) else [])


def _new_environment(path: Path, requirements: list[str]) -> list[str]:
    """An empty environment of the first Python for which the index has these, and what to install in it."""
    refusals = []
    for python in _pythons():
        shutil.rmtree(path, ignore_errors=True)
        uv("venv", "--no-project", "--python", python, str(path))
        try:
            return planned(str(path / "bin" / "python"), requirements)
        except Unsatisfiable as error:
            refusals.append(error)
            if "there is no version of" in str(error):
                break  # for any Python
    raise refusals[0]


def _pythons() -> Iterator[str]:
    """Our own, and then one of each other version on this machine, newest first."""
    yield sys.executable
    listing = uv("python", "list", "--only-installed", "--quiet")
    others = {
        int(n): path
        for n, path in re.findall(r"^cpython-3\.(\d+)\.\d+-\S+\s+(.+?)(?: -> .*)?$", listing, re.M)
    }
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for path in sorted(pyenv.glob("versions/3.*/bin/python")):  # uv sees only the one that is selected
        if minor := re.fullmatch(r"3\.(\d+)\.\d+", path.parts[-3]):
            others.setdefault(int(minor[1]), str(path))
    yield from (
        others[n] for n in sorted(others, reverse=True) if n != sys.version_info.minor and n >= _OLDEST_PYTHON
    )


def _announce(pins: list[str], where: str, listener: Listener) -> None:
    names = listed((pin.replace("==", " ") for pin in pins), len(pins))
    listener.note(f"installing {names} from your package index ({where}; `hlodiff envs` removes it).")


def _install(python: str, pins: list[str], listener: Listener, *options: str) -> None:
    exactly = ("--no-deps", "--only-binary=:all:")
    uv("pip", "install", "--python", python, *exactly, *options, "--", *pins, on_line=listener.progress)


def _finish(unfinished: Path, path: Path, release: str, kind: str) -> None:
    (unfinished / _MARKER).write_text(json.dumps({"format": _FORMAT, "jax": release, "kind": kind}) + "\n")
    unfinished.rename(path)


@contextmanager
def _naming(release: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Unavailable(
            f"jax {release} cannot be installed: {str(error).rstrip('.')}. Check the release and your "
            "package index, or give the path of a Python that has it."
        ) from None


@contextmanager
def _locked(path: Path, listener: Listener) -> Iterator[Path]:
    """Keeps other runs off an environment. Gives a place to build it, which is cleared on leaving."""
    from filelock import FileLock

    unfinished = path.parent / ".unfinished" / path.name
    try:
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        listener.progress(f"preparing {path.name}")
        with FileLock(f"{unfinished}.lock"):
            shutil.rmtree(unfinished, ignore_errors=True)
            try:
                yield unfinished
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
    except OSError as error:
        raise HloDiffError(f"{path}: {error.strerror}. Set HLODIFF_ENVS to a folder with room.") from None
