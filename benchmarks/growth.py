"""CPU time for ten times the size, on shapes of input that invite quadratic work."""

import contextlib
import gc
import io
import json
import runpy
import sys
import time

import hlodiff
from benchmarks import workloads
from hlodiff._cli import history
from tests.paths import SHARED

# Each shape of the generator with its smaller size. Calls may nest only 200 deep.
SHAPES = {
    **dict.fromkeys(("deepwhile", "diamond"), 9),
    **dict.fromkeys(("samename", "samename2", "timestamps", "manychanged", "groups"), 30),
    **dict.fromkeys(("findings", "findings1", "fanoutcopy", "manyloops", "collect", "alldiff"), 100),
    **dict.fromkeys(("wide", "alias", "carried", "carriedcopy", "carriedshift", "copychain"), 200),
    **dict.fromkeys(("bigfusion", "multiout", "branches", "concat"), 200),
    "constant": 20_000,
    "history": 10,  # builds
}


def _diff(paths):
    result = hlodiff.diff(*paths)
    return json.dumps(result.to_dict()), str(result)


def _history(paths):
    with contextlib.redirect_stdout(io.StringIO()):
        history.command.main(list(map(str, paths)), standalone_mode=False)


def _inputs(shape, size, folder):
    if shape == "history":
        return workloads.builds(folder, size)
    arguments, sys.argv = sys.argv, ["gen.py", shape, str(size), str(folder)]
    runpy.run_path(str(SHARED / "faults/superlinear/gen.py"))
    sys.argv = arguments
    return [side / "m.hlo" if (side / "m.hlo").exists() else side for side in (folder / "a", folder / "b")]


def _seconds(work, paths):
    gc.collect()
    start = time.process_time()
    work(paths)
    return time.process_time() - start


def growth(shape, folder, repeats):
    """In this process, once a tiny case has loaded all that the shape needs."""
    work, size = _history if shape == "history" else _diff, SHAPES[shape]
    tiny, small, large = (_inputs(shape, n, folder / f"{shape}{n}") for n in (3, size, 10 * size))
    work(tiny)
    short = long = 0
    # Means, in turns: the least of some short runs would catch a quiet moment that no long run can have.
    for _ in range(repeats):
        short += _seconds(work, small) / 2
        long += _seconds(work, large)
        short += _seconds(work, small) / 2
    return long / short
