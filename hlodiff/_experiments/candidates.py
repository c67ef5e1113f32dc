"""The flags that `cure` tries, and in which order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from hlodiff._experiments import flags
from hlodiff._experiments.options import Option
from hlodiff._explain.finding import Finding
from hlodiff._inputs.dump_names import PassFile

CandidateKind = Literal["differs", "pass", "option"]
_DISABLED = "xla_disable_hlo_passes"
# Without one of these a program can compile, look cheaper, and compute something else.
_NEEDED_PASS = re.compile(
    r"copy.?insertion|copies|alias|partition|shard|sdy|layout.?assign|float.?normaliz|verif|sanitiz|flatten"
    r"|fusion.?wrapper|offload|legaliz|annotat|control.?dep|^pipeline.start$",
    re.I,
)
# These give up accuracy or safety, or only watch, tune or test the compiler.
_NEVER_OFFERED = re.compile(
    r"fast_m|ftz|unsafe|unsupported|crash|disable_all|eliminate|excess_precision|mock|test|debug|dump|log|verif"
    r"|autotun|profil|detect|check|embed|annotat|tracing|_dir$|_path$|device_count|seed|skip|ignore"
)
_STEM = 4  # letters: "copy" and "copies" differ in the fourth, so a final y is cut first
_STOP_WORDS = frozenset({
    "xla", "cpu", "gpu", "tpu", "hlo", "enab", "disa", "use", "expe",
    "the", "to", "in", "for", "on", "of", "and", "with",
})  # fmt: skip
_RULE_WEIGHT = 3.0  # a word of the rule's name says more than one of its message, which counts 1
_MEMORY_WORDS = "memory schedule buffer copy rematerialization"


@dataclass(frozen=True)
class FlagCandidate:
    flags: tuple[str, ...]
    kind: CandidateKind
    name: str  # of the option or pass

    @property
    def effect(self) -> frozenset[str]:
        """Equal for two that only order the entries of a list differently."""
        return frozenset(word for flag in self.flags for word in re.split("[=,]", flag))


def differing(
    before: tuple[str, ...],
    after: tuple[str, ...],
    before_options: Mapping[str, Option],
    after_options: Mapping[str, Option],
    backend: str,
) -> list[FlagCandidate]:
    """Reverts each flag or default that differs, one at a time and then all at once."""
    was = {name: f"--{name}={option.default}" for name, option in before_options.items()}
    now = {name: f"--{name}={option.default}" for name, option in after_options.items()}
    back = [
        was[name]
        for name in was
        if name in now and was[name] != now[name] and not _NEVER_OFFERED.search(name)
    ]
    reset = [
        now.get(name, f"--{name}=") for name in map(flags.name_of, after) if name in now or name == _DISABLED
    ]
    in_force = flags.merged([*now.values(), *after])
    changes = [flag for flag in flags.inherited([*reset, *back, *before], backend) if flag not in in_force]
    singles = [FlagCandidate((flag,), "differs", flags.name_of(flag)) for flag in changes]
    return singles + ([FlagCandidate(tuple(changes), "differs", "")] if len(changes) > 1 else [])


def passes(dumped: Iterable[PassFile], in_force: Iterable[str]) -> list[FlagCandidate]:
    """Each pass or pipeline that changed the module, left out; but none that holds a needed pass."""
    import networkx

    inside = {(file.pipeline, file.name): None for file in dumped}
    names = dict.fromkeys(name for pair in inside for name in reversed(pair))
    needed = {name for name in names if _NEEDED_PASS.search(name)}
    contains = networkx.DiGraph(pair for pair in inside if pair[1] != "pipeline-start")
    needed = needed.union(*(networkx.ancestors(contains, name) for name in needed if name in contains))
    already = [flag.partition("=")[2] for flag in in_force if flags.name_of(flag) == _DISABLED]
    return [
        FlagCandidate((f"--{_DISABLED}={','.join(filter(None, [*already, name]))}",), "pass", name)
        for name in names
        if name not in needed and name != "pipeline-end"
    ]


def switches(options: Iterable[Option], backend: str, in_force: Iterable[str]) -> Iterator[FlagCandidate]:
    set_already = set(map(flags.name_of, in_force))  # `differing` covers those
    for option in options:
        applies = flags.inherited([f"--{option.name}"], backend)
        if applies and option.name not in set_already and not _NEVER_OFFERED.search(option.name):
            for value in option.others:
                yield FlagCandidate((f"--{option.name}={value}",), "option", option.name)


def by_likelihood(
    candidates: list[FlagCandidate], finding: Finding
) -> tuple[list[FlagCandidate], list[FlagCandidate]]:
    """Those whose names share a word with the finding, best first; and the others, in their order."""
    finding_text = " ".join([finding.message, finding.advice, *finding.effects])
    weights = dict.fromkeys(_stems(finding_text), 1.0) | dict.fromkeys(_stems(finding.rule), _RULE_WEIGHT)
    if finding.memory_bytes:
        weights |= {stem: weights.get(stem, 0) + 1 for stem in _stems(_MEMORY_WORDS)}
    # A word that many names have tells little.
    frequency = Counter(stem for name in {c.name for c in candidates} for stem in _stems(name))

    def score(candidate: FlagCandidate) -> tuple[bool, float]:
        shared = sum(weights.get(stem, 0) / frequency[stem] for stem in sorted(_stems(candidate.name)))
        return candidate.name in finding_text, shared

    likely = sorted((c for c in candidates if any(score(c))), key=score, reverse=True)
    return likely, [c for c in candidates if not any(score(c))]


def _stems(text: str) -> set[str]:
    words = re.findall(r"[a-z]{2,}", text.lower())
    return {re.sub(r"(?:y|ie[sd]|s)$", "", word)[:_STEM] for word in words} - _STOP_WORDS
