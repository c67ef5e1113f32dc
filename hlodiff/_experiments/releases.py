"""jax's version numbers, and which of them the package index has."""

from __future__ import annotations

import re
import sys
import tempfile

from hlodiff._experiments.uv import Unsatisfiable, planned

_RELEASE = re.compile(r"(\d{1,4}(?:\.\d{1,4}){2,3})(?:\.?(dev|rc|post)(\d{1,14}))?(?:\+[\w.]+)?", re.ASCII)
_PHASES = ("dev", "rc", None, "post")
_ANY_PYTHON = "3.14"  # jax sets only a lowest Python, so a late one sees all releases


def is_release(text: str) -> bool:
    return _RELEASE.fullmatch(text) is not None


def order(release: str) -> tuple[tuple[int, ...], int, int]:
    """A sort key. A nightly comes before the release that it leads up to."""
    parts = _RELEASE.fullmatch(release)
    if parts is None:
        return (), 0, 0
    return tuple(map(int, parts[1].split("."))), _PHASES.index(parts[2]), int(parts[3] or 0)


def is_nightly(release: str) -> bool:
    return order(release)[1] < _PHASES.index(None)


def between(low: str, high: str, nightlies: bool) -> list[str]:
    """The releases on the index strictly between two, oldest first.

    uv lists no versions, but it knows the user's index and credentials. So it is asked for the lowest, again
    and again; after the first call it answers from its cache.
    """
    found = [low]
    options = ["--no-deps", "--resolution=lowest", f"--python-version={_ANY_PYTHON}"]
    options.append(f"--prerelease={'allow' if nightlies else 'disallow'}")
    with tempfile.TemporaryDirectory(prefix="hlodiff-") as nothing_installed:
        while True:
            wanted = [f"jax>{found[-1].partition('+')[0]}"]
            try:
                (pin,) = planned(sys.executable, wanted, *options, f"--target={nothing_installed}")
            except Unsatisfiable:
                break
            release = pin.partition("==")[2]
            if not order(found[-1]) < order(release) < order(high):
                break
            found.append(release)
    return found[1:]
