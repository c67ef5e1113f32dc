"""Memory from the compiler's buffer assignment.

XLA's own list of what is live at the peak counts shared buffers twice and leaves others out. So this takes
the addresses that live values cover at each moment, and adds arguments, constants and outputs, which are
allocated for the whole run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hlodiff._cost.memory.estimate import largest_first, summed
from hlodiff._cost.memory.files import Allocation, LiveRanges, Placed
from hlodiff._cost.memory.flow import Flow, Storage, Value
from hlodiff._cost.memory.model import Buffer, Curve, Home, Memory, space_of
from hlodiff._ir.kernels import Program
from hlodiff._ir.model import Instruction


@dataclass(slots=True, eq=False)
class _Tenant:
    """A value at its address, for a span of the schedule."""

    placed: Placed
    instruction: Instruction
    value: Value | None
    start: int
    end: int
    size: int


class _Join:
    """Finds the compiler's values in the text, and their lives in our schedule."""

    def __init__(self, flow: Flow, live: LiveRanges | None) -> None:
        self._flow, self._live = flow, live
        self._named = {instruction.name: instruction for instruction in flow.schedule}
        # What runs inside an asynchronous start is listed just before it, and takes its position.
        position = len(flow.schedule) - 1
        self._positions = [position]
        for name in reversed(live.sequence if live else ()):
            if instruction := self._named.get(name):
                position = flow.position[instruction]
            self._positions.append(position)
        self._positions.reverse()
        self._undelivered: defaultdict[str, list[Value]] = defaultdict(list)
        for instruction in reversed(flow.schedule):
            if instruction.opcode == "async-start" and not live:
                for value in flow.result_of(instruction):
                    self._undelivered[value.shape.text].append(value)

    def tenant(self, placed: Placed) -> _Tenant | None:
        flow, instruction = self._flow, self._named.get(placed.name)
        value = flow.value(instruction, placed.path) if instruction else None
        if self._live is None:
            if instruction is None and self._undelivered[placed.shape]:
                value = self._undelivered[placed.shape].pop()
            if value is None:
                return None
            return _Tenant(
                placed, value.instruction, value, value.storage.start, value.storage.end, placed.size
            )
        span = self._live.ranges.get((placed.name, placed.path))
        if span is None:
            return None
        start, end = sorted(self._positions[min(n, len(self._positions) - 1)] for n in span)
        if instruction is None:
            instruction = flow.schedule[start]
            results = [v for v in flow.result_of(instruction) if v.shape.text == placed.shape]
            value = next((v for v in results if v.index[1:] == placed.path), next(iter(results), None))
        return _Tenant(placed, instruction, value, start, end, placed.size)


def _taking_turns(tenants: list[_Tenant]) -> Iterator[_Tenant]:
    """Values at one address overlap in time where one replaces another. This leaves one at each moment."""
    at_offset = defaultdict(list)
    for tenant in sorted(tenants, key=lambda tenant: tenant.start):
        at_offset[tenant.placed.offset].append(tenant)
    for current, *later in at_offset.values():
        for tenant in later:
            if tenant.start <= current.end and tenant.size < current.size:
                tenant.start = current.end + 1
                if tenant.start > tenant.end:
                    continue
            elif tenant.start <= current.end:
                tenant.start, tenant.end = max(tenant.start, current.start), max(tenant.end, current.end)
                current.end = tenant.start - 1
            if current.start <= current.end:
                yield current
            current = tenant
        yield current


def _owner(allocation: Allocation, tenants: list[_Tenant]) -> _Tenant | None:
    """The argument, constant or output that an allocation is for. Temporaries may borrow it meanwhile."""
    if allocation.kind == "temporary" or not tenants:
        return None
    fitting = [t for t in tenants if t.value and t.value.storage.kind == allocation.kind]
    return max(fitting or tenants, key=lambda tenant: (tenant.size, tenant.end))


def _buffer(tenant: _Tenant, size: int, allocation: Allocation, program: Program, flow: Flow) -> Buffer:
    if tenant.value:
        return Buffer.of(tenant.value, size, program, flow)
    instruction = tenant.instruction
    maker = program.kernel_of.get(instruction)
    return Buffer(
        instruction, tenant.placed.path, instruction.shape, size, allocation.kind, maker, None, None
    )


def assigned(program: Program, flow: Flow, allocations: list[Allocation], live: LiveRanges | None) -> Memory:
    """Without the compiler's live ranges, ours serve."""
    join, last = _Join(flow, live), len(flow.schedule) - 1
    homes: dict[Storage, Home] = {}
    device: list[tuple[Allocation, _Tenant | None, list[_Tenant]]] = []
    host_bytes = 0
    for allocation in allocations:
        space = space_of(allocation.colour, program.backend)
        tenants = [tenant for placed in allocation.values if (tenant := join.tenant(placed))]
        owner = _owner(allocation, tenants)
        lender = owner.value.storage if owner and owner.value else None
        for value in filter(None, (tenant.value for tenant in tenants)):
            homes.setdefault(value.storage, Home(space, None if value.storage is lender else lender))
        if space == "host":
            host_bytes += allocation.size
        elif space == "device":
            if owner and allocation.kind in ("argument", "constant"):
                owner.start, owner.end, owner.size = 0, last, allocation.size
                tenants = [owner]
            device.append((allocation, owner, list(_taking_turns(tenants))))

    spans = [(t.start, t.end, t.size) for _, owner, tenants in device if not owner for t in tenants]
    curve = summed(
        [*spans, *((0, last, allocation.size) for allocation, owner, _ in device if owner)], last + 1
    )
    at = curve.index(max(curve))
    buffers = []
    for allocation, owner, tenants in device:
        covered = used = 0
        for tenant in sorted((t for t in tenants if t.start <= at <= t.end), key=lambda t: t.placed.offset):
            top = min(tenant.placed.offset + tenant.size, allocation.size)
            if (size := top - max(tenant.placed.offset, covered)) > 0:
                buffers.append(_buffer(tenant, size, allocation, program, flow))
                covered, used = top, used + size
        if owner:  # an output that is yet to be written, less what a temporary borrows of it
            buffers.append(_buffer(owner, allocation.size - used, allocation, program, flow))
    total = sum(buffer.bytes for buffer in buffers)
    return Memory(
        "assignment",
        sum(allocation.size for allocation, *_ in device),
        sum(allocation.size for allocation, *_ in device if allocation.kind == "temporary"),
        host_bytes,
        largest_first(buffers),
        Curve(tuple(flow.schedule), tuple([min(size, total) for size in curve]), at),
        flow,
        homes,
    )
