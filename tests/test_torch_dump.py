import lzma
import pickle
import re

import pytest

from hlodiff._errors import HloDiffError
from hlodiff._inputs import files
from hlodiff._inputs.files import File
from hlodiff._inputs.torch_dump import index_dump, torch_build
from tests.paths import FIXTURES

TORCH = FIXTURES / "torch_xla"


def dump_text(case):
    return lzma.decompress(next((TORCH / case).glob("dump.*")).read_bytes()).decode()


def in_memory(text):
    return File("dump", text.encode())


def test_a_build_has_one_entry_for_each_distinct_graph():
    entries = torch_build(in_memory(dump_text("last_batch"))).entries
    assert [(e.torch_hash[:6], e.line, e.count, e.frame, e.instructions) for e in entries] == [
        ("dc1bbf", 1, 8, "src/last_batch.py:24", 165),
        ("277ef1", 832, 2, "src/last_batch.py:24", 166),
    ]
    assert [pickle.loads(pickle.dumps(e.read))().size for e in entries] == [165, 166]


def test_a_hash_prefix_finds_a_graph_without_parsing_the_others():
    build = torch_build(File(str(TORCH / "sampler" / "dump.hlo.0.xz")))
    assert build.one("7bc561").module.size == 3600
    assert sum("module" in vars(entry) for entry in build.entries) == 1


@pytest.mark.parametrize("chunk", [7, 100, 1031, 1 << 20])
def test_short_records_are_found_wherever_a_chunk_ends(chunk, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", chunk)
    records = index_dump(in_memory(dump_text("same_hlo"))).records
    assert [r.line for r in records] == [1, 33, 65, 96, 118]
    assert [r.frame for r in records] == [f"src/same_hlo.py:{line}" for line in (20, 25, 29, 33, 38)]


def test_a_dump_from_windows_reads_the_same():
    text = dump_text("spmd")
    records = index_dump(File("dump", text.replace("\n", "\r\n").encode("utf-16"))).records
    plain = index_dump(in_memory(text)).records
    assert [(r.line, r.key) for r in records] == [(r.line, r.key) for r in plain]
    assert records[0].name == "forward_step"


@pytest.mark.parametrize("case", ["last_batch", "scalar_alias", "big_const", "text", "stablehlo"])
def test_old_dumps_without_hashes_have_the_same_compiles(case):
    text = dump_text(case)
    old = re.sub(r"Graph Hash: \w+\n", "", text).replace("Root Hashes:", "Hashes:")
    records = index_dump(in_memory(old)).records
    assert [r.new for r in records] == [r.new for r in index_dump(in_memory(text)).records]
    assert {r.graph_hash for r in records} == {None}


def test_a_record_that_is_cut_off_is_partial_even_before_a_rerun():
    text = dump_text("scalar_alias")
    cut = text[: text.rindex("%logistic.10 =") + 20]
    for content, count in ((cut, 6), (cut + text, 12)):
        assert len(index_dump(in_memory(content)).records) == count
        build = torch_build(in_memory(content))
        assert [e.module.partial for e in build.entries] == [False, False, True]
        assert "cut off" in build.notes[0]


def test_a_syntax_error_gives_the_line_in_the_dump():
    lines = dump_text("scalar_alias").split("\n")
    lines[14] = lines[14].replace("tanh(", "tanh((", 1)
    assert torch_build(in_memory("\n".join(lines))).errors[0].startswith("dump:15:")


def test_lazy_ir_is_indexed_and_says_how_to_get_hlo():
    build = torch_build(in_memory(dump_text("text")))
    assert [e.count for e in build.entries] == [8, 2]
    assert "lazy IR" in build.notes[0]
    with pytest.raises(HloDiffError, match="XLA_SAVE_TENSORS_FMT=hlo"):
        build.entries[0].read()


def test_a_diff_says_when_only_the_torch_hash_differs(cli):
    dump = next((TORCH / "same_hlo").glob("dump.*"))
    assert "graph hash differs" in cli(f"{dump}@b7c8", f"{dump}@2df1").err
    assert cli(f"{dump}@b7c8", f"{dump}@b7c8").err == ""
