"""Which chip the estimates assume."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from hlodiff._cost.devices import DEFAULT_DEVICES, DEVICES, Device
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._inputs.setup import read_device

# How a chip is known, the most reliable first.
DeviceEvidence = Literal["dump", "trace", "option", "architecture", "default"]
_EVIDENCE = get_args(DeviceEvidence)
# As in `A100-SXM4-80GB`. Three digits, as in `GH200 480GB`, are the host's memory.
_BOARD_MEMORY = re.compile(r"\b(\d\d)GB\b")


class DeviceChoice(NamedTuple):
    device: Device
    evidence: DeviceEvidence


def choose_devices(
    entries: Sequence[BuildEntry], traced: Sequence[str], asked: Device | None
) -> list[DeviceChoice]:
    """One for each side. `traced` is what each side's trace calls its chip, or empty."""
    chips = [_chip(entry, name, asked) for entry, name in zip(entries, traced)]
    if chips[0] == chips[-1]:
        return chips
    best = min(chips, key=lambda chip: _EVIDENCE.index(chip.evidence))
    # Older releases record less, and a guess on one side must not pass for a change of chip.
    return [best if _may_be(best, chip, entry) else chip for chip, entry in zip(chips, entries)]


def _may_be(known: DeviceChoice, guess: DeviceChoice, entry: BuildEntry) -> bool:
    """Whether a side whose chip was only guessed can have run on the known one."""
    if guess.evidence == "architecture":
        return guess.device.architecture == known.device.architecture
    return guess.evidence == "default" and entry.program.backend in ("unknown", known.device.backend)


def _chip(entry: BuildEntry, traced: str, asked: Device | None) -> DeviceChoice:
    backend = entry.program.backend
    if backend == "cpu":
        return DeviceChoice(DEFAULT_DEVICES["cpu"], "dump")
    if described := _described_in_dump(entry):
        return DeviceChoice(described, "dump")
    if named := _matching(traced):
        return DeviceChoice(named, "trace")
    if asked and backend in ("unknown", asked.backend):
        return DeviceChoice(asked, "option")
    typical = _of_architecture(entry.setup.target)
    return (
        DeviceChoice(typical, "architecture")
        if typical
        else DeviceChoice(DEFAULT_DEVICES[backend], "default")
    )


def _described_in_dump(entry: BuildEntry) -> Device | None:
    file = entry.setup.device
    with suppress(HloDiffError):  # reported where the settings are compared
        device = file and _matching(read_device(file))
        if file and device:
            # One name covers boards with different memories, so the dump's own figures go first.
            text = file.text()
            bandwidth, size = _number("memory_bandwidth", text), _number("device_memory_size", text)
            return replace(
                device,
                memory_bandwidth=bandwidth / 1e9 or device.memory_bandwidth,
                capacity_gib=size / 2**30 or device.capacity_gib,
            )
    return None


def _number(field: str, text: str) -> int:
    found = re.search(rf"\b{field}: (\d{{1,18}})", text)
    return int(found[1]) if found else 0


def _matching(name: str) -> Device | None:
    device = (
        next((d for d in DEVICES.values() if re.search(d.name_pattern, name, re.I)), None) if name else None
    )
    board = _BOARD_MEMORY.search(name)
    return replace(device, capacity_gib=int(board[1])) if device and board else device


def _of_architecture(target: str) -> Device | None:
    return next((d for d in DEVICES.values() if d.architecture and target.startswith(d.architecture)), None)
