"""Speed and memory, as ratios within one run: `python -m benchmarks.speed [--repeats N] [PART...]`.

Needs jax, and the corpus in ../shared/data. Set JAXPLORER_PYTHON to an interpreter that has jaxplorer, if
this one has not, and HLODIFF_RELEASED to a checkout of the last release, to compare start-up with it. Exits
with 1 if a figure is over its limit.
"""

import argparse
import lzma
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import hlodiff
from benchmarks import growth, torch_dumps, trace_json, workloads, xplane
from tests.paths import EXAMPLE, ROOT, SHARED
from tests.rewrite import edited, scrambled

SIDES = ("before", "after")
# Whole diffs, against XLA's parser:
BIG_LIMIT, LLAMA_LIMIT, SMALL_MODULES_LIMIT = 2.5, 4, 6
GROWTH_LIMIT = 13  # for ten times the size
MEMORY_LIMIT = 1.5  # GB
START_UP_LIMIT = 1.2  # against the last release


def measure(tool, *paths):
    """CPU seconds and peak bytes; None if the tool is not there or fails."""
    python = os.environ.get("JAXPLORER_PYTHON", sys.executable) if tool == "jaxplorer" else sys.executable
    command = [python, str(ROOT / "benchmarks/measure.py"), tool, *map(str, paths)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode and tool != "jaxplorer":
        sys.exit(run.stderr)
    return None if run.returncode else tuple(map(float, run.stdout.split()[-2:]))


def command_seconds(*command, cwd=None):
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=cwd)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime


def big(kind, side):
    return lzma.decompress((SHARED / f"big/{kind}_{side}.txt.xz").read_bytes()).decode()


def other_real_pairs():
    changed, _ = edited(hlodiff.parse(big("gpu", "before")), 100, seed=0)
    yield "big gpu, scrambled with 100 edits", big("gpu", "before"), scrambled(changed, 0)[0]
    deep = SHARED / "builds/gpu_deep_0.6.2_0.10.2"
    yield (
        "gpu, jax 0.6.2 to 0.10.2",
        *(next((deep / s).glob("*ations.txt")).read_text() for s in SIDES),
    )
    tpu = sorted((SHARED / "conformance/tpu-autoresearch").iterdir())
    yield "TPU Llama", *(file.read_text() for file in tpu)


def llama_pairs():
    llama = SHARED / "conformance/xla-gpu-benchmarks"
    yield (
        "Llama 405B, bf16 to fp8",
        *((llama / f"hlo_llama31_405b_{t}_16x8.hlo").read_text() for t in ("bf16", "fp8")),
    )
    text = (llama / "hlo_llama31_8b_bf16_1x8.hlo").read_text()
    yield "Llama 8B, one opcode changed", text, text.replace(" exponential(", " tanh(", 1)


def awkward_pairs():
    for name, make in (
        ("chain of 100,000", workloads.long_chain),
        ("value with 50,000 users", workloads.many_users),
        ("10,000 identical kernels", workloads.identical_kernels),
    ):
        yield name, make(False), make(True)


def saved(folder, *texts):
    paths = [folder / "before.hlo", folder / "after.hlo"]
    for path, text in zip(paths, texts):
        path.write_text(text)
    return paths


def row(name, paths, repeats, rival=True):
    """Prints a row of the table of pairs, and returns the whole diff's ratio."""
    rounds = [[measure(tool, *paths)[0] for tool in ("parse", "xla", "diff")] for _ in range(repeats)]
    parse, xla, diff = zip(*rounds)
    theirs = measure("jaxplorer", *paths) if rival else None
    once = theirs and theirs[0], command_seconds("diff", "-r", *paths)
    ratios = median_ratio(parse, xla), median_ratio(diff, xla), *(s and s / median(xla) for s in once)
    cells = (f"{ratio:.2f}x" if ratio else "not run" for ratio in ratios)
    print(f"| {name} | {median(xla):.2f} s | {' | '.join(cells)} |", flush=True)
    return ratios[1]


def median_ratio(seconds, others):
    """Of runs that took turns. The machine's speed drifts, and two runs in a row see the same speed."""
    return median(own / other for own, other in zip(seconds, others))


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def table_of_pairs():
    table("Pair", "XLA parses both", "Parse and hash", "Whole diff", "jaxplorer", "GNU diff")


# Each part prints its table, and yields the figures that have a limit: title, figure, limit.


def memory(folder, repeats):
    table("Input", "CPU", "Peak memory")
    for dump, seconds, mebibytes in torch_dumps.measure():
        print(f"| PyTorch/XLA: {dump} | {seconds:.1f} s | {mebibytes * 2**20 / 1e9:.2f} GB |", flush=True)
    trace_json.generate(folder / "generated.trace.json", trace_json.EVENTS)
    mebibytes, seconds = trace_json.usage("-m", "hlodiff", "top", str(folder / "generated.trace.json"))
    peak = mebibytes * 2**20 / 1e9
    print(f"| `top`, a JSON trace of a million events | {seconds:.1f} s | {peak:.2f} GB |", flush=True)
    yield "GB for a JSON trace", peak, MEMORY_LIMIT
    texts = [workloads.chained(big("gpu", side), 26) for side in SIDES]
    lines = texts[0].count("\n")
    seconds, peak = measure("diff", *saved(folder, *texts))
    print(f"| a diff of two modules of {lines:,} lines | {seconds:.1f} s | {peak / 1e9:.2f} GB |", flush=True)
    yield "GB for two million-line modules", peak / 1e9, MEMORY_LIMIT


def pairs(folder, repeats):
    table_of_pairs()
    for kind in ("gpu", "cpu"):
        paths = saved(folder, *(big(kind, side) for side in SIDES))
        yield f"big {kind}", row(f"big {kind}", paths, repeats), BIG_LIMIT
    for name, *texts in llama_pairs():
        yield name, row(name, saved(folder, *texts), repeats), LLAMA_LIMIT


def folders(folder, repeats):
    table_of_pairs()
    for side in SIDES:
        workloads.small_modules(folder / side, edit=side == "after")
    name = "5,000 small modules"
    yield name, row(name, [folder / side for side in SIDES], repeats, rival=False), SMALL_MODULES_LIMIT
    real = [SHARED / "regressions/mjx-chain" / side for side in SIDES]
    row("a real folder, with its code", real, repeats, rival=False)
    bare = [workloads.without_code(side, folder / f"bare-{side.name}") for side in real]
    row("the same without its code", bare, repeats, rival=False)


def others(folder, repeats):
    table_of_pairs()
    for name, *texts in other_real_pairs():
        row(name, saved(folder, *texts), repeats)
    for name, *texts in awkward_pairs():
        row(name, saved(folder, *texts), repeats, rival=False)
    ratio = xplane.measure()
    print(f"\nA million xplane events take {ratio:.2f}x the time of ProfileData.")
    yield "a million xplane events", ratio, 1


def shapes(folder, repeats):
    table("Shape", "CPU time for ten times the size")
    for shape in growth.SHAPES:
        ratio = growth.growth(shape, folder, repeats)
        print(f"| {shape} | {ratio:.1f}x |", flush=True)
        yield f"growth of {shape}", ratio, GROWTH_LIMIT


def start_up(folder, repeats):
    # An installed package has its bytecode. And each checkout must run its own code.
    for variable in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        os.environ.pop(variable, None)
    checkouts = [ROOT, *filter(None, [os.environ.get("HLODIFF_RELEASED")])]
    table("Start-up", "CPU", "Against the last release")
    for title, arguments in (("`--help`", ["--help"]), ("the example diff", [EXAMPLE / s for s in SIDES])):
        command = sys.executable, "-m", "hlodiff", *arguments
        rounds = [[command_seconds(*command, cwd=cwd) for cwd in checkouts] for _ in range(3 * repeats + 1)]
        own, *released = zip(*rounds[1:])  # the first round writes the bytecode
        ratio = median_ratio(own, released[0]) if released else None
        print(f"| {title} | {median(own):.2f} s | {f'{ratio:.2f}x' if ratio else 'not run'} |")
        if ratio:
            yield f"start-up of {title}", ratio, START_UP_LIMIT


# Memory goes first, because a child process starts with its parent's peak.
PARTS = {part.__name__: part for part in (memory, pairs, folders, others, shapes, start_up)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part called {min(unknown)}")
    if not SHARED.is_dir():
        sys.exit("The corpus in ../shared/data is absent.")
    figures = []
    for name, part in PARTS.items():
        if name in options.parts or not options.parts:
            with tempfile.TemporaryDirectory() as folder:
                figures += part(Path(folder), options.repeats)
    missed = [f"{title}: {figure:.2f} is over {limit}" for title, figure, limit in figures if figure > limit]
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
