"""Runs the rules, and tells new leads from existing and resolved ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hlodiff._align.matching import buckets
from hlodiff._align.model import KernelGroup
from hlodiff._explain.context import Change, Lead, Rule
from hlodiff._explain.finding import State
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import NO_ENTRY

_MOST_STORIES = 20


class Sighting(NamedTuple):
    rule: Rule
    state: State
    lead: Lead  # for a resolved one, its "new" side is the build before


def sightings(change: Change, backwards: Change, rules: list[Rule]) -> Iterator[Sighting]:
    programs = change.old.program, change.new.program
    # Without its entry, a module's fusion bodies pass for kernels, and any cause read from them is false.
    if any(NO_ENTRY in program.module.damage for program in programs):
        return
    comparable = change.alignment.two_sided
    if comparable and any(program.module.partial for program in programs):
        # What is missing looks removed, so a defect is news only against a module that is whole.
        for rule in (rule for rule in rules if rule.defects):
            for found in _defects(change, backwards, rule):
                view = backwards if found.state == "resolved" else change
                if found.state == "existing" or not view.old.program.module.partial:
                    yield found
        return
    for rule in rules:
        if rule.defects:
            yield from _defects(change, backwards, rule)
        if rule.changes and comparable:
            yield from (Sighting(rule, "new", lead) for lead in rule.changes(change))
            if rule.directed:
                yield from (Sighting(rule, "resolved", lead) for lead in rule.changes(backwards))


def _kind(lead: Lead) -> str:
    return lead.kind


def _matched(
    olds: list[Lead],
    news: list[Lead],
    old_key: Callable[[Lead], Hashable],
    new_key: Callable[[Lead], Hashable],
) -> tuple[list[Lead], list[Lead], list[Lead]]:
    """The leads that only the old side has, those that only the new one has, and those that both have."""
    partners = {new: old for alike in buckets(olds, news, old_key, new_key) for old, new in zip(*alike)}
    taken = set(partners.values())
    return (
        [lead for lead in olds if lead not in taken],
        [lead for lead in news if lead not in partners],
        [replace(lead, old=partners[lead].new) for lead in news if lead in partners],
    )


def _defects(change: Change, backwards: Change, rule: Rule) -> Iterator[Sighting]:
    assert rule.defects is not None
    alignment = change.alignment
    olds = list(rule.defects(change.old)) if alignment.before.exists else []
    news = list(rule.defects(change.new)) if alignment.after.exists else []

    def in_group(groups: Mapping[Kernel, KernelGroup], lead: Lead) -> Hashable:
        return lead.new and (groups[lead.new[0]], lead.slot)

    def at_cost(lead: Lead) -> Hashable:
        return not (rule.tied_to_kernels and lead.new) and (lead.cost, lead.slot)

    # First the same defect in the same group; then one that only moved, at the same cost.
    by_group = partial(in_group, alignment.group_of_before), partial(in_group, alignment.group_of_after)
    olds, news, existing = _matched(olds, news, *by_group)
    olds, news, moved = _matched(olds, news, at_cost, at_cost)
    existing += moved
    for alike, others in buckets(olds, news, _kind, _kind) if rule.can_move else ():
        cheaper = {min(move, key=lambda lead: lead.cost) for move in zip(alike, others)}
        olds, news = ([lead for lead in side if lead not in cheaper] for side in (olds, news))
    if rule.was_there:
        olds = [lead for lead in olds if not rule.was_there(backwards, lead)]
        news = [lead for lead in news if not rule.was_there(change, lead)]
    yield from (Sighting(rule, "existing", lead) for lead in existing if not lead.only_if_new)
    for rank, lead in enumerate(sorted(news, key=lambda lead: -lead.cost)):
        if alignment.two_sided and rule.story and rank < _MOST_STORIES:
            lead = replace(lead, effects=(*rule.story(change, lead), *lead.effects))
        if alignment.two_sided or not lead.only_if_new:
            yield Sighting(rule, "new", lead)
    yield from (
        Sighting(rule, "resolved", lead) for lead in olds if alignment.two_sided or not lead.only_if_new
    )
