"""Whose change it is: the user's edits, a setting or the compiler; and which layers it touches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._edits.model import Edit
from hlodiff._report.document import Section, Source, Text
from hlodiff._report.quotes import Quotes
from hlodiff._report.summary import has_hlo, title
from hlodiff._wording import counted, listed

_MOST_EDITS, _MOST_REMARKS = 3, 5  # on a first screen, where they stand above the findings
_DRIFT = "The front end (jax or a library) traces the same code differently; no edit of yours shows."
_ORIGINS = {
    "program": "The input programs already differ before optimization: the code or its framework changed.",
    "flags": "The input programs are the same, and the compiler's options or its target differ.",
    "compiler": "The input programs are the same: the compiler or its flags caused this.",
    "unknown": "Program or compiler? Unknown without the unoptimized modules of both dump folders.",
}


def origin_sections(diff: Diff, quotes: Quotes) -> Iterator[Section]:
    changed = [m for m in diff.modules if m.status == "changed" and has_hlo(m) and m.role == "main"]
    edits = user_edits(diff)
    if edits:
        places = "one place" if len(edits) == 1 else counted(len(edits), "place")
        release = ", and so did the jax release" if any(m.edits.other_release for m, _ in edits) else ""
        sources = [_edit(edit, module, quotes) for module, edit in edits]
        yield Section(
            sources,
            f"Your program changed in {places}{release}",
            noun="more edit",
            most=_MOST_EDITS,
            attached=True,
        )
    lines = _origins([module for module in changed if not module.edits.items], named=bool(edits))
    if options := [option for module in diff.modules for option in module.changed_options]:
        lines.append(f"Settings that differ: {listed(options)}")
    lines += _one_scope(diff.modules)
    yield Section([Text(line) for line in lines], most=_MOST_REMARKS, attached=True)


def drift_section(diff: Diff, quotes: Quotes) -> Section:
    sources = [_edit(edit, module, quotes) for module in diff.modules for edit in module.edits.drifted]
    return Section(sources, "Traced differently by the front end", noun="", most=0, folded=True)


def user_edits(diff: Diff) -> list[tuple[ModuleDiff, Edit]]:
    """Each once for each model of a suite, although a function can be part of several modules."""
    found: dict[tuple[str, Edit], ModuleDiff] = {}
    for module in sorted(diff.modules, key=lambda module: module.role != "main"):
        for edit in module.edits.items:
            found.setdefault((module.model, edit), module)
    return [(module, edit) for (_, edit), module in found.items()]


def _edit(edit: Edit, module: ModuleDiff, quotes: Quotes) -> Source:
    also = f" (and {counted(len(edit.also), 'more line')})" if edit.also else ""
    place = edit_place(edit)
    model = f" (in {module.model})" if module.model and place else ""
    quoted = quotes.line(edit.location, module, edit.side)
    return Source(place or title(module), quoted, edit.message + also + model)


def edit_place(edit: Edit, location: str | None = None) -> str:
    """`file:line`. A removed line is marked, since another line may have its number now."""
    location = location or edit.location
    return f"{location} (old)" if location and edit.side == "before" else location or ""


def _origins(modules: Sequence[ModuleDiff], named: bool) -> list[str]:
    """A sentence for each origin. It names its modules if `named`, or if there are several origins."""
    names: dict[str, list[str]] = {}
    for module in modules:
        names.setdefault(_DRIFT if module.edits.drift else _ORIGINS[module.origin], []).append(title(module))
    return [f"{listed(some)}: {text}" if named or len(names) > 1 else text for text, some in names.items()]


def _one_scope(modules: Sequence[ModuleDiff]) -> list[str]:
    """The scope, such as one layer of many, outside which nothing changed."""
    changed = [module for module in modules if module.status != "same" and module.role == "main"]
    if len(changed) != 1 or changed[0].status != "changed":
        return []
    groups = changed[0].groups
    differing = [group.scope for group in groups if group.status != "same"]
    scope = _common_scope([scope for scope in differing if scope])
    if not scope or all(f"{group.scope}/".startswith(f"{scope}/") for group in groups if group.scope):
        return []
    unscoped = differing.count("")
    besides = f", and {counted(unscoped, 'group')} without a scope" if unscoped else ""
    return [f"Only {scope} changed{besides}."]


def _common_scope(scopes: Sequence[str]) -> str:
    levels = zip(*(scope.split("/") for scope in scopes))
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
