"""A file that both builds hold is priced once. That must not hide what differs beside it."""

import pickle
import shutil

import hlodiff
from tests.hlo import text
from tests.paths import EXAMPLE


def two_copies(tmp_path):
    return [shutil.copytree(EXAMPLE / "before", tmp_path / side) for side in ("before", "after")]


def test_sharing_changes_no_result(tmp_path):
    before, after = two_copies(tmp_path)
    shared = hlodiff.diff(before, after).to_dict()
    for file in after.glob("*after_optimizations.txt"):
        file.write_text(file.read_text() + "\n")
    assert hlodiff.diff(before, after).to_dict() == shared


def test_each_side_keeps_its_own_buffer_assignment(tmp_path):
    before, after = two_copies(tmp_path)
    (file,) = after.glob("*buffer-assignment.txt")
    file.write_text(file.read_text().replace("allocation 0: size ", "allocation 0: size 9", 1))
    (module,) = hlodiff.diff(before, after).modules
    assert module.status == "same"
    assert module.after.totals.peak_memory_bytes > module.before.totals.peak_memory_bytes


def test_a_module_compares_alike_in_a_batch_and_alone(tmp_path, monkeypatch):
    for side in ("before", "after"):
        (tmp_path / side).mkdir()
        for n in range(1, 13):
            opcode = "sine" if side == "after" and n % 3 == 0 else "negate"
            body = text(f"x = f32[{n}] parameter(0)\ny = f32[{n}] {opcode}(x)")
            (tmp_path / side / f"module_{n:04}.m.cpu_after_optimizations.txt").write_text(body)
    together = hlodiff.diff(tmp_path / "before", tmp_path / "after").to_dict()
    assert [module["status"] for module in together["modules"]] == ["changed"] * 4 + ["same"] * 8
    monkeypatch.setattr("hlodiff._compare.modules._BATCH_INSTRUCTIONS", 1)
    assert hlodiff.diff(tmp_path / "before", tmp_path / "after").to_dict() == together


def test_details_of_memory_are_sent_as_plain_tuples(tmp_path):
    (module,) = hlodiff.diff(*two_copies(tmp_path)).modules
    for details in (module.memory_rows, module.after.memory.lines):
        sent = pickle.loads(pickle.dumps(details))
        assert type(sent) is tuple
        assert sent == details
        assert len(sent) > 0
    assert sum(row.after_bytes for row in module.memory_rows) == module.after.memory.peak
