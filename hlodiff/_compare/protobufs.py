"""Makes text comparable with a module that came from a protobuf, which records less of the header."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from types import MappingProxyType

from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._ir.model import Module

_NOT_IN_PROTOBUFS = (
    "allow_spmd_sharding_propagation_to_output",
    "allow_spmd_sharding_propagation_to_parameters",
    "num_partitions",
    "replica_count",
)


def comparable_with(build: Build, other: Build) -> Build:
    """The build, without those header fields if one of the two comes from protobufs and one from text."""
    converted = [b for b in (build, other) if all(entry.from_protobuf for entry in b.entries)]
    plain = [b for b in (build, other) if not any(entry.from_protobuf for entry in b.entries)]
    if not converted or not plain:
        return build
    fields = ", ".join(_NOT_IN_PROTOBUFS)
    note = f"{converted[0].source}: a protobuf or StableHLO may lack {fields}, so these are not compared."
    entries = tuple(replace(entry, read=partial(_reduced, entry)) for entry in build.entries)
    return replace(build, entries=entries, notes=(*build.notes, note))


def _reduced(entry: BuildEntry) -> Module:
    header = {key: value for key, value in entry.module.normalized.items() if key not in _NOT_IN_PROTOBUFS}
    return replace(entry.module, normalized=MappingProxyType(header))
