"""Speed and memory, as ratios within one run: `python -m benchmarks.speed [--quick]`.

Needs jax, and the corpus in ../shared/data. `--quick` keeps to the real pairs. Set JAXPLORER_PYTHON to an
interpreter that has jaxplorer, if this one has not. Exits with 1 if a "must" is missed.
"""

import lzma
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import hlodiff
from benchmarks import torch_dumps, workloads, xplane
from tests.paths import EXAMPLE, ROOT, SHARED
from tests.rewrite import edited, scrambled


def measure(tool, *paths, repeats=3):
    """The least CPU seconds of some runs, and the peak bytes; None if the tool is not there or fails."""
    python = os.environ.get("JAXPLORER_PYTHON", sys.executable) if tool == "jaxplorer" else sys.executable
    command = [python, str(ROOT / "benchmarks/measure.py"), tool, *map(str, paths)]
    runs = [subprocess.run(command, capture_output=True, text=True) for _ in range(repeats)]
    if runs[0].returncode and tool in ("parse", "diff"):
        sys.exit(runs[0].stderr)
    return None if runs[0].returncode else min(tuple(map(float, run.stdout.split()[-2:])) for run in runs)


def command_seconds(*command, repeats=5):
    times = []
    for _ in range(repeats):
        start = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        end = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime)
    return min(times)


def big(kind, side):
    return lzma.decompress((SHARED / f"big/{kind}_{side}.txt.xz").read_bytes()).decode()


def real_pairs():
    for kind in ("gpu", "cpu"):
        yield f"big {kind}", big(kind, "before"), big(kind, "after")
    changed, _ = edited(hlodiff.parse(big("gpu", "before")), 100, seed=0)
    yield "big gpu, scrambled with 100 edits", big("gpu", "before"), scrambled(changed, 0)[0]
    deep = SHARED / "builds/gpu_deep_0.6.2_0.10.2"
    yield (
        "gpu, jax 0.6.2 to 0.10.2",
        *(next((deep / s).glob("*ations.txt")).read_text() for s in ("before", "after")),
    )
    tpu = sorted((SHARED / "conformance/tpu-autoresearch").iterdir())
    yield "TPU Llama", *(file.read_text() for file in tpu)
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


def row(name, paths, rivals=True):
    # Taking turns lets a busy moment of the machine hit all three alike.
    rounds = [
        [measure(tool, *paths, repeats=1)[0] for tool in ("xla", "parse", "diff")]
        for _ in range(5 if rivals else 2)
    ]
    yardstick, parse, diff = map(min, zip(*rounds))
    parse, diff = parse / yardstick, diff / yardstick
    rival = measure("jaxplorer", *paths, repeats=1) if rivals else None
    line_diff = command_seconds("diff", "-r", *paths, repeats=1) / yardstick
    rival_text = f"{rival[0] / yardstick:.1f}x" if rival else "not run"
    print(
        f"| {name} | {yardstick:.2f} s | {parse:.2f}x | {diff:.2f}x | {rival_text} | {line_diff:.2f}x |",
        flush=True,
    )
    return parse, diff


def scaling(folder):
    """The growth in CPU time for ten times the lines, and the peak memory for the larger pair."""
    lines, paths = [], []
    for copies in (3, 27):
        texts = [workloads.chained(big("gpu", side), copies) for side in ("before", "after")]
        (folder / str(copies)).mkdir()
        lines.append(texts[0].count("\n"))
        paths.append(saved(folder / str(copies), *texts))
    # Means, in turns: the least of some short runs would catch a quiet moment that no long run can have.
    runs = {0: [], 1: []}
    for size in (0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0):
        runs[size].append(measure("diff", *paths[size], repeats=1))
    short, long = (statistics.mean(seconds for seconds, _ in runs[size]) for size in runs)
    print(f"\n{lines[0]:,} lines a side take {short:.1f} s, and {lines[1]:,} take {long:.1f} s.")
    return long / short * 10 * lines[0] / lines[1], runs[1][0][1] / 1e9 * 1e6 / lines[1]


def main():
    if not SHARED.is_dir():
        sys.exit("The corpus in ../shared/data is absent.")
    quick = "--quick" in sys.argv
    # First, because a child process starts with its parent's peak memory.
    dumps = [] if quick else torch_dumps.measure()
    print(
        "| Pair | XLA parses both | Parse and hash | Whole diff | jaxplorer | GNU diff "
        "|\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ratios = [row(pair, saved(folder, *texts)) for pair, *texts in real_pairs()][:2]
        targets = [
            ("Parse and hash, the slower big pair", max(r[0] for r in ratios), 1.5, 0.7, "x"),
            ("Whole diff, the slower big pair", max(r[1] for r in ratios), 4, 2, "x"),
        ]
        if not quick:
            for pair, *texts in awkward_pairs():
                row(pair, saved(folder, *texts), rivals=False)
            for side in ("a", "b"):
                workloads.small_modules(folder / side, edit=side == "b")
            row("5,000 small modules", [folder / "a", folder / "b"], rivals=False)
            growth, peak = scaling(folder)
            targets += [
                ("CPU time for ten times the lines", growth, 13, 10, "x"),
                ("Peak memory for two million-line modules", peak, 2.5, 1, " GB"),
                ("A million xplane events, against ProfileData", xplane.measure(), 1, 0.5, "x"),
            ]
    print("\n| Measure | Result | Must | Aim |\n|---|---|---|---|")
    for title, value, must, aim, unit in targets:
        print(
            f"| {title} | {value:.2f}{unit}{'' if value <= must else ' MISSED'} | {must}{unit} | "
            f"{aim}{unit} |"
        )
    start_up()
    if not quick:
        print("\n| PyTorch/XLA dump | CPU | Peak memory |\n|---|---|---|")
        for dump, seconds, memory in dumps:
            print(f"| {dump} | {seconds:.1f} s | {memory:.0f} MiB |")
    sys.exit(any(value > must for _, value, must, _, _ in targets))


def start_up():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    lark = command_seconds(sys.executable, "-c", "import lark")
    print(f'\n| Start-up | CPU | Against `python -c "import lark"` ({lark:.3f} s) |\n|---|---|---|')
    for title, arguments in (
        ("`--help`", ["--help"]),
        ("the example diff", [EXAMPLE / "before", EXAMPLE / "after"]),
    ):
        seconds = command_seconds(sys.executable, "-m", "hlodiff", *arguments)
        print(f"| {title} | {seconds:.3f} s | {seconds / lark:.1f}x |")


if __name__ == "__main__":
    main()
