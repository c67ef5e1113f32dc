"""Who owns a row when several explanations want it."""

import pytest

from hlodiff._explain.catalogue import NAMES, catalogue
from hlodiff._explain.claims import Claims
from hlodiff._explain.code import CODE_RULES
from hlodiff._explain.explainer import Defect, Explanation, NeutralChange, Regression, Symptom
from hlodiff._explain.features import Features
from hlodiff._ledger.module import RowSet
from hlodiff._timing.result import ModuleTiming, Times
from tests.ledgers import independent, kernels, ledger_of, rows

MILLION = 1_000_000


def nothing(*_):
    return ()


FIRST, SECOND = (Regression(rule, "", nothing) for rule in ("first", "second"))
DEFECT, NEUTRAL, SYMPTOM = (kind(kind.__name__, "", nothing) for kind in (Defect, NeutralChange, Symptom))


@pytest.fixture
def claims():
    """`abs` grows a lot and `negate` a little, `floor` stays, and `ceil` shrinks."""
    before = independent(abs=MILLION, negate=2 * MILLION, floor=1000, ceil=7 * MILLION)
    after = independent(abs=40 * MILLION, negate=3 * MILLION, floor=1000, ceil=5 * MILLION)
    return Claims(ledger_of(before, after))


def about(claims, *names, side="after", **more):
    return Explanation("", kernels(getattr(claims.ledger, side), *names), **more)


def offer(claims, explainer, *names, state="new", **more):
    claims.offer(
        explainer, state, about(claims, *names, side="before" if state == "resolved" else "after", **more)
    )


def owned(claims):
    """Each claim as its rule, its number of explanations, and the kernels whose time it owns."""
    groups = claims.ledger.alignment.groups
    return [
        (c.explainer.rule, len(c.explanations), {groups[n].after[0].instruction.name for n in c.rows.time})
        for c in claims.settled()
    ]


def buffers(claims, claim):
    found = (claims.ledger.memory_rows[n] for n in claim.rows.memory)
    return {(row.after or row.before).instruction.name for row in found}


def test_the_first_gets_a_row_and_later_ones_become_its_side_effects(claims):
    assert claims.unclaimed() == (set(range(4)), set(range(len(claims.ledger.memory_rows))), True, True)
    offer(claims, FIRST, "abs")
    for explainer, kind in ((SECOND, "a"), (SECOND, "a"), (SECOND, "b"), (DEFECT, "a")):
        offer(claims, explainer, "abs", kind=kind)
    offer(claims, SECOND, "abs", state="resolved")
    (claim,) = claims.settled()
    assert (claim.rows.time, buffers(claims, claim)) == (rows(claims.ledger, "abs").time, {"abs"})
    assert [(e.explainer, e.state, e.ledger, len(e.explanations)) for e in claim.side_effects] == [
        (SECOND, "new", claims.ledger, 2),
        (SECOND, "new", claims.ledger, 1),
        (DEFECT, "new", claims.ledger, 1),
    ]
    assert claims.unclaimed().time == rows(claims.ledger, "negate", "floor", "ceil").time
    assert not claims.unclaimed().memory & claim.rows.memory


@pytest.mark.parametrize("more", [{}, {"kind": "other"}, {"location": "a.py:1"}])
def test_explanations_of_one_kind_and_place_fold(claims, more):
    offer(claims, FIRST, "abs")
    offer(claims, FIRST, "negate", **more)
    apart = [("first", 1, {"abs"}), ("first", 1, {"negate"})]
    assert owned(claims) == (apart if more else [("first", 2, {"abs", "negate"})])


def test_a_repeat_in_rows_that_it_owns_counts_but_one_in_rows_that_fell_does_not(claims):
    for names in (["abs"], ["abs"], ["ceil"], []):
        offer(claims, FIRST, *names)
    assert owned(claims) == [("first", 2, {"abs"})]


@pytest.mark.parametrize("name", ["floor", "ceil"])
@pytest.mark.parametrize(
    ("explainer", "common", "outcome"),
    [
        (FIRST, False, "dropped"),
        (DEFECT, True, "dropped"),
        (DEFECT, False, "told"),
        (NEUTRAL, False, "owns"),
    ],
)
def test_rows_that_got_no_costlier(claims, name, explainer, common, outcome):
    offer(claims, explainer, name, common=common)
    expected = {"dropped": [], "told": [set()], "owns": [{name}]}[outcome]
    assert [names for *_, names in owned(claims)] == expected
    assert all(claim.always_reported for claim in claims.settled())


def test_an_existing_defect_owns_nothing_and_a_common_one_is_not_told(claims):
    offer(claims, DEFECT, "abs", state="existing")
    offer(claims, DEFECT, "abs", state="existing")
    offer(claims, DEFECT, "negate", state="existing", common=True)
    offer(claims, DEFECT, "negate", common=True)
    assert owned(claims) == [("Defect", 2, set()), ("Defect", 1, {"negate"})]
    assert [(c.state, c.always_reported) for c in claims.settled()] == [("existing", True), ("new", False)]


def test_a_small_cause_cannot_explain_a_large_rise(claims):
    offer(claims, FIRST, "floor", replaced=kernels(claims.ledger.before, "abs"))
    assert owned(claims) == []
    offer(claims, FIRST, "floor", serving=kernels(claims.ledger.after, "abs"))
    assert owned(claims) == [("first", 1, {"floor", "abs"})]


def test_rows_that_an_explainer_chose_need_no_kernel_to_cover_them(claims):
    offer(claims, FIRST, rows=rows(claims.ledger, "abs", compiles=True, outside_kernels=True))
    offer(claims, SECOND, "negate", rows=rows(claims.ledger, "abs"))
    assert claims.unclaimed()[2:] == (False, False)
    offer(claims, SYMPTOM, rows=rows(claims.ledger, "abs", "negate"))
    assert owned(claims) == [("first", 1, {"abs"}), ("Symptom", 1, {"negate"})]


def test_an_explanation_yields_once_most_of_its_cost_is_taken(claims):
    other = Claims(claims.ledger)
    for each, taken in ((claims, "abs"), (other, "negate")):
        offer(each, FIRST, taken)
        offer(each, SECOND, "abs", "negate")
    assert owned(claims) == [("first", 1, {"abs"})]
    assert owned(other) == [("first", 1, {"negate"}), ("second", 1, {"abs"})]


@pytest.mark.parametrize(("taken", "count"), [(["abs"], 2), (["abs", "negate"], 1)])
def test_half_is_not_most(taken, count):
    names = ["abs", "negate", "floor"][: len(taken) + 1]
    claims = Claims(ledger_of(None, independent(**dict.fromkeys(names, 1000))))
    offer(claims, FIRST, *taken)
    offer(claims, SECOND, *names)
    assert len(claims.settled()) == count


def test_a_symptom_takes_no_buffers_with_its_kernels_and_names_no_cause(claims):
    offer(claims, SYMPTOM, "abs")
    offer(claims, FIRST, "negate", "floor")
    assert [(buffers(claims, c), c.names_a_cause, c.always_reported) for c in claims.settled()] == [
        (set(), False, False),
        ({"negate"}, True, False),
    ]


def test_a_rise_in_memory_is_enough(claims):
    offer(claims, FIRST, rows=RowSet(memory=frozenset([0])))
    assert [claim.rows for claim in claims.settled()] == [RowSet(memory=frozenset([0]))]


def test_a_rise_in_compiles_is_enough():
    claims = Claims(ledger_of(independent(abs=8), independent(abs=8, negate=8)))
    offer(claims, FIRST, rows=RowSet(compiles=True))
    assert [claim.rows for claim in claims.settled()] == [RowSet(compiles=True)]


@pytest.mark.parametrize(("delta", "count"), [(50, 1), (0, 0), (-50, 0)])
def test_a_measured_rise_is_enough(delta, count):
    times = Times(100, 100 + delta, delta_ns=delta)
    timing = ModuleTiming(times, (times,), 5, 5, None, None, None)
    claims = Claims(ledger_of(independent(abs=8), independent(abs=8), timing))
    offer(claims, FIRST, "abs")
    assert len(claims.settled()) == count


def test_a_rise_does_not_hide_in_an_improvement(claims):
    offer(claims, FIRST, "ceil", state="resolved", rows=RowSet(memory=frozenset([0])))
    (claim,) = claims.settled()
    assert (claim.rows, claim.ledger) == (rows(claims.ledger, "ceil"), claims.ledger.backwards)


def test_a_gain_in_memory_does_not_carry_a_rise_in_time_or_compiles():
    ledger = ledger_of(independent(abs=MILLION), independent(abs=1000, negate=1000, floor=1000))
    claims, freed = Claims(ledger), frozenset(n for n, r in enumerate(ledger.memory_rows) if r.change < 0)
    offer(claims, FIRST, state="resolved", rows=rows(ledger, "negate", memory=freed, compiles=True))
    assert [claim.rows for claim in claims.settled()] == [RowSet(memory=freed)]


def test_a_symptom_is_shown_what_is_left_in_both_directions(claims):
    def find(ledger, left):
        return [Explanation("", ledger.time_rows[n].group.after) for n in sorted(left.time)]

    offer(claims, FIRST, "abs")
    claims.run_symptom(Symptom("grew", "", find))
    assert owned(claims) == [("first", 1, {"abs"}), ("grew", 1, {"negate"}), ("grew", 1, {"ceil"})]
    assert [claim.state for claim in claims.settled()] == ["new", "new", "resolved"]


def test_a_remark_owns_nothing_and_does_not_repeat_its_own_rule(claims):
    def find(_):
        return [
            about(claims, "abs"),
            about(claims, "negate"),
            about(claims, "floor"),
            about(claims, "ceil", kind="k"),
        ]

    claims.run(NeutralChange("same", "", lambda _: [about(claims, "abs")]))
    offer(claims, FIRST, "negate")
    claims.run_remark(NeutralChange("same", "", find))
    assert owned(claims) == [
        ("same", 1, {"abs"}),
        ("first", 1, {"negate"}),
        ("same", 2, set()),
        ("same", 1, set()),
    ]
    assert {(claim.state, claim.ledger) for claim in claims.settled()} == {("new", claims.ledger)}


def test_the_listed_rules_are_those_of_the_explainers():
    explainers = [explainer for part in catalogue(Features()) for explainer in part]
    assert tuple(sorted({explainer.rule for explainer in explainers})) == NAMES
    assert CODE_RULES.issubset(NAMES)
