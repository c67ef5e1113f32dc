"""The settings that differ between two compilations."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Entry
from hlodiff._inputs.setup import Setup, nested_fields, read_device, read_options, read_record
from hlodiff._ir.form import digest
from hlodiff._wording import listed

_LONGEST_VALUE = 200
# JAX and libtpu set these without being asked, from some release on.
_SET_BY_A_RELEASE = frozenset(
    {
        "xla_pjrt_allow_auto_layout_in_hlo",
        "xla_enable_hlo_sharding_v3",
        "xla_gpu_experimental_autotune_cache_mode",
    }
)
# One dump lists the options of every back end.
_OF_OTHER_BACKENDS = {"cpu": ("xla_gpu_", "xla_tpu_"), "gpu": ("xla_tpu_",), "tpu": ("xla_gpu_", "xla_cpu_")}
# Fields of the configuration that follow from the program or the process, or that are compared elsewhere.
_NO_SETTING = re.compile(
    r"layout|device_assignment|^allow_spmd_sharding_propagation|^(?:debug_options|comp_envs|launch_id"
    r"|device_ordinal|process_index|shardable_value_update_pairs|param_requires_broadcast_via_collectives)$"
)
# What a field means where a release does not write it.
_UNWRITTEN = {
    "use_shardy_partitioner": "false",
    "use_spmd_partitioning": "false",
    "use_auto_spmd_partitioning": "false",
    "memory_fitting_level": "EFFORT_O2",
    "num_partitions": "1",
    "partition_size": "1",
    "process_count": "1",
}


def changed_options(before: Entry, after: Entry, notes: list[str]) -> tuple[str, ...]:
    """The target and the options that differ, each as `name: before -> after`."""
    old, new = before.setup, after.setup
    if old is new:
        return ()
    try:
        notes += _recorded_releases(old, new)
        unrelated = _OF_OTHER_BACKENDS.get(after.backend, ()) if before.backend == after.backend else ()
        changes = chain(_target(old, new), _flags(old, new), _configuration(old, new), _recorded(old, new))
        return tuple(dict.fromkeys(change for change in changes if not change.startswith(unrelated)))
    except HloDiffError as error:
        notes.append(f"the options are not compared: {error}")
        return ()


def _target(old: Setup, new: Setup) -> Iterator[str]:
    # For one and the same H100, older releases write sm_9.0 and newer ones sm_9.0a.
    chips = [t.rstrip("af") if t.startswith("sm_") else t for t in (old.target, new.target)]
    if all(chips) and chips[0] != chips[1]:
        yield f"target: {old.target} -> {new.target}"
    elif old.device and new.device:
        devices = read_device(old.device), read_device(new.device)
        if all(devices) and devices[0] != devices[1]:
            yield f"target: {devices[0]} -> {devices[1]}"


def _flags(old: Setup, new: Setup) -> Iterator[str]:
    """What only one side records proves nothing, since older releases write less."""
    if old.options and new.options:
        before, after = read_options(old.options), read_options(new.options)
        own = (k for k in _differing(before, after) if k not in _SET_BY_A_RELEASE or _one_release(old, new))
        yield from _changes(own, before, after)
    # The TPU compiler lists its defaults too, and between releases those are the compiler's own change.
    if old.tpu_options and new.tpu_options and old.tpu_release == new.tpu_release:
        before, after = read_options(old.tpu_options), read_options(new.tpu_options)
        yield from _changes(_differing(before, after), before, after)


def _configuration(old: Setup, new: Setup) -> Iterator[str]:
    if old.config and new.config:
        before, after = read_options(old.config), read_options(new.config)
    elif old.request and new.request:
        before, after = old.build_options, new.build_options
    else:
        return
    if not before or not after:
        return
    before, after = ({**_UNWRITTEN, **fields} for fields in (before, after))
    keys = [key for key in _differing(before, after) if not _NO_SETTING.search(key)]
    if keys and _one_release(old, new) is False:
        # A field that one release lacks is no setting, nor is a partitioner that has nothing to do.
        keys = [key for key in keys if key in before and key in after]
        if before["num_partitions"] == after["num_partitions"] == "1":
            keys = [key for key in keys if "partition" not in key]
    yield from _changes(keys, before, after)


def _one_release(old: Setup, new: Setup) -> bool | None:
    """To judge by the options that each compiler knows, which change with every release. None if unknown."""
    if (
        old.record
        and new.record
        and all(found := [read_record(r).get("jaxlib") for r in (old.record, new.record)])
    ):
        return bool(found[0] == found[1])
    if old.tpu_release and new.tpu_release:
        return old.tpu_release == new.tpu_release
    known = []
    for setup in (old, new):
        fields = read_options(setup.config) if setup.config else setup.build_options
        known.append(set(nested_fields(fields.get("debug_options", ""))))
    chosen = {key for setup in (old, new) if setup.options for key in read_options(setup.options)}
    return (known[0] ^ known[1]) <= chosen if all(known) else None


def _recorded(old: Setup, new: Setup) -> Iterator[str]:
    """From `hlodiff record`, which also knows the flags under releases that do not dump them."""
    if not old.record or not new.record:
        return
    before, after = read_record(old.record), read_record(new.record)
    for key in ("backend", "devices", *(() if old.device and new.device else ("device",))):
        if key in before and key in after and before[key] != after[key]:
            yield f"{key}: {before[key]} -> {after[key]}"
    if not (old.options and new.options):
        flags = [_flag_values(record.get("flags")) for record in (before, after)]
        yield from _changes(_differing(*flags), *flags)
        tuned = ["off" if record.get("autotuning") is False else "on" for record in (before, after)]
        if tuned[0] != tuned[1]:
            yield f"autotuning: {tuned[0]} -> {tuned[1]}"


def _flag_values(flags: object) -> dict[str, str]:
    parts = (str(flag).lstrip("-").partition("=") for flag in (flags if isinstance(flags, list) else ()))
    return {name: value if equals else "true" for name, equals, value in parts}


def _recorded_releases(old: Setup, new: Setup) -> Iterator[str]:
    """A release is no setting: what it changes is the compiler's change."""
    if not old.record or not new.record:
        return
    records = read_record(old.record), read_record(new.record)
    before, after = map(_versions, records)
    if changes := [f"{k} {before[k]} -> {after[k]}" for k in before if after.get(k, before[k]) != before[k]]:
        yield f"recorded with {listed(changes, 4)}."
    if all(record.get("autotuning") is False for record in records):
        yield "both were compiled with autotuning off, so a real GPU may choose other kernels."


def _versions(record: Mapping[str, object]) -> dict[str, object]:
    packages = record.get("packages")
    own = {name: record[name] for name in ("jax", "jaxlib") if name in record}
    return {**own, **packages} if isinstance(packages, dict) else own


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    keys = {key for key, _ in before.items() ^ after.items()}
    return sorted(k for k in keys if _value(before, k) != _value(after, k))


def _changes(keys: Iterable[str], before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    return (f"{key}: {_value(before, key)} -> {_value(after, key)}" for key in keys)


def _value(fields: Mapping[str, str], key: str) -> str:
    value = " ".join(fields.get(key, "").split())
    if value in ("", "{ }", "{}"):
        return "default"
    # A profile may be embedded whole.
    return value if len(value) <= _LONGEST_VALUE else f"{len(value):,} characters ({digest(value)[:8]})"
