"""Times one tool on some files, in a fresh process so that every cache is cold: `measure TOOL FILE...`."""

import json
import resource
import sys
import time
from pathlib import Path


def xla():
    from jaxlib import _hlo

    return lambda texts: [_hlo.hlo_module_from_text(text) for text in texts]


def parse():
    import hlodiff

    hlodiff.parse("x = f32[] parameter(0)")  # loads the grammar, which is start-up and is timed apart
    return lambda texts: [hlodiff.parse(text).hash for text in texts]


def diff():
    import hlodiff

    hlodiff.diff(*[hlodiff.parse("x = f32[] parameter(0)")] * 2).to_dict()
    return lambda paths: json.dumps(hlodiff.diff(*paths).to_dict())


def jaxplorer():
    from jaxplorer.hlodiff import diff_modules
    from jaxplorer.hlograph import parse_module

    return lambda texts: diff_modules(*map(parse_module, texts))


if __name__ == "__main__":
    tool, *names = sys.argv[1:]
    work = {"xla": xla, "parse": parse, "diff": diff, "jaxplorer": jaxplorer}[tool]()
    files = [
        file
        for name in map(Path, names)
        for file in (sorted(name.glob("*_optimizations.txt")) if name.is_dir() else [name])
    ]
    given = names if tool == "diff" else [file.read_text() for file in files]
    start = time.process_time()
    result = work(given)
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
