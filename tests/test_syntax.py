"""The syntax of HLO, and which spellings mean the same."""

import time

import pytest

import hlodiff
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.reader import read_module
from tests.hlo import ADD, fused, module, text

X = "x = f32[4] parameter(0)\n"
T = "t = (f32[4], (s32[], f32[4])) parameter(0)\n"


def call(attributes):
    return text(f'{X}y = f32[4] custom-call(x), custom_call_target="t", {attributes}')


def gather(groups):
    return text(f"{X}y = f32[8] all-gather(x), dimensions={{0}}, replica_groups={groups}")


def constant(shape, literal):
    return text(f"c = {shape} constant({literal})")


def sharded(sharding):
    return text(f"x = f32[4,4] parameter(0), sharding={sharding}")


PLAIN = text(X + "y = f32[4] negate(x)")
SAME = {
    "percent and operand shapes": (PLAIN, text("%x = f32[4]{0} parameter(0)\nROOT %y = f32[4]{0} negate(f32[4]{0} %x)")),
    "one line": (PLAIN, "HloModule m: ENTRY e { x = f32[4] parameter(0) y = f32[4] negate(x) }"),
    "many lines": (PLAIN, text("x = f32[4]\nparameter(0)\ny\n= f32[4] negate(\nx\n)\n, metadata={\nop_name=\"a\"\n}")),
    "comments": (PLAIN, text(X + "// z = f32[] parameter(1)\ny = /* { */ f32[4] negate(/*index=0*/x) // }")),
    "no header or entry": (PLAIN, "e {\n x = f32[4] parameter(0)\n y = f32[4] negate(x)\n}"),
    "lone instruction": (PLAIN, "y = f32[4] negate(f32[4] x)"),
    "nested and shapeless": (PLAIN, text("y = negate(f32[4] parameter(0))")),
    "root first": (PLAIN, text("ROOT y = f32[4] negate(x)\n" + X)),
    "keywords as names": (PLAIN, text("%ROOT= f32[4] parameter(0)\nnegate = f32[4] negate(%ROOT)")),
    "own layout in header": (PLAIN, text(X + "y = f32[4] negate(x)", header=", entry_computation_layout={(f32[4])->f32[4]{0}}, replica_count=1")),
    "noise": (PLAIN, text(X + 'y = f32[4] negate(x), origin={({"a"}, {"t" {0}})}, statistics={visualizing_index=0,s=1}, frontend_attributes={fingerprint_before_lhs="1"}')),
    "recovery table": (PLAIN, text(X + "y = f32[4] negate(x)", header=', origin_recovery_table={\n {"a"} : {"b"},\n "\nHloModule r\n\nENTRY r {\n  p = f32[] parameter(0)\n}\n"\n}')),
    "empty tables": (PLAIN, PLAIN.replace("ENTRY", "FileNames\n\nFunctionNames\n\nFileLocations\n\nStackFrames\n\nENTRY")),
    "compact tuple access": (
        text(T + "y = f32[4] add(t#0, %t#1#1)"),
        text(T + "a = f32[4] get-tuple-element(t), index=0\nb = (s32[], f32[4]) get-tuple-element(t), index=1\nc = f32[4] get-tuple-element(b), index=1\ny = f32[4] add(a, c)"),
    ),
    "repeated tuple access": (
        text(T + "y = f32[4] add(t#0, t#0)"),
        text(T + "a = f32[4] get-tuple-element(t), index=0\nb = f32[4] get-tuple-element(t), index=0\ny = f32[4] add(a, b)"),
    ),
    "inline computation": (
        text(X + "z = f32[] constant(0)\ny = f32[] reduce(x, z), dimensions={0}, to_apply=sum", ADD),
        text(X + "z = f32[] constant(0)\ny = f32[] reduce(x, z), to_apply={\np = f32[] parameter(0)\nq = f32[] parameter(1)\nr = f32[] add(p, q)\n}, dimensions={0}"),
    ),
    "async sugar": (
        text(X + "s = ((f32[4]), f32[2], s32[]) slice-start(x), slice={[0:2]}\nu = ((f32[4]), f32[2], s32[]) slice-update(s)\nd = f32[2] slice-done(u)"),
        text(X + "s = ((f32[4]), f32[2], s32[]) async-start(x), calls=w\nu = ((f32[4]), f32[2], s32[]) async-update(s)\nd = f32[2] async-done(u), calls=w", fused("w", X + "r = f32[2] slice(x), slice={[0:2:1]}")),
    ),
    "iota groups": (gather("{{0,2},{1,3}}"), gather("[2,2]<=[2,2]T(1,0)")),
    "mesh groups": (gather("{{0,2},{1,3}}"), gather("mesh['a'=2,'b'=2] {'a'}")),
    "mesh with devices": (gather("{{0,2},{1,3}}"), gather("mesh['a'=2,'b'=2], device_ids=(0,2,1,3) {'b'}")),
    "mesh with iota devices": (gather("{{0,2},{1,3}}"), gather("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}")),
    "mesh sub-axis": (gather("{{0,2},{1,3}}"), gather("mesh['a'=4] {'a':(1)2}")),
    "iota sharding": (sharded("{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"), sharded("{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}")),
    "named sharding": (sharded("{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}"), sharded("{mesh['a'=2,'b'=2], [{}, {'b'}]}")),
    "named and full": (sharded("{devices=[4,1]<=[2,2]T(1,0)}"), sharded("{mesh['a'=2,'b'=2], [{'b', 'a'}, {}]}")),
    "named and replicated": (sharded("{replicated}"), sharded("{mesh['a'=2], [{}, {}]}")),
    "named maximal": (sharded("{maximal device=1}"), sharded("{maximal_mesh[device_id=1]}")),
    "sharding metadata": (sharded("{replicated}"), sharded('{replicated metadata={op_name="a}"}}')),
    "quoted JSON": (call('backend_config={"a":1,"b":"}"}'), call(r'backend_config="{\"b\": \"}\", \"a\": 1}"')),
    "quoted integer of XLA": (call('backend_config={"operation_queue_id":1}'), call('backend_config={"operation_queue_id":"1"}')),
    "config defaults": (call('backend_config={"a":1}'), call('backend_config={\n"a":1,"operation_queue_id":"0","l":[],"f":false,"reification_cost":[{"c":3}]\n}')),
    "window defaults": (call("window={size=3x3}"), call("window={stride=1x1 size=3x3 rhs_reversal=0x0}")),
    "floats": (constant("f32[2]", "{1, 0.00001}"), constant("f32[2]", "{ /*i0=0*/ 1.0, 9.99999975e-06 }")),
    "many floats": tuple(constant("f32[20]", "{" + ", ".join([tenth] * 20) + "}") for tenth in ("0.1", "0.100000001")),
    "booleans": (constant("pred[2]", "{1, 0}"), constant("pred[2]", "{true, false}")),
    "channel numbers": (call("channel_id=1"), call("channel_id=7")),
}  # fmt: skip
DIFFERENT = {
    "layout": (text("x = f32[2,3]{1,0} parameter(0)"), text("x = f32[2,3]{0,1} parameter(0)")),
    "memory space": (text("x = s32[]{:T(128)} parameter(0)"), text("x = s32[]{:T(128)S(6)} parameter(0)")),
    "dynamic": (text("x = f32[8] parameter(0)"), text("x = f32[<=8] parameter(0)")),
    "unbounded": (text("x = f32[1,3] parameter(0)"), text("x = f32[?,3] parameter(0)")),
    "buffer": (text("x = f32[4] parameter(0)"), text("x = b(f32[4]) parameter(0)")),
    "last digit": (constant("f32[]", "1"), constant("f32[]", "1.00000012")),
    "largest integers": (constant("u64[]", "18446744073709551615"), constant("u64[]", "18446744073709551614")),
    "complex": (constant("c64[]", "(nan, 0)"), constant("c64[]", "(nan, 1)")),
    "nan payload": (constant("f32[]", "nan(0x1f)"), constant("f32[]", "-nan")),
    "tuple literal": (constant("(s32[], f32[1])", "(1, {2})"), constant("(s32[], f32[1])", "(1, {3})")),
    "literal attribute": (call("literal=s32[] 1"), call("literal=s32[] 2")),
    "payload in an attribute": (call("literal=f32[] nan(0x1f)"), call("literal=f32[] nan(0x2f)")),
    "groups": (gather("[2,2]<=[4]"), gather("[2,2]<=[2,2]T(1,0)")),
    "open and unreduced axes": (sharded("{mesh['a'=2,'b'=4], [{'a'}, {'b':(2)2, ?}]}"), sharded("{mesh['a'=2,'b'=4], [{'a'}, {}], unreduced={'b'}}")),
    "config": (call('backend_config={"tile":"32"}'), call('backend_config={"tile":"64"}')),
    "zero in a map": (call('backend_config={"knobs":{"2":"0"}}'), call('backend_config={"knobs":{"3":"0"}}')),
    "algorithm zero": (call('backend_config={"selected_algorithm":"0"}'), call("backend_config={}")),
    "blank in a string": (call('backend_config={"s":"a b"}'), call('backend_config={"s":"a  b"}')),
    "comment in a string": (call('backend_config="a//b"'), call('backend_config="a//c"')),
    "callee in a string": (call('backend_config="x, calls=a, y"'), call('backend_config="x, calls=b, y"')),
    "metadata in a string": (call('backend_config="x, metadata={a}"'), call('backend_config="x, metadata={b}"')),
    "MLIR dictionary": (call("backend_config={d = dense<1> : tensor<i32>}"), call("backend_config={d = dense<2> : tensor<i32>}")),
    "raw bytes": (call(r'backend_config="\377\002"'), call(r'backend_config="\376\002"')),
    "frontend attribute": (call('frontend_attributes={a="1",m={x = #sdy.mesh<[]>}}'), call('frontend_attributes={a="2",m={x = #sdy.mesh<[]>}}')),
    "unknown attribute": (call("novel=[1,2]x(3)"), call("novel=[1,2]x(4)")),
    "unknown opcode": (text(X + "y = f32[4] frobnicate(x)"), text(X + "y = f32[4] frobulate(x)")),
    "channel presence": (call("channel_id=1"), call("is_stable=false")),
    "channel pairing": tuple(text(X + f"a = f32[4] send(x), channel_id=1\nb = f32[4] recv(a), channel_id={n}") for n in (1, 2)),
    "sharing": (text(X + "a = f32[4] sine(x)\ny = f32[4] add(a, a)"), text(X + "a = f32[4] sine(x)\nb = f32[4] sine(x)\ny = f32[4] add(a, b)")),
    "operand order": tuple(text(X + f"z = f32[4] parameter(1)\ny = f32[4] add({o})") for o in ("x, z", "z, x")),
    "control predecessors": tuple(text(X + f"a = f32[4] sine(x)\nb = f32[4] cosine(x){c}\ny = f32[4] add(a, b)") for c in ("", ", control-predecessors={%a}")),
    "unused instruction": (PLAIN, text(X + "z = f32[4] sine(x)\ny = f32[4] negate(x)")),
    "unused computation": (PLAIN, text(X + "y = f32[4] negate(x)", ADD)),
    "alias": (PLAIN, text(X + "y = f32[4] negate(x)", header=", input_output_alias={ {}: (0, {}, may-alias) }")),
    "donor": (PLAIN, text(X + "y = f32[4] negate(x)", header=", buffer_donor={ (0, {}) }")),
    "odd thread": (PLAIN, PLAIN.rstrip() + r', execution_thread="h\001\"\\t"'),
    "thread": (PLAIN, PLAIN.rstrip() + ', execution_thread="host"\n'),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME)
def test_spellings_of_one_meaning_share_a_hash(name):
    first, second = map(hlodiff.parse, SAME[name])
    assert not second.partial
    assert first.hash == second.hash


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_change_in_meaning_changes_the_hash_and_is_reported(name):
    first, second = map(hlodiff.parse, DIFFERENT[name])
    assert first.hash != second.hash
    (changed,) = hlodiff.diff(first, second).modules
    assert changed.other_changes or any(group.status != "same" for group in changed.groups)


@pytest.mark.parametrize("name", [*SAME, *DIFFERENT])
def test_both_paths_agree_and_printing_keeps_the_hash(name):
    for source in {**SAME, **DIFFERENT}[name]:
        fast = read_module(source)
        assert module_text(fast) == module_text(read_module(source, fast=False))
        assert hlodiff.parse(module_text(fast)).hash == fast.hash


def test_the_hash_is_the_same_on_every_machine():
    assert hlodiff.parse(PLAIN).hash == "979b76d069e7bff37a4fa9c4a56b8486"


def test_the_sign_of_zero_is_not_in_the_hash_but_is_mentioned():
    result = hlodiff.diff(*(hlodiff.parse(constant("f32[]", zero)) for zero in ("0", "-0")))
    assert result.identical
    assert "hold -0 0 times before and 1 time after" in result.notes[0]


@pytest.mark.parametrize(("key", "unit"), [("novel", '\\"'), ("sharding", 'metadata={\\"}')])
def test_an_unclosed_string_is_scanned_once(key, unit):
    started = time.process_time()
    assert not hlodiff.parse(call(f"{key}=[{unit * 60_000}]")).partial
    assert time.process_time() - started < 5  # a quadratic scan takes over a minute


def test_shapes():
    shape = module(
        "x = (bf16[4, 8]{0,1:T(8,128)(2,1)S(1)}, s4[6]{0:E(4)}, token[]) parameter(0)"
    ).entry.root.shape
    assert str(shape) == "(bf16[4,8]{0,1:T(8,128)(2,1)S(1)}, s4[6]{0:E(4)}, token[])"
    assert [element.bytes for element in shape.elements] == [64, 3, 0]
    assert (shape.elements[0].element_type, shape.elements[0].dimensions) == ("bf16", (4, 8))


def test_the_ir_is_immutable():
    parsed = hlodiff.parse(PLAIN)
    with pytest.raises(AttributeError):
        parsed.entry.root.name = "z"
    with pytest.raises(TypeError):
        parsed.computations["other"] = parsed.entry


def test_graph_has_an_edge_for_each_operand_and_qualifies_repeated_names():
    graph = module("a = f32[] parameter(0)\ny = f32[] multiply(a, a)", ADD).graph()
    assert sorted(graph.edges) == [("a", "c", 0), ("b", "c", 1), ("main/a", "y", 0), ("main/a", "y", 1)]
    assert graph.nodes["y"]["opcode"] == "multiply"


def test_the_source_line_is_the_innermost_outside_libraries():
    tables = (
        'FileNames\n1 "train.py"\n2 "/env/site-packages/flax/linen.py"\n\nFunctionNames\n1 "f"\n\n'
        "FileLocations\n1 {file_name_id=1 line=3}\n2 {file_name_id=1 line=9}\n3 {file_name_id=2 line=70}\n\n"
        "StackFrames\n1 {file_location_id=1 parent_frame_id=1}\n2 {file_location_id=2 parent_frame_id=2}\n"
        "3 {file_location_id=3 parent_frame_id=3}\n\n"
    )
    line = module(X, tables).sources.user_line
    assert line("stack_frame_id=3") == "train.py:9"
    assert line('source_file="me/torch/train.py" source_line=2') == "me/torch/train.py:2"
    assert line("stack_frame_id=44") is None
    assert line('source_file="a b.py" source_line=5') == "a b.py:5"
    assert line('source_file="/x/dist-packages/jax/a.py" source_line=5') is None


@pytest.mark.parametrize(
    "front",
    [
        'HloModule a.1, is_scheduled=true, entry_computation_layout={(f32[4]{0:T(8)}, /*index=5*/s32[])->f32[]}\n\nFileNames\n1 "a\\"}.py"\n\nStackFrames\n1 {file_location_id=1}\n\n',
        'HloModule a, input_output_alias={ {0}: (1, {}, may-alias) }, frontend_attributes={m={x = #sdy.mesh<["}"=2]>}}\n\nFileNames\n',
    ],
)
def test_the_fast_path_reads_a_header_as_the_grammar_does(front):
    from hlodiff._syntax import grammar
    from hlodiff._syntax.header import cut_preamble

    assert cut_preamble(front) == grammar.parse(front, "preamble")
    assert cut_preamble(front + "// a comment") is None
