"""Collectives on the wire, and how much of them is exposed."""

import pytest
from pytest import approx

from tests.costing import (
    BIG,
    HBM,
    LINK,
    LOOP,
    SCHEDULED,
    arguments,
    costs,
    loop,
)
from tests.hlo import fused


@pytest.mark.parametrize(
    ("operation", "header", "sent"),
    [
        ("f32[1000] all-reduce(a), replica_groups={{0,1,2,3}}, to_apply=sum", "", 6000),
        ("f32[2000] all-gather(a), replica_groups={{0,1},{2,3}}, dimensions={0}", "", 4000),
        (
            "f32[250] reduce-scatter(a), replica_groups={}, to_apply=sum",
            ", num_partitions=2, replica_count=2",
            3000,
        ),
        ("f32[1000] all-to-all(a), replica_groups={}", ", num_partitions=2", 2000),
        ("f32[1000] all-to-all(a)", "", 3500),
        ("f32[1000] collective-permute(a), source_target_pairs={{0,1}}", "", 4000),
        ("f32[1000] collective-broadcast(a)", "", 4000),
    ],
)
def test_a_collective_is_priced_on_the_wire(operation, header, sent):
    priced = costs(f"{arguments('f32[1000]')}y = {operation}", header=header)
    assert priced.total.ns == approx(12_000 + sent / LINK)
    assert [size for _, _, size in priced.collectives] == [8000 if "gather" in operation else 4000]


START = "all-reduce-start(a), replica_groups={{0,1}}, to_apply=sum"
WIRE, WORK = 4e6 / LINK, 2200 + 8e6 / HBM


@pytest.mark.parametrize(
    ("between", "start", "header", "exposed"),
    [
        (0, START, SCHEDULED, WIRE),
        (1, START, SCHEDULED, WIRE - WORK),
        (3, START, SCHEDULED, WIRE / 5),
        (3, START + ', backend_config={"collective_backend_config":{"is_sync":true}}', SCHEDULED, WIRE),
        (3, START, "", WIRE),
    ],
    ids=["nothing beside it", "partly hidden", "hidden", "marked sync", "not scheduled"],
)
def test_only_the_exposed_part_of_a_collective_counts(between, start, header, exposed):
    work = "".join(f"w{n} = {BIG} abs(a)\n" for n in range(between))
    priced = costs(f"{arguments(BIG)}s = {BIG} {start}\n{work}y = {BIG} all-reduce-done(s)", header=header)
    assert priced.ns(priced.program.kernels[0]) == approx(12_000 + exposed)


def test_collectives_queue_for_the_links_and_copies_do_not():
    both = f"s = {BIG} {START}\nt = {BIG} {START}\nc = ({BIG}, {BIG}, u32[]) copy-start(a)\n"
    ends = f"w = {BIG} abs(a)\nx = {BIG} all-reduce-done(s)\ny = {BIG} all-reduce-done(t)\nz = {BIG} copy-done(c)"
    priced = costs(arguments(BIG) + both + ends)
    assert list(priced.exposed.values()) == approx([1 - WORK / WIRE, 1, 0.2])


def test_a_loop_hides_a_wrapped_collective_for_all_of_its_trips():
    inner = fused("inner", f"{arguments(BIG)}r = {BIG} all-to-all(a), replica_groups={{{{0,1}}}}")
    start = f"s = (({BIG}), {BIG}) async-start(a), calls=inner\nu = (({BIG}), {BIG}) async-update(s)\n"
    priced = costs(
        f"{arguments(BIG, 'f32[4]')}{start}w = f32[4] {loop(1)}\ny = {BIG} async-done(u)", inner + LOOP
    )
    hidden = 2200 + 32 / HBM
    assert priced.of(priced.program.kernels[:2]).busy_ns == approx(WIRE / 2 - hidden)
