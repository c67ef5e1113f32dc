"""Live JAX objects, and XLA itself as the oracle."""

import pytest

import hlodiff
from benchmarks.accuracy import DATA, only
from hlodiff._experiments.extract import extract
from hlodiff._ir.kernels import Program
from hlodiff._syntax.printer import module_text
from tests.paths import EXAMPLE, FIXTURES
from tests.xla import compile_hlo, parse_hlo

jax = pytest.importorskip("jax")
jnp = jax.numpy


def update(table, ids):
    return table.at[ids].add(jnp.tanh(table[ids] @ table[:64]).sum(0))


def lowered(**options):
    return jax.jit(update, **options).lower(jnp.zeros((20000, 64)), jnp.arange(32))


def test_lowered_and_compiled_objects(tmp_path):
    donating, plain = lowered(donate_argnums=0), lowered()
    assert hlodiff.diff(plain, lowered()).identical
    assert hlodiff.diff(donating, plain).findings[0].rule == "alias-lost"
    assert "unoptimized" in hlodiff.diff(plain, plain.compile()).notes[0]
    assert hlodiff.load(plain.compile()).entries[0].backend == jax.default_backend()
    baseline = tmp_path / "baseline.hlo"
    baseline.write_text(donating.compile().as_text())
    hlodiff.assert_no_new_warnings(baseline, lowered(donate_argnums=0).compile())
    with pytest.raises(AssertionError, match=r"(?s)alias-lost.*test_with_jax\.py:\d+"):
        hlodiff.assert_no_new_warnings(baseline, plain.compile())


def test_a_dump_of_protobufs_reads_like_its_text(tmp_path):
    lowered().compile(
        {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True, "xla_dump_hlo_as_text": True}
    )
    (proto,) = tmp_path.glob("*after_optimizations.hlo.pb")
    assert hlodiff.diff(proto, tmp_path).identical
    proto.write_bytes(proto.read_bytes()[:300])
    with pytest.raises(hlodiff.HloDiffError, match="cannot read this HLO protobuf"):
        hlodiff.load(proto)


def test_xla_reads_back_what_we_print():
    for file in [*FIXTURES.glob("rules/*/fires.hlo"), EXAMPLE / "after"]:
        module = only(file)
        assert hlodiff.parse(parse_hlo(module_text(module)).to_string()).hash == module.hash, file


def fusions(module):
    program = Program(module)
    return [(program, kernel) for kernel in program.kernels if kernel.instruction.opcode == "fusion"]


@pytest.mark.parametrize(
    "source",
    [EXAMPLE / "after", DATA / "mixer_0.10.2_8.hlo.xz", FIXTURES / "rules/collective-added/fires.hlo"],
)
def test_xla_parses_the_extraction_of_every_gpu_fusion(source):
    for program, kernel in fusions(only(source)):
        for depth in (0, 2):
            assert (
                f"%{kernel.name} = "
                in parse_hlo(module_text(extract(program, kernel, depth, depth))).to_string()
            )


def test_xla_compiles_the_extraction_of_every_cpu_fusion():
    found = fusions(hlodiff.parse(lowered().compile().as_text()))
    assert len(found) > 2
    for program, kernel in found:
        compiled = hlodiff.parse(compile_hlo(module_text(extract(program, kernel))))
        assert kernel.digest in [k.digest for k in Program(compiled).kernels]


def test_xla_compiles_the_extractions_of_a_corpus_case(shared):
    for program, kernel in fusions(only(shared / "builds/cpu_lbm_0.10.2_0.12.1/before")):
        compiled = hlodiff.parse(compile_hlo(module_text(extract(program, kernel))))
        assert kernel.digest in [k.digest for k in Program(compiled).kernels]
