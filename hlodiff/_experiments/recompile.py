"""`compile`: what one release, chip and set of flags make of a program."""

from __future__ import annotations

import logging
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hlodiff._errors import HloDiffError
from hlodiff._experiments import flags, manifest
from hlodiff._experiments.compiler import CompileError, Lab, Trial, announce, chosen_jax, laboratory
from hlodiff._experiments.processes import Listener
from hlodiff._experiments.recipe import recipes
from hlodiff._inputs.build import Build, Wanted
from hlodiff._inputs.load import load_build

_NUMBERED = re.compile(r"module_(\d+)")


@dataclass(frozen=True)
class Compiled:
    folder: str
    jax: str
    device: str
    flags: tuple[str, ...]
    modules: tuple[str, ...]
    errors: tuple[str, ...]  # one for each module that did not compile


def recompile(
    lab: Lab,
    source: object,
    folder: Path,
    jax: str | None,
    device: str | None,
    asked: Iterable[str],
    module: Wanted | None,
) -> Compiled:
    """Leaves a dump in `folder`. If no module compiles, that is raised and nothing is left."""
    extra = flags.given(asked)
    found = [replace(recipe, flags=extra) for recipe in recipes(source, module, device, lab.note)]
    jax = chosen_jax(jax, found[0], "--jax")
    with manifest.claimed(folder):
        done: list[tuple[str, Trial]] = []
        errors = []
        for number, recipe in enumerate(found, 1):
            compiler = lab.compiler(jax, recipe.target.backend)
            announce(lab, recipe)
            if recipe.elided:
                lab.note(f"{recipe.elided}, so XLA makes some up. `hlodiff record` keeps them.")
            lab.progress(f"compiling {recipe.name} ({number} of {len(found)})")
            try:
                done.append((recipe.name, compiler.compile(recipe)))
            except CompileError as error:
                errors.append(f"{recipe.source}: jax {compiler.release} cannot compile it: {error}.")
        if not done:
            raise HloDiffError(errors[0])
        # A GPU program's dump also holds the odd helper for the CPU.
        target = next((r.target for r in found if r.target.backend != "cpu"), found[0].target)
        everywhere = tuple(f for f in done[0][1].flags if all(f in trial.flags for _, trial in done))
        facts = compiler.versions | {"backend": target.backend, "device": target.title, "flags": everywhere}
        if target.backend == "gpu":
            facts["autotuning"] = False
        _gather([trial for _, trial in done], folder)
        manifest.write(folder, "compile", facts | {"exit_status": 2 if errors else 0})
    names = tuple(name for name, _ in done)
    return Compiled(str(folder), compiler.release, target.title, everywhere, names, tuple(errors))


def recompiled(
    source: object,
    folder: str | os.PathLike[str],
    jax: str | None,
    device: str | None,
    asked: Iterable[str],
    module: Wanted | None,
) -> Build:
    """For callers in Python, who get the notes as log records."""
    with laboratory(Listener(logging.getLogger("hlodiff").warning)) as lab:
        done = recompile(lab, source, Path(folder), jax and os.fspath(jax), device, asked, module)
    if done.errors:
        raise HloDiffError(done.errors[0])
    return load_build(folder)


def _gather(trials: list[Trial], folder: Path) -> None:
    """Each compile numbered its modules from the start, so they get new numbers."""
    numbers: dict[tuple[Path, str], int] = {}
    for trial in trials:
        for path in sorted(trial.folder.iterdir()):
            if numbered := _NUMBERED.match(path.name):
                number = numbers.setdefault((trial.folder, numbered[1]), len(numbers))
                shutil.move(path, folder / f"module_{number:04}{path.name[numbered.end() :]}")
