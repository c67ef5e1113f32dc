"""Runs the rules, and tells new leads from existing and resolved ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hlodiff._align.matching import buckets
from hlodiff._ir.model import NO_ENTRY
from hlodiff._rules.context import Change, Lead, Rule
from hlodiff._rules.finding import State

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


def _defects(change: Change, backwards: Change, rule: Rule) -> Iterator[Sighting]:
    assert rule.defects is not None
    alignment = change.alignment
    olds = list(rule.defects(change.old)) if alignment.before.exists else []
    news = list(rule.defects(change.new)) if alignment.after.exists else []
    existing = []
    # First the same defect in the same group; then one that only moved, at the same cost.
    keys: tuple[tuple[Callable[[Lead], Hashable], Callable[[Lead], Hashable]], ...] = (
        (
            lambda lead: lead.new and (alignment.group_of_before[lead.new[0]], lead.slot),
            lambda lead: lead.new and (alignment.group_of_after[lead.new[0]], lead.slot),
        ),
        (lambda lead: (lead.cost, lead.slot), lambda lead: (lead.cost, lead.slot)),
    )
    for old_key, new_key in keys:
        waiting = defaultdict(list)
        for lead in reversed(olds):
            waiting[old_key(lead)].append(lead)
        unmatched = []
        for lead in news:
            key = new_key(lead)
            if key and waiting[key]:
                existing.append(replace(lead, old=waiting[key].pop().new))
            else:
                unmatched.append(lead)
        left = {lead for leads in waiting.values() for lead in leads}
        olds, news = [lead for lead in olds if lead in left], unmatched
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
