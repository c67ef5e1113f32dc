"""Estimated kernel times against measured ones: `python -m benchmarks.times [-v]`."""

import csv
import lzma
import sys
from collections import defaultdict
from statistics import median

from hlodiff._compare.inputs import load_any
from hlodiff._cost.choice import choose_devices
from hlodiff._cost.devices import DEVICES
from hlodiff._cost.overlap import is_async
from hlodiff._cost.program import ProgramCosts
from hlodiff._timing.joining.join import join
from hlodiff._timing.profile import read_profile
from tests.paths import SHARED

# Below this, a CPU trace mostly measures the tracing.
LEAST_CPU_NS = 20_000


def estimate(costs, kernel):
    time = costs.times[kernel.index]
    return time.launch + time.busy


def a100():
    """(kernel, estimate, measurement) for one launch. The archive names each event's instruction."""
    folder = SHARED / "public/a100_pax"
    (entry,) = load_any(folder / "dump").entries
    costs = ProgramCosts(entry.program, choose_devices([entry], [""], None)[0].device)
    launches = defaultdict(list)
    with lzma.open(folder / "rank0.csv.xz", "rt") as rows:
        for row in csv.DictReader(rows):
            launches[row["Truth"]].append(int(row["Duration (ns)"]))
    steps = median(map(len, launches.values()))
    for kernel in entry.program.kernels:
        times = launches.get(kernel.name)
        if times and kernel.role == "work" and not costs.times[kernel.index].wire:
            yield kernel, estimate(costs, kernel), sum(times) / steps / kernel.trips


def traced(dump, trace, device):
    programs = [entry.program for entry in load_any(dump).entries]
    joined = join(read_profile(trace), programs)
    for program in programs:
        costs, measured = ProgramCosts(program, DEVICES[device]), joined.of(program)
        for index, times in measured.kernels.items() if measured else ():
            kernel = program.kernels[index]
            plain = kernel.role == "work" and kernel.trips_known and not kernel.in_branch
            if plain and not is_async(kernel) and not costs.times[index].wire and median(times):
                launch = median(times) / kernel.trips
                if device != "cpu" or launch >= LEAST_CPU_NS:
                    yield kernel, estimate(costs, kernel), launch


def samples():
    yield "A100, a training step", list(a100())
    traces = SHARED / "traces"
    amd = sorted(traces.glob("tracelens/*/hlo"))
    yield (
        "MI300X, small programs",
        [s for f in amd for s in traced(f, f.parent / "trace.xplane.pb", "mi300x")],
    )
    tpu = traces / "xprof/tpu_v6e"
    yield "TPU v6e, small programs", list(traced(tpu / "hlo", tpu / "trace.xplane.pb", "v6e"))
    for name, pattern in (("builds", "builds/prof_*/*/profile"), ("regressions", "regressions/*/*/profile")):
        profiles = sorted(SHARED.glob(pattern))
        yield f"CPU, {name}", [s for profile in profiles for s in traced(profile.parent, profile, "cpu")]


def main():
    print(
        "| Trace | Kernels | Within 2x | Within 1.25x | Median ratio | Ratio of sums "
        "|\n|---|---|---|---|---|---|"
    )
    for name, sample in samples():
        ratios = [ours / theirs for _, ours, theirs in sample]
        near = [f"{sum(1 / f <= r <= f for r in ratios) / len(ratios):.0%}" for f in (2, 1.25)]
        total = sum(ours for _, ours, _ in sample) / sum(theirs for _, _, theirs in sample)
        print(f"| {name} | {len(sample):,} | {' | '.join(near)} | {median(ratios):.2f} | {total:.2f} |")
        if "-v" in sys.argv:
            by_kind(sample)


def by_kind(sample):
    kinds = defaultdict(list)
    for kernel, ours, theirs in sample:
        form = kernel.instruction.form
        kinds[f"{form.string('custom_call_target') or form.string('kind')} {kernel.root.opcode}"].append(
            (ours, theirs)
        )
    for kind, pairs in sorted(kinds.items(), key=lambda item: -sum(theirs for _, theirs in item[1]))[:22]:
        ratios = sorted(ours / theirs for ours, theirs in pairs)
        spread = " ".join(f"{ratios[len(ratios) * tenth // 10]:6.2f}" for tenth in (1, 5, 9))
        print(
            f"    {kind:44} {len(pairs):5} {spread} {median(theirs for _, theirs in pairs) / 1000:10.1f} us"
        )


if __name__ == "__main__":
    main()
