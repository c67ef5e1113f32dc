"""How faithful is `hlodiff compile`? Each build of the corpus, compiled again with its own release.

    python -m benchmarks.recompile [CASE_FOLDER ...]        default: every case of ../shared/data/regressions

This installs about twenty environments. A case counts when every kernel group of both its builds is the same.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import hlodiff
from hlodiff._experiments.compiler import laboratory
from hlodiff._experiments.processes import Listener
from hlodiff._experiments.recompile import recompile
from tests.paths import SHARED

CORPUS = SHARED / "regressions"


def setups(sides):
    """The release and flags of both builds, from a case's description. None if jax did not compile them."""
    sides = re.sub(r"\(.*?\)", "", sides)
    releases = re.findall(r"(?:^jax |-> |against (?:jax )?)(0\.\d+\.\d+)", sides)
    if not releases:
        return None
    shared, *own = re.split(r": | -> |; after", sides)
    flags = [re.findall(r"--xla_[\w=-]+", f"{shared} {own[n] if len(own) > 1 else ''}") for n in (0, -1)]
    return {"before": (releases[0], flags[0]), "after": (releases[-1], flags[1])}


def differing_groups(lab, dump, release, flags):
    with tempfile.TemporaryDirectory() as folder:
        done = recompile(lab, str(dump), Path(folder), release, None, flags, None)
        if done.errors:
            raise hlodiff.HloDiffError(done.errors[0])
        groups = [group for module in hlodiff.diff(dump, folder).modules for group in module.groups]
    return sum(group.status != "same" for group in groups), len(groups)


def main():
    tried, same = Counter(), Counter()
    with laboratory(Listener()) as lab:
        for case in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(CORPUS.iterdir()):
            expected = json.loads((case / "expect.json").read_text())
            builds, exact = setups(expected["sides"]), True
            for side, (release, flags) in (builds or {}).items():
                try:
                    differing, groups = differing_groups(lab, case / side, release, flags)
                    outcome = f"{differing} of {groups} groups differ" if differing else "same"
                except hlodiff.HloDiffError as error:
                    outcome = str(error)
                exact &= outcome == "same"
                print(f"{case.name:28} {side:7} {release:7} {outcome}", flush=True)
            if builds:
                tried[expected["backend"]] += 1
                same[expected["backend"]] += exact
    print(", ".join(f"{backend}: {same[backend]} of {count}" for backend, count in sorted(tried.items())))


if __name__ == "__main__":
    main()
