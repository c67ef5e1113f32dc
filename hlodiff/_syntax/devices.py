"""One spelling for device lists, which XLA writes out, as an iota, or as mesh axes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

# Larger lists keep their own spelling: that can only make equal things look different.
_MOST_DEVICES = 1 << 17
_MOST_AXES = 64
_NUMBERS = r"[\d,]{1,200}"
_IOTA = re.compile(rf"\[({_NUMBERS})\](?:T\(({_NUMBERS})\))?")
_TILED = re.compile(rf"(devices=\[{_NUMBERS}\])<=(\[{_NUMBERS}\](?:T\({_NUMBERS}\))?)")
_IOTA_GROUPS = re.compile(r"\[\d+,(\d{1,9})\]<=(.*)")
_MESH_GROUPS = re.compile(r"mesh\[([^\]]*)\](?:,device_ids=\((.*)\))?\{([^{}]*)\}")
_NAMED = re.compile(r"\{mesh\[([^\]]{0,999})\](?:,device_ids=\(([^{}]{0,9999})\))?,\[([^\[\]?]{0,999})\]\}")
_MAXIMAL = re.compile(r"maximal_mesh\[device_id=(\d+)\]")
_AXIS_SIZE = re.compile(r"['\"]?([^'\"=]+)['\"]?=(\d{1,9})")
_AXIS_USE = re.compile(r"['\"]?([^'\":]+)['\"]?(?::\((\d{1,9})\)(\d{1,9}))?")


def replica_groups(text: str) -> str:
    """Explicit groups for a value without blanks; the value itself if it is not understood."""
    try:
        if iota := _IOTA_GROUPS.fullmatch(text):
            devices, size = _iota(iota[2]), int(iota[1])
        elif mesh := _MESH_GROUPS.fullmatch(text):
            devices, size = _mesh(mesh[1], mesh[2], mesh[3])
        else:
            return text
        groups = (",".join(map(str, devices[i : i + size])) for i in range(0, len(devices), size))
        return "{{" + "},{".join(groups) + "}}"
    except (ValueError, LookupError, ZeroDivisionError):
        return text


def tile_assignments(sharding: str) -> str:
    """The same for a sharding, or a tuple of them."""
    sharding = _MAXIMAL.sub(r"maximal device=\1", sharding)
    for pattern, explicit in ((_TILED, _tiled), (_NAMED, _named)):
        sharding = pattern.sub(partial(_or_unchanged, explicit), sharding)
    return re.sub(r" (?=[ }])", "", sharding)


def _or_unchanged(explicit: Callable[[re.Match[str]], str], match: re.Match[str]) -> str:
    try:
        return explicit(match)
    except (ValueError, LookupError, ZeroDivisionError):
        return match[0]


def _tiled(match: re.Match[str]) -> str:
    return match[1] + ",".join(map(str, _iota(match[2]))) + " "


def _named(match: re.Match[str]) -> str:
    dimensions = re.findall(r"\{([^{}]*)\}", match[3])
    tiles = [_mesh(match[1], None, axes)[1] for axes in dimensions]
    devices, count = _mesh(match[1], match[2], ",".join(filter(None, dimensions)))
    if count == 1:
        return "{replicated}"
    # `devices` lists whole sets of tiles one after another; a sharding lists each tile's replicas together.
    order = ",".join(str(device) for tile in range(count) for device in devices[tile::count])
    replicas = len(devices) // count
    sizes, tail = ([*tiles, replicas], " last_tile_dim_replicate") if replicas > 1 else (tiles, "")
    return f"{{devices=[{','.join(map(str, sizes))}]{order}{tail}}}"


def _integers(text: str) -> list[int]:
    return [int(n) for n in text.split(",")]


def _iota(text: str) -> list[int]:
    match = _IOTA.fullmatch(text)
    if not match:
        raise ValueError(text)
    sizes = _integers(match[1])
    order = _integers(match[2]) if match[2] else range(len(sizes))
    if sorted(order) != list(range(len(sizes))):
        raise ValueError(text)
    return _strided([(sizes[d], math.prod(sizes[d + 1 :])) for d in order])


def _strided(axes: Sequence[tuple[int, int]]) -> list[int]:
    """Every offset of a walk over (size, stride) axes, the last axis fastest."""
    if not 0 < math.prod(size for size, _ in axes) <= _MOST_DEVICES:
        raise ValueError("too many devices")
    offsets = [0]
    for size, stride in axes:
        offsets = [offset + step * stride for offset in offsets for step in range(size)]
    return offsets


def _mesh(axes: str, device_ids: str | None, used: str) -> tuple[list[int], int]:
    sizes = {name: int(size) for name, size in (_whole(_AXIS_SIZE, a) for a in axes.split(",", _MOST_AXES))}
    strides = {name: math.prod(list(sizes.values())[n + 1 :]) for n, name in enumerate(sizes)}
    cuts = {name: {1, size} for name, size in sizes.items()}
    inside = []
    for use in used.split(",", _MOST_AXES) if used else ():
        name, before, size = _whole(_AXIS_USE, use)
        start, stop = (int(before), int(before) * int(size)) if size else (1, sizes[name])
        cuts[name] |= {start, stop}
        inside.append((name, start, stop))
    pieces = [(name, *span) for name in sizes for span in zip(sorted(cuts[name]), sorted(cuts[name])[1:])]
    walk = [piece for piece in pieces if piece not in inside] + inside
    devices = _strided([(stop // start, strides[name] * sizes[name] // stop) for name, start, stop in walk])
    if device_ids:
        ids = _iota(device_ids) if device_ids[0] == "[" else _integers(device_ids)
        devices = [ids[d] for d in devices]
    return devices, math.prod(stop // start for _, start, stop in inside)


def _whole(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    match = pattern.fullmatch(text)
    if not match:
        raise ValueError(text)
    return match.groups("")
