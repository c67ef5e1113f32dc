"""The pytest gate sees memory, and keeps it in its baseline."""

from functools import cache

import pytest

import hlodiff

jax = pytest.importorskip("jax")


def layer(x, w):
    hidden = jax.numpy.tanh(x @ w)
    return hidden @ w.T, None


HIDDEN_LINE = f"test_memory_gate.py:{layer.__code__.co_firstlineno + 1}"


@cache
def compiled(checkpoint):
    def loss(weights, x):
        return jax.lax.scan(jax.checkpoint(layer) if checkpoint else layer, x, weights)[0].sum()

    shapes = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((8, 32, 512), (512, 32)))
    return jax.jit(jax.grad(loss)).lower(*shapes).compile()


def test_dropping_a_checkpoint_fails_and_names_the_line():
    with pytest.raises(
        AssertionError, match=rf"(?s)peak-memory-grew.*{HIDDEN_LINE}.*not under jax\.checkpoint"
    ):
        hlodiff.assert_no_new_warnings(compiled(True), compiled(False))


def test_a_baseline_is_created_checked_and_renewed(tmp_path):
    baseline = tmp_path / "baselines" / "step"
    with pytest.raises(hlodiff.HloDiffError, match=r"no such baseline.*update=True"):
        hlodiff.assert_no_new_warnings(baseline, compiled(True))
    hlodiff.assert_no_new_warnings(baseline, compiled(True), update=True)
    hlodiff.assert_no_new_warnings(baseline, compiled(True))
    temp = hlodiff.diff(baseline, compiled(True)).modules[0].before.totals.temp_memory_bytes
    assert temp == compiled(True).memory_analysis().temp_size_in_bytes
    with pytest.raises(AssertionError, match=HIDDEN_LINE):
        hlodiff.assert_no_new_warnings(baseline, compiled(False))
    hlodiff.assert_no_new_warnings(baseline, compiled(False), update=True)
    hlodiff.assert_no_new_warnings(baseline, compiled(False))


def test_a_baseline_of_text_alone_still_sees_memory(tmp_path):
    (tmp_path / "step.hlo").write_text(compiled(True).as_text())
    hlodiff.assert_no_new_warnings(tmp_path / "step.hlo", compiled(True))
    with pytest.raises(AssertionError, match=rf"(?s)peak-memory-grew.*{HIDDEN_LINE}"):
        hlodiff.assert_no_new_warnings(tmp_path / "step.hlo", compiled(False))


@pytest.mark.parametrize(("target", "reason"), [(".", "holds notes.txt"), ("notes.txt", "is a file")])
def test_renewing_overwrites_nothing_but_a_baseline(tmp_path, target, reason):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(hlodiff.HloDiffError, match=reason):
        hlodiff.assert_no_new_warnings(tmp_path / target, compiled(True), update=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes.txt", "mine")]
