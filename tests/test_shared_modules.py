"""A file that both builds hold is priced once. That must not hide what differs beside it."""

import shutil

import hlodiff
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
