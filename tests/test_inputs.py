"""Inputs as people bring them, damaged ones, and the limits."""

import bz2
import gzip
import html
import io
import lzma
import shutil
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile

import pytest

import hlodiff
from tests.hlo import text
from tests.paths import EXAMPLE

FILE = next((EXAMPLE / "after").glob("*after_optimizations.txt"))
UNOPTIMIZED = next((EXAMPLE / "after").glob("*before_optimizations.txt"))
TEXT = FILE.read_text()
SMALL = text("x = f32[4] parameter(0)\ny = f32[4] negate(x)")
GLOG = "2026-01-02 03:04:05.678: I external/xla/xla/service/dump.cc:12] "

FORMS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-le"),
    "tabs": TEXT.replace("\n  ", "\n\t").encode(),
    "no indentation": TEXT.replace("\n  ", "\n").encode(),
    "trailing blanks": TEXT.replace("\n", "  \n").encode(),
    "markdown": f"Here is my dump:\n\n```hlo\n{TEXT}```\n\nThanks!\n".encode(),
    "quoted": "".join(f"> {line}\n" for line in TEXT.splitlines()).encode(),
    "log around": f"WARNING: no GPU {{found\n{TEXT}step 1: loss = 0.3\n{{'a': 1}}\ndone".encode(),
    "log prefix": "".join(f"{GLOG}{line}\n" for line in TEXT.splitlines()).encode(),
    "ranks": "".join(f"[1,0]<stdout>:{line}\n" for line in TEXT.splitlines()).encode(),
    "container": "".join(f"trainer-1  | {line}\n" for line in TEXT.splitlines()).encode(),
    "line numbers": "".join(f"{n:6}\t{line}\n" for n, line in enumerate(TEXT.splitlines(), 1)).encode(),
    "on the line of its fence": f"```{TEXT}```\n".encode(),
    "python string": f'hlo = """{TEXT}"""\n'.encode(),
    "c++ string": f'const char* hlo = R"({TEXT})";\n'.encode(),
    "html": html.escape(TEXT).encode(),
    "curly quotes": TEXT.replace('"', "\u201d").encode(),
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode(), 1),
    "utf-16 big-endian without a mark": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-16 with other scripts": f"\u7ed3\u679c\u5982\u4e0b\uff1a\n{TEXT}".encode("utf-16"),
    "windows-1252": TEXT.replace('"', "\u201d").encode("cp1252"),
    "windows-1252 from a web page": TEXT.replace("\n  ", "\n\xa0\xa0").encode("cp1252"),
    "windows-1252 with an accent": TEXT.replace(".py", "\xe9.py").encode("cp1252"),
    "log truncated while open": bytes(64) + TEXT.encode(),
    "xz": lzma.compress(TEXT.encode()),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_original(form, tmp_path, cli):
    assert cli(FILE, write(tmp_path / "pasted.dat", FORMS[form])).status == 0


def test_skipped_text_is_mentioned(tmp_path, cli):
    notes = cli(FILE, write(tmp_path / "a.log", FORMS["log around"])).err
    assert "before line 2" in notes
    assert "skipped 3 lines" in notes


@pytest.mark.parametrize("kind", ["zip", "gztar", "xztar", "tar"])
def test_archives_read_as_their_folder(kind, tmp_path):
    archive = shutil.make_archive(tmp_path / "dump", kind, EXAMPLE, "after")
    assert (
        hlodiff.diff(EXAMPLE / "before", archive).to_dict()["modules"]
        == (hlodiff.diff(EXAMPLE / "before", EXAMPLE / "after").to_dict()["modules"])
    )


def test_an_archive_writes_nothing_and_follows_no_link(tmp_path):
    archive = tmp_path / "inner" / "odd.tar"
    archive.parent.mkdir()
    with tarfile.open(archive, "w") as tar:
        member = tarfile.TarInfo("../escaped.hlo")
        member.size = len(SMALL)
        tar.addfile(member, io.BytesIO(SMALL.encode()))
        link = tarfile.TarInfo("../link.hlo")
        link.type, link.linkname = tarfile.SYMTYPE, str(FILE)
        tar.addfile(link)
    assert [m.name for m in hlodiff.load(archive).values()] == ["m"]
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["inner", "odd.tar"]


def tar_of(**members):
    """Each member is a text, or the type and target of a link."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(f"{name}.hlo")
            if isinstance(content, str):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content.encode()))
            else:
                member.type, member.linkname = content
                tar.addfile(member)
    return stream.getvalue()


SECOND_HEADER = 2 * tarfile.BLOCKSIZE
TWO_MEMBERS = tar_of(a=SMALL, b=TEXT)
STORED = gzip.compress(TWO_MEMBERS, 0)


@pytest.mark.parametrize(
    "damaged",
    [
        TWO_MEMBERS[:SECOND_HEADER],
        TWO_MEMBERS[: SECOND_HEADER + 100],
        TWO_MEMBERS[: SECOND_HEADER + 9000],
        TWO_MEMBERS.replace(b"b.hlo", b"c.hlo"),
        tar_of(a=SMALL) + tar_of(b=TEXT),
        STORED.replace(b"negate", b"cosine"),
        STORED[: SECOND_HEADER + 100],
    ],
    ids=["between members", "in a header", "in a member", "garbled", "joined", "wrong checksum", "cut gzip"],
)
def test_a_damaged_tar_is_never_taken_for_a_shorter_one(damaged, tmp_path, cli):
    status, out, err = cli(write(tmp_path / "a.hlo", SMALL), write(tmp_path / "b.tar", damaged))
    assert (status, out) == (2, "")
    assert "b.tar: " in err


def test_links_in_an_archive_are_followed_inside_it_and_reported_otherwise(tmp_path):
    links = {
        "b": (tarfile.LNKTYPE, "a.hlo"),
        "c": (tarfile.SYMTYPE, "b.hlo"),
        "d": (tarfile.SYMTYPE, str(FILE)),
    }
    build = hlodiff.load(write(tmp_path / "a.tar", tar_of(a=SMALL, **links)))
    assert [entry.module.name for entry in build.entries] == ["m"] * 3
    assert "d.hlo: is a link to a file outside the archive" in build.errors[0]


def test_a_zip_from_windows_keeps_its_folders_even_under_a_hidden_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for model in ("one", "two"):
            archive.writestr(f".dumps\\{model}\\a.hlo", SMALL)
    again = write(tmp_path / "a.zip.gz", gzip.compress((tmp_path / "a.zip").read_bytes()))
    assert [m.model for m in hlodiff.diff(tmp_path / "a.zip", again).modules] == ["one", "two"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_standard_input_and_process_substitution():
    script = 'cat "$1" | "$0" -m hlodiff - <(gzip -c "$1")'
    done = subprocess.run(["bash", "-c", script, sys.executable, FILE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_several_modules_in_one_file(tmp_path, cli):
    both = write(tmp_path / "both.txt", f"{SMALL}\nnext one:\n{TEXT}")
    assert [m.name for m in hlodiff.load(both).values()] == ["m", "jit_lbm_step"]
    assert cli(f"{both}@jit_lbm_step", FILE).status == 0
    assert "Choose with --module" in cli("show", both).err
    with pytest.raises(hlodiff.HloDiffError, match="second module"):
        hlodiff.parse(both.read_text())


def test_a_dump_folder_gives_its_final_modules_only(tmp_path):
    other = SMALL.replace("negate", "sine")
    for name, content in {
        "1700000000000000.module_0007.jit__lambda_.7.sm_9.0a_gpu_after_optimizations.txt": SMALL,
        "module_0007.jit_f.0003.fusion.after_cse.before_dce.txt": "not read",
        "module_0007.jit_f.cpu_after_optimizations-live-range.txt": "not read",
        "module_0009.jit_f.cl_12.after_optimizations.txt.gz": gzip.compress(other.encode()),
        "module_0009.jit_f.cl_12.after_optimizations_before_buffer_assignment.txt": "not read",
        "module_0009.jit_f.ir-with-opt.ll": "not read",
    }.items():
        write(tmp_path / name, content)
    build = hlodiff.load(tmp_path)
    assert set(build) == {hlodiff.parse(SMALL).hash, hlodiff.parse(other).hash}
    assert build.errors == ()


def test_side_files_without_the_timestamp_or_the_name_still_belong_to_their_module(tmp_path):
    for side, option in (("a", "true"), ("b", "false")):
        write(tmp_path / side / "1700000000000000.module_0003.f.before_optimizations.txt", SMALL)
        write(tmp_path / side / "1700000000000000.module_0003.cpu_after_optimizations.txt", SMALL)
        write(tmp_path / side / "module_0003.f.debug_options", f'xla_x: {option}\nxla_dump_to: "{side}"\n')
    (module,) = hlodiff.diff(tmp_path / "a", tmp_path / "b").modules
    assert (module.origin, module.changed_options) == ("flags", ("xla_x: true -> false",))


def test_unoptimized_modules_stand_in_with_a_note_and_stages_are_not_mixed_silently(tmp_path, cli):
    shutil.copy(UNOPTIMIZED, tmp_path)
    mixed = cli(EXAMPLE / "after", tmp_path)
    assert "reading the unoptimized HLO" in mixed.err
    assert "is optimized but" in mixed.err
    assert "Only one side of jit_lbm_step is optimized" in mixed.out
    assert cli(EXAMPLE / "after", tmp_path, "--fail-on", "warning", "--select", "alias-lost").status == 2
    assert cli(EXAMPLE / "before", tmp_path, "--stage", "unoptimized").status == 0
    assert cli(EXAMPLE / "before", tmp_path, "--stage", "optimized").status == 2


def test_a_dump_cut_anywhere_is_partial_and_never_same():
    whole, start = hlodiff.parse(TEXT), TEXT.index("}\n", TEXT.index("\n  "))
    ends = [*range(start + 400, len(TEXT) - 30, 997), TEXT.index("ENTRY"), TEXT.rindex("\n}") + 1]
    for end in ends:
        cut = hlodiff.parse(TEXT[:end])
        assert cut.partial, end
        assert not hlodiff.diff(cut, cut).identical
        assert not [f for f in hlodiff.diff(whole, cut).findings if f.state != "existing"], end


def test_partial_shows_in_every_output_and_fails_the_gate(tmp_path, cli):
    cut = write(tmp_path / "cut.hlo", TEXT[:-900])
    assert cli(cut, cut).status == 1
    assert cli(cut, cut, "--json").json["modules"][0]["partial"]
    assert cli(FILE, cut, "--fail-on", "warning").status == 2
    for arguments in ([cut, cut], [cut, cut, "--markdown"]):
        assert "incomplete" in cli(*arguments).out
    for command in ("ls", "show", "check"):
        assert "partial" in cli(command, cut).out
    assert hlodiff.parse(cli("show", cut).out).partial
    assert cli("check", write(tmp_path / "early.hlo", TEXT[:9000])).status == 2


@pytest.mark.parametrize(
    "damaged",
    [
        text("x = f32[4] parameter(0)\n...\ny = f32[4] negate(gone)"),
        text("x = f32[4] parameter(0)\ny = f32[4] fusion(x), kind=kLoop, calls=%gone"),
        text("x = f32[4] parameter(3)"),
        gzip.compress(TEXT.encode())[:3000],
        "Output truncated to the last lines.\n" + TEXT[TEXT.index("  ROOT") :],
    ],
    ids=["marked gap", "dangling callee", "missing parameters", "cut gzip", "only the end"],
)
def test_trimmed_dumps_are_partial(damaged, tmp_path):
    (read,) = hlodiff.load(write(tmp_path / "a", damaged)).values()
    assert read.partial


def test_one_unreadable_module_leaves_the_others_compared(tmp_path, cli):
    for side in ("a", "b"):
        write(tmp_path / side / "module_0001.good.cpu_after_optimizations.txt", SMALL)
        bad = TEXT if side == "a" else TEXT.replace(" = f32[] parameter", " ?? f32[] parameter", 1)
        write(tmp_path / side / "module_0002.bad.cpu_after_optimizations.txt", bad)
    result = cli(tmp_path / "a", tmp_path / "b", "--json")
    assert result.status == 2
    assert not result.json["identical"]
    assert [m["status"] for m in result.json["modules"]] == ["same"]
    assert "module_0002.bad.cpu_after_optimizations.txt:4:" in result.err


REFUSALS = {
    "": ":1: the input is empty",
    "module @jit_f {\n func.func @main() { stablehlo.add }\n}": "looks like StableHLO",
    "{ lambda ; a:f32[4]. let b:f32[4] = neg a in (b,) }": "looks like a jaxpr",
    "IR {\n  %0 = f32[4]{0} xla::device_data()\n}": "XLA_SAVE_TENSORS_FMT=hlo",
    "\x7fELF\x00\x00\x01": "binary data",
    'hlo_module {\n name: "m"\n}': "text protobuf",
    b"\x28\xb5\x2f\xfd\x00": "packed with zstd",
    b"ML\xefR\x00": "looks like StableHLO",
    repr(SMALL): "inside a quoted string",
    SMALL.encode() + TEXT.encode("utf-16"): ":7:1: the encoding changes to UTF-16",
    "Dear diary": "not HLO text",
    text("a = f32[] negate(b)\nb = f32[] negate(a)"): ":4:1: instructions form a cycle: a, b",
    text("a = f32[] negate(b)"): ":4:1: operand b is undefined",
    text("a = f32[] parameter(0)\na = f32[] negate(a)"): ":5:1: a is already defined in line 4",
    text("a = f32[] parameter(0)\nb = f32[] negate(a#1)"): ":5:1: a has no element 1",
    text("a = f32[] parameter(0)\nb = f32[] negate(a,)\nc = f32[] negate(b)"): ":5:22: expected a shape",
    text("a = f32[] call(), to_apply=main"): "computations form a cycle",
    text("a = " + "(" * 300 + "f32[]" + ")" * 300 + " parameter(0)"): "raise HLODIFF_MAX_DEPTH",
}  # fmt: skip


@pytest.mark.parametrize("content", REFUSALS, ids=range(len(REFUSALS)))
def test_each_refusal_names_file_line_and_cause(content, tmp_path, cli):
    bad = write(tmp_path / "bad.hlo", content)
    status, out, err = cli(FILE, bad)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert f"{bad}:" in err
    assert REFUSALS[content] in err


def test_missing_and_empty_folders(tmp_path, cli):
    assert "No such file" in cli(FILE, tmp_path / "absent").err
    assert "the folder is empty. Run with XLA_FLAGS" in cli(FILE, tmp_path).err


def test_limits_are_adjustable(tmp_path, monkeypatch):
    monkeypatch.setenv("HLODIFF_MAX_DEPTH", "400")
    assert (
        hlodiff.parse(text("a = " + "(" * 250 + "s32[]" + ")" * 250 + " parameter(0)")).entry.root.shape.bytes
        == 4
    )
    monkeypatch.setenv("HLODIFF_MAX_BYTES", "20000")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.hlo", TEXT)
    for packed in (tmp_path / "a.zip", write(tmp_path / "a.gz", FORMS["gzip"])):
        with pytest.raises(hlodiff.HloDiffError, match="raise HLODIFF_MAX_BYTES"):
            hlodiff.load(packed)


def test_a_file_past_the_limit_is_refused_before_it_fills_the_memory(tmp_path, monkeypatch):
    bomb = write(tmp_path / "a.gz", gzip.compress(b" " * (1 << 20)) * 100)
    monkeypatch.setattr("hlodiff._inputs.files._UNCHECKED_BYTES", 1 << 20)
    monkeypatch.setenv("HLODIFF_MAX_BYTES", str(90 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(hlodiff.HloDiffError, match="raise HLODIFF_MAX_BYTES"):
            hlodiff.load(bomb)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
    monkeypatch.delenv("HLODIFF_MAX_BYTES")
    monkeypatch.setattr("hlodiff._inputs.files._ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(hlodiff.HloDiffError, match="raise HLODIFF_MAX_RATIO"):
        hlodiff.load(bomb)


def test_a_chain_longer_than_the_recursion_limit_even_when_written_backwards():
    lines = ["v0 = f32[] parameter(0)", *(f"v{n + 1} = f32[] sine(v{n})" for n in range(5000))]
    forwards = hlodiff.parse(text("\n".join(lines)))
    assert hlodiff.parse(text("ROOT " + "\n".join(reversed(lines)))).hash == forwards.hash
    lines[2500] = lines[2500].replace("sine", "tanh")
    groups = hlodiff.diff(forwards, hlodiff.parse(text("\n".join(lines)))).modules[0].groups
    assert [g.after for g in groups if g.status != "same"] == [("v2500",)]


def test_a_protobuf_without_jaxlib_names_the_extra(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("hlodiff._inputs.jaxlib_adapter._JAXLIB_MODULES", ("no_such_package",))
    assert "jax extra" in cli("ls", write(tmp_path / "a.hlo.pb", b"\n\x85\x01\n\x01m")).err


def test_choosing_a_module_does_not_hide_an_unreadable_one_of_its_name(tmp_path, cli):
    write(tmp_path / "a.txt", SMALL)
    write(tmp_path / "b.txt", SMALL + SMALL.replace("negate(", "negate(nothing, "))
    assert cli(tmp_path / "a.txt", tmp_path / "b.txt", "--module", hlodiff.parse(SMALL).name).status == 2


def test_plain_files_of_two_stages_do_not_pass_the_gate(tmp_path, cli):
    shutil.copy(UNOPTIMIZED, tmp_path / "lowered.hlo")
    write(tmp_path / "compiled.hlo", TEXT)
    gate = "--fail-on", "warning", "--select", "alias-lost,"
    result = cli(tmp_path / "lowered.hlo", tmp_path / "compiled.hlo", *gate)
    assert (result.status, "only one side is optimized" in result.err) == (2, True)


INSTRUCTION = "%b = f32[8]{0} all-gather(f32[4]{0} %a), dimensions={0}"


@pytest.mark.parametrize(
    "paste",
    [
        f"The gather that worries me:\n```\n  {INSTRUCTION}\n```\n",
        f"With batch = 4 I get\n{INSTRUCTION}\n",
        f"See:\n\n```hlo\n{INSTRUCTION}\n```\nIs that (all of it) expected?\n",
    ],
)
def test_a_quoted_instruction_reads_as_without_the_prose(paste, tmp_path):
    build = hlodiff.load(write(tmp_path / "paste.md", paste))
    assert list(build) == [hlodiff.parse(INSTRUCTION).hash]
    assert "skipped" in build.notes[0]


def test_millions_of_blank_lines_take_no_memory_and_keep_the_line_numbers(tmp_path, cli):
    blank = "\n" * 8_000_000
    padded = write(
        tmp_path / "a.gz", gzip.compress((blank + SMALL.replace("{\n", "{\n" + blank) + blank).encode())
    )
    expected = [hlodiff.parse(SMALL).hash]
    tracemalloc.start()
    try:
        assert list(hlodiff.load(padded)) == expected
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()
    broken = blank + SMALL.replace("{\n", "{\n" + blank).replace("negate(x)", "negate(gone)")
    assert (
        "b.gz:16000005:1: operand gone"
        in cli("ls", write(tmp_path / "b.gz", gzip.compress(broken.encode()))).err
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_short_and_unusual_texts_are_decoded_exactly(encoding):
    from hlodiff._inputs.files import File

    for sample in (
        "HloModule m\n",
        "a,\xb5\n1,2\n",
        '{"events":[{"name":"\xe9\u2013x","ts":1}]}',
        TEXT + "\xf6 " * 30_000,
    ):
        assert File("a", sample.encode(encoding)).text() == sample


def test_bytes_of_a_legacy_encoding_become_escapes():
    from hlodiff._inputs.files import File

    assert File("a", "caf\xe9.py".encode("cp1252")).text() == r"caf\xe9.py"
