"""Rules that users pass from Python."""

import json

import pytest

import hlodiff
from hlodiff._compare.accepted import accepting
from tests.hlo import ADD, module
from tests.paths import EXAMPLE
from tests.rewrite import scrambled

BEFORE, AFTER = EXAMPLE / "before", EXAMPLE / "after"


def computed_destination(context):
    graph = context.module.graph()
    for source, user, number in graph.edges(keys=True):
        opcodes = graph.nodes[source]["opcode"], graph.nodes[user]["opcode"]
        if number == 0 and opcodes[1] == "scatter" and opcodes[0] != "parameter":
            context.report(user, f"{user} updates {source}.", advice="Keep them apart.")


def own(before, after, rule, **options):
    name = rule.__name__.replace("_", "-")
    return hlodiff.diff(before, after, rules=[rule], select=[name], **options).findings


def test_reports_are_sorted_by_state_and_get_kernel_and_line():
    new, existing = own(BEFORE, AFTER, computed_destination)
    assert (new.rule, new.state, new.severity) == ("computed-destination", "new", "warning")
    assert (new.message, new.advice) == ("scatter.3 updates bitcast.864.", "Keep them apart.")
    assert (new.after, new.locations) == (("fusion.13",), ("src/programs.py:47",))
    assert (existing.state, existing.after) == ("existing", ("fusion",))
    assert [f.state for f in own(AFTER, BEFORE, computed_destination)] == ["resolved", "existing"]


def test_it_stands_beside_the_built_in_rules_in_every_output():
    result = hlodiff.diff(BEFORE, AFTER, rules=[computed_destination])
    assert {f.rule for f in result.findings[:2]} == {"scatter-operand-fused", "computed-destination"}
    for output in (str(result), result.to_html(), json.dumps(result.to_dict())):
        assert "scatter.3 updates bitcast.864." in output


def test_it_fails_a_test_until_it_is_accepted_whatever_the_names(tmp_path):
    options = {"rules": [computed_destination], "ignore": ["scatter-operand-fused"]}
    with pytest.raises(AssertionError, match="computed-destination"):
        hlodiff.assert_no_new_warnings(BEFORE, AFTER, **options)
    file = tmp_path / "accepted.json"
    file.write_text(json.dumps(accepting(hlodiff.diff(BEFORE, AFTER, **options), None)))
    (after,) = hlodiff.load(AFTER).values()
    hlodiff.assert_no_new_warnings(BEFORE, hlodiff.parse(scrambled(after, 1)[0]), accepted=file, **options)


def test_a_rule_can_compare_a_kernel_with_its_counterpart():
    def more_operands(context):
        for kernel in context.module.entry.instructions:
            olds = context.counterparts(kernel)
            if olds and len(kernel.operands) > len(olds[0].operands):
                context.report(kernel, f"{kernel.name} was {olds[0].name}.", severity="hint")

    start = "x = f32[4] parameter(0)\n"
    old, new = module(start + "a = f32[4] negate(x)"), module(start + "b = f32[4] add(x, x)")
    assert [(f.state, f.severity, f.message) for f in own(old, new, more_operands)] == [
        ("new", "hint", "b was a.")
    ]


def test_reports_on_a_reducer_a_parameter_and_the_whole_module():
    def everywhere(context):
        if len(context.module.computations) > len(context.other.computations):
            for at in ("c", "x", None):
                context.report(at, str(at))

    start = "x = f32[4] parameter(0)\nz = f32[] constant(0)\n"
    new = module(start + "r = f32[] reduce(x, z), dimensions={0}, to_apply=sum", ADD)
    found = own(module(start), new, everywhere)
    assert {f.message: f.after for f in found} == {"c": ("r",), "x": (), "None": ()}


def test_a_fault_in_another_kernel_is_new_even_at_the_same_cost():
    def sine(context):
        for i in context.module.entry.instructions:
            if i.opcode == "sine":
                context.report(i, i.name)

    def chain(first, second):
        return module(
            f"x = f32[4,4] parameter(0)\na = f32[4,4] {first}(x)\nd = f32[4,4] dot(a, a)\nb = f32[4,4] {second}(d)"
        )

    found = own(chain("sine", "tanh"), chain("tanh", "sine"), sine)
    assert [(f.state, f.after) for f in found] == [("new", ("b",)), ("resolved", ("a",))]


def yields(context):
    yield "fusion.13"


def wrong_name(context):
    context.report("nothing", "")


def wrong_side(context):
    context.report(context.other.entry.root, "")


def wrong_severity(context):
    context.report(None, "", severity="error")


def alias_lost(context):
    context.report(None, "")


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (yields, "Call context.report"),
        (wrong_name, "'nothing' is no instruction of jit_lbm_step"),
        (wrong_side, "is no instruction of"),
        (wrong_severity, 'use "warning" or "hint"'),
        (alias_lost, "already a rule called alias-lost"),
        (lambda context: None, "made with def"),
        ("alias-lost", "use select or ignore"),
    ],
)
def test_a_misused_rule_never_passes_for_a_clean_result(rule, says):
    with pytest.raises(hlodiff.HloDiffError, match=says):
        hlodiff.diff(BEFORE, AFTER, rules=[rule])
