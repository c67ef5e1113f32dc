"""StableHLO and protobufs, which jaxlib turns into HLO text."""

import io
import lzma

import pytest

import hlodiff
from tests.paths import FIXTURES

MLIR = """module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
  func.func @main(%a: tensor<12xi32>) -> tensor<12xi32> {
    %c = stablehlo.constant dense<[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]> : tensor<12xi32>
    %0 = stablehlo.add %a, %c : tensor<12xi32>
    return %0 : tensor<12xi32>
  }
}
"""
PROTOBUF = next((FIXTURES / "inputs").glob("*.hlo.pb.xz"))


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def lowered(jax):
    return jax.jit(lambda x: jax.numpy.tanh(x).T @ x).lower(jax.ShapeDtypeStruct((8, 8), "float32"))


def test_stablehlo_is_the_unoptimized_module_with_its_source_lines(lowered, tmp_path, cli):
    saved = tmp_path / "step.hlo.txt"
    saved.write_text(lowered.as_text(debug_info=True))
    assert hlodiff.diff(saved, lowered).identical
    assert cli("ls", saved, "--json").json["modules"][0]["stage"] == "unoptimized"
    assert "test_conversions.py" in cli("show", saved).out


def test_bytecode(lowered, tmp_path):
    stream = io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(stream)
    (tmp_path / "a").write_bytes(stream.getvalue())
    assert hlodiff.diff(tmp_path / "a", lowered).identical


@pytest.mark.parametrize(
    "saved",
    [
        f"Here it is:\n```mlir\n{MLIR}```\nThanks!\n".encode(),
        MLIR.replace("\n", "\r\n").encode("utf-16"),
        lzma.compress(MLIR.encode()),
        "".join(f"[rank0]: {line}\n" for line in MLIR.splitlines()).encode(),
    ],
    ids=["markdown", "windows", "xz", "log"],
)
def test_stablehlo_as_people_save_it(saved, jax, tmp_path):
    (tmp_path / "a").write_bytes(saved)
    assert list(hlodiff.load(tmp_path / "a")) == [hlodiff.parse(MLIR).hash]


def test_large_constants_and_device_counts_are_compared_and_elided_ones_counted(jax):
    changed = [MLIR, MLIR.replace("11, 12", "11, 13"), MLIR.replace("partitions = 1", "partitions = 2")]
    assert len({hlodiff.parse(text).hash for text in changed}) == 3
    elided = MLIR.replace("dense<[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]>", "dense_resource<__elided__>")
    assert hlodiff.parse(elided).elided_constants == 1


def test_weights_are_compared_by_their_digest(jax):
    def with_weights(last):
        weights = f'dense<"0x{"01020304" * 9999}{last:08}">'
        return MLIR.replace("dense<[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]>", weights).replace(
            "<12x", "<10000x"
        )

    first, again, other = (hlodiff.parse(with_weights(last)) for last in (1, 1, 2))
    assert first.hash == again.hash != other.hash
    assert [i.opcode for i in first.entry.instructions] == ["parameter", "constant", "add"]


def test_a_folder_from_jax_dump_ir_to_and_several_modules_in_one_file(jax, tmp_path):
    other = MLIR.replace("jit_f", "jit_g")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/jax_ir0000_jit_f_compile.mlir").write_text(MLIR)
    (tmp_path / "a/jax_ir0001_jit_g_compile.mlir").write_text(other.replace("add", "multiply"))
    (tmp_path / "b.txt").write_text(MLIR + other.replace("add", "maximum"))
    modules = hlodiff.diff(tmp_path / "a", tmp_path / "b.txt").modules
    assert [(m.name, m.status) for m in modules] == [("jit_g", "changed"), ("jit_f", "same")]


def test_a_fault_in_stablehlo_has_its_line(jax, tmp_path, cli):
    (tmp_path / "a.md").write_text("Look:\n" + MLIR.replace("stablehlo.add", "stablehlo.novel"))
    status, _, err = cli("ls", tmp_path / "a.md")
    assert (status, "a.md:5:10: " in err, "stablehlo.novel" in err) == (2, True, True)


def test_without_jax_the_extra_is_named(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("hlodiff._inputs.jaxlib_adapter._JAXLIB_MODULES", ("no_such_package",))
    (tmp_path / "a.mlir").write_text(MLIR)
    status, _, err = cli("ls", tmp_path / "a.mlir")
    assert (status, "StableHLO" in err, "jax extra" in err) == (2, True, True)


def test_pytorch_xla_stablehlo_with_its_locations(jax, cli):
    dump = FIXTURES / "torch_xla/stablehlo/dump.mlir.0.xz"
    build = hlodiff.load(dump)
    assert ([module.size for module in build.values()], build.errors, build.notes) == ([109, 109], (), ())
    assert "src/last_batch.py" in cli("show", dump, "--module", next(iter(build))).out


def test_a_protobuf_is_known_packed_and_under_any_name(jax, tmp_path):
    (tmp_path / "saved").write_bytes(lzma.decompress(PROTOBUF.read_bytes()))
    (module,) = hlodiff.load(PROTOBUF).values()
    assert (module.name, module.size) == ("jit_convert_element_type", 4)
    assert list(hlodiff.load(tmp_path / "saved")) == [module.hash]


def test_module_wide_ids_are_renumbered_within_each_computation():
    from hlodiff._inputs.instruction_ids import SCHEMA, with_local_ids

    old = SCHEMA.message("Module")()
    computation = old.computations.add(id=3, root_id=70_001)
    computation.instructions.add(id=70_000)
    computation.instructions.add(id=70_001, operand_ids=[70_000] * 2, control_predecessor_ids=[70_000])
    old.schedule.sequences.add(computation_id=3).sequence.instruction_ids[:] = [70_000, 70_001]
    name = b"\n\x01m"  # a field that the renumbering does not know
    renumbered = with_local_ids(name + old.SerializeToString())
    new = SCHEMA.message("Module").FromString(renumbered)
    first, second = 3 << 32, (3 << 32) + 1
    root = new.computations[0].instructions[1]
    assert (root.id, new.computations[0].root_id) == (second, second)
    assert [*root.operand_ids, *root.control_predecessor_ids] == [first] * 3
    assert list(new.schedule.sequences[0].sequence.instruction_ids) == [first, second]
    assert name in renumbered
    assert with_local_ids(renumbered) == renumbered
