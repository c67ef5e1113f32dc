"""The settings that differ between two compilations."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._inputs.setup import Setup, nested_fields, read_device, read_options, read_record
from hlodiff._ir.form import digest
from hlodiff._wording import listed

_LONGEST_VALUE = 200  # characters; a longer value is shown as its length and digest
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
_NOT_A_SETTING = re.compile(
    r"layout|device_assignment|^allow_spmd_sharding_propagation|^(?:debug_options|comp_envs|launch_id"
    r"|device_ordinal|process_index|shardable_value_update_pairs|param_requires_broadcast_via_collectives)$"
)
# The value of a field in the releases that do not write it.
_IMPLIED_VALUES = {
    "use_shardy_partitioner": "false",
    "use_spmd_partitioning": "false",
    "use_auto_spmd_partitioning": "false",
    "memory_fitting_level": "EFFORT_O2",
    "num_partitions": "1",
    "partition_size": "1",
    "process_count": "1",
}


def changed_options(before: BuildEntry, after: BuildEntry, notes: list[str]) -> tuple[str, ...]:
    """The target and the options that differ, each as `name: before -> after`."""
    before_setup, after_setup = before.setup, after.setup
    if before_setup is after_setup:
        return ()
    try:
        notes += _recorded_releases(before_setup, after_setup)
        unrelated = _OF_OTHER_BACKENDS.get(after.backend, ()) if before.backend == after.backend else ()
        changes = chain(
            _target(before_setup, after_setup),
            _flags(before_setup, after_setup),
            _configuration(before_setup, after_setup),
            _recorded(before_setup, after_setup),
        )
        return tuple(dict.fromkeys(change for change in changes if not change.startswith(unrelated)))
    except HloDiffError as error:
        notes.append(f"the options are not compared: {error}")
        return ()


def _target(before: Setup, after: Setup) -> Iterator[str]:
    # For one and the same H100, older releases write sm_9.0 and newer ones sm_9.0a.
    chips = [t.rstrip("af") if t.startswith("sm_") else t for t in (before.target, after.target)]
    if all(chips) and chips[0] != chips[1]:
        yield f"target: {before.target} -> {after.target}"
    elif before.device and after.device:
        devices = read_device(before.device), read_device(after.device)
        if all(devices) and devices[0] != devices[1]:
            yield f"target: {devices[0]} -> {devices[1]}"


def _flags(before: Setup, after: Setup) -> Iterator[str]:
    """What only one side records proves nothing, since older releases write less."""
    if before.options and after.options:
        was, now = read_options(before.options), read_options(after.options)
        own = (
            k for k in _differing(was, now) if k not in _SET_BY_A_RELEASE or _is_same_release(before, after)
        )
        yield from _changes(own, was, now)
    # The TPU compiler lists its defaults too, and between releases those are the compiler's own change.
    if before.tpu_options and after.tpu_options and before.tpu_release == after.tpu_release:
        was, now = read_options(before.tpu_options), read_options(after.tpu_options)
        yield from _changes(_differing(was, now), was, now)


def _configuration(before: Setup, after: Setup) -> Iterator[str]:
    if before.config and after.config:
        was, now = read_options(before.config), read_options(after.config)
    elif before.request and after.request:
        was, now = before.build_options, after.build_options
    else:
        return
    if not was or not now:
        return
    was, now = ({**_IMPLIED_VALUES, **fields} for fields in (was, now))
    keys = [key for key in _differing(was, now) if not _NOT_A_SETTING.search(key)]
    if keys and _is_same_release(before, after) is False:
        # A field that one release lacks is no setting, nor is a partitioner that has nothing to do.
        keys = [key for key in keys if key in was and key in now]
        if was["num_partitions"] == now["num_partitions"] == "1":
            keys = [key for key in keys if "partition" not in key]
    yield from _changes(keys, was, now)


def _is_same_release(before: Setup, after: Setup) -> bool | None:
    """To judge by the options that each compiler knows, which change with every release. None if unknown."""
    if (
        before.record
        and after.record
        and all(found := [read_record(r).get("jaxlib") for r in (before.record, after.record)])
    ):
        return bool(found[0] == found[1])
    if before.tpu_release and after.tpu_release:
        return before.tpu_release == after.tpu_release
    known = []
    for setup in (before, after):
        fields = read_options(setup.config) if setup.config else setup.build_options
        known.append(set(nested_fields(fields.get("debug_options", ""))))
    chosen = {key for setup in (before, after) if setup.options for key in read_options(setup.options)}
    return (known[0] ^ known[1]) <= chosen if all(known) else None


def _recorded(before: Setup, after: Setup) -> Iterator[str]:
    """From `hlodiff record`, which also knows the flags under releases that do not dump them."""
    if not before.record or not after.record:
        return
    was, now = read_record(before.record), read_record(after.record)
    for key in ("backend", "devices", *(() if before.device and after.device else ("device",))):
        if key in was and key in now and was[key] != now[key]:
            yield f"{key}: {was[key]} -> {now[key]}"
    if not (before.options and after.options):
        flags = [_flag_values(record.get("flags")) for record in (was, now)]
        yield from _changes(_differing(*flags), *flags)
        tuned = ["off" if record.get("autotuning") is False else "on" for record in (was, now)]
        if tuned[0] != tuned[1]:
            yield f"autotuning: {tuned[0]} -> {tuned[1]}"


def _flag_values(flags: object) -> dict[str, str]:
    parts = (str(flag).lstrip("-").partition("=") for flag in (flags if isinstance(flags, list) else ()))
    return {name: value if equals else "true" for name, equals, value in parts}


def _recorded_releases(before: Setup, after: Setup) -> Iterator[str]:
    """A release is no setting: what it changes is the compiler's change."""
    if not before.record or not after.record:
        return
    records = read_record(before.record), read_record(after.record)
    was, now = map(_versions, records)
    if changes := [f"{k} {was[k]} -> {now[k]}" for k in was if now.get(k, was[k]) != was[k]]:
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
