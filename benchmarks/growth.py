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

# The shapes that the corpus's generator writes, each with its smaller size, and what there is more of.
SHAPES = {
    "deepwhile": 9,  # nested loops; calls may nest only 200 deep
    "diamond": 9,  # levels of computations that each call the next twice
    "samename": 30,  # changed modules with one name
    "samename2": 30,  # the same, with no signature in common
    "timestamps": 30,  # dump files that differ in their timestamp alone
    "manychanged": 30,  # modules with a finding each
    "groups": 30,  # collectives over 16,384 devices
    "findings": 100,  # split fusions, each of another shape
    "findings1": 100,  # the same, all of one shape
    "fanoutcopy": 100,  # copies of one value
    "manyloops": 100,  # loops in a row
    "collect": 200,  # operands of a combined all-reduce that is taken apart
    "alldiff": 100,  # instructions of two unrelated random graphs
    "wide": 200,  # parameters and outputs
    "alias": 200,  # lost donations
    "carried": 200,  # elements of a loop's state
    "carriedcopy": 200,  # the same, each copied
    "carriedshift": 200,  # the same, with one element more after
    "copychain": 200,  # copies between updates of one buffer
    "bigfusion": 200,  # instructions of a fusion that is dissolved
    "multiout": 400,  # outputs of a fusion that is split
    "branches": 200,  # branches of one conditional
    "concat": 200,  # operands of one concatenation
    "constant": 20_000,  # elements of one constant
    "history": 10,  # builds; this one is ours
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


def _seconds(work, paths, tiny):
    work(tiny)  # a diff collects the garbage of the one before it, which must not count here
    gc.collect()
    start = time.process_time()
    work(paths)
    return time.process_time() - start


def growth(shape, folder, repeats):
    """In this process, once a tiny case has loaded all that the shape needs."""
    work, size = _history if shape == "history" else _diff, SHAPES[shape]
    tiny, small, large = (_inputs(shape, n, folder / f"{shape}{n}") for n in (3, size, 10 * size))
    short = long = 0
    # Means, in turns: the least of some short runs would catch a quiet moment that no long run can have.
    for _ in range(repeats):
        short += _seconds(work, small, tiny) / 2
        long += _seconds(work, large, tiny)
        short += _seconds(work, small, tiny) / 2
    return long / short
