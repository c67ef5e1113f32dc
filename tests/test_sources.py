"""Lines, libraries and phases, from an instruction's metadata."""

import pytest

from hlodiff._ir.sources import Frame, Sources, phase, scope

PACKAGES = "/env/lib/python3.12/site-packages"
SOURCES = Sources(
    (
        f'FileNames\n1 "train.py"\n2 "{PACKAGES}/flax/linen/linear.py"\n3 "{PACKAGES}/jax/_src/lax/lax.py"',
        'FunctionNames\n1 "step"\n2 "Dense.__call__"',
        "FileLocations\n1 {file_name_id=1 function_name_id=1 line=7 end_line=8 column=4 end_column=9}\n"
        "2 {file_name_id=2 function_name_id=2 line=287}\n3 {file_name_id=3 function_name_id=2 line=50}",
        "StackFrames\n1 {file_location_id=1 parent_frame_id=1}\n2 {file_location_id=2 parent_frame_id=2}\n"
        "3 {file_location_id=3 parent_frame_id=3}\n4 {file_location_id=3 parent_frame_id=2}\n"
        "5 {file_location_id=3 parent_frame_id=6}",
    )
)


@pytest.mark.parametrize(
    ("place", "user", "library"),
    [
        ("stack_frame_id=1", "train.py:7", None),
        ("stack_frame_id=3", "train.py:7", "flax/linen/linear.py:287"),
        ("stack_frame_id=4", "train.py:7", None),  # jax, called by the user
        ("stack_frame_id=5", None, None),  # its own caller
        ('source_file="old.py" source_line=3', "old.py:3", None),
        (f'source_file="{PACKAGES}/optax/_src/base.py" source_line=9', None, "optax/_src/base.py:9"),
        ("", None, None),
    ],
)
def test_the_users_line_and_the_librarys(place, user, library):
    metadata = f'op_name="jit(f)/stack_frame_id=1 \\"x\\"/add" {place}'
    assert (SOURCES.user_line(metadata), SOURCES.library_line(metadata)) == (user, library)


@pytest.mark.parametrize(
    ("function", "line"), [("Dense.__call__", "train.py:7"), ("project", "linear.py:287")]
)
def test_a_library_file_without_its_folder_is_known_by_its_functions(function, line):
    tables = (
        t.replace(f"{PACKAGES}/flax/linen/", "").replace("Dense.__call__", function) for t in SOURCES.tables
    )
    assert Sources(tuple(tables)).user_line("stack_frame_id=3") == line


def test_a_frame_has_its_columns_and_function():
    assert list(SOURCES.frames("stack_frame_id=1")) == [Frame("train.py", 7, 8, 4, 9, "step")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jit(f)/jvp(mlp)/transpose", "forward"),
        ("jit(f)/transpose[permutation=(1, 0)]", "forward"),
        ("jit(f)/transpose(jvp(mlp))/mul", "backward"),
        ("jit(f)/transpose(jvp())/checkpoint/(mul:rematted_computation/add)", "backward"),
        ("jit(f)/transpose(jvp())/checkpoint/rematted_computation/tanh", "recomputation"),
    ],
)
def test_phase(name, expected):
    assert phase(f'op_name="{name}"') == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jit(f)/jvp(LM)/while/body/layers/(ln2/mul:gate/dot_general)", "LM/layers/ln2"),
        ("jit(f)/transpose(jvp(layer2))/jvp(layer2)/checkpoint/mlp/mul", "layer2/mlp"),
        ("jit(f)/train/transpose(jvp(a))/b/jvp(a)/b/checkpoint/rematted_computation/tanh", "train/a/b"),
        ("jit(f)/transpose(jvp(a))/jvp(b)/mul", "a/b"),
        ("jit(f)/jvp(a)/a/mul", "a/a"),
    ],
)
def test_scope(name, expected):
    assert scope(f'op_name="{name}"') == expected
