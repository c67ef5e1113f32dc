"""Reading LLVM IR, PTX and thunk sequences."""

import operator
import random

import pytest

import hlodiff
from hlodiff._cost.code.counter import InstructionCounter
from hlodiff._cost.code.emitted import code_of
from hlodiff._cost.code.integers import first_trip_where
from hlodiff._cost.code.llvm import LlvmFile
from hlodiff._cost.code.thunks import thunks_of
from tests.paths import FIXTURES


def costliest(name):
    return max(hlodiff.load(FIXTURES / "code" / f"{name}.tar.xz").entries, key=lambda e: e.module.size)


def code(name, kernel):
    entry = costliest(name)
    return code_of(entry).of(next(k for k in entry.program.kernels if k.name == kernel))


def count(body, others=""):
    text = f"define void @f(ptr %p, i64 %n) {{\nentry:\n{body}\n}}\n{others}"
    return InstructionCounter(LlvmFile("", text).functions, lambda *_: None).count("f")


def loop(start, step, test, body="  store i8 0, ptr %p", leaves_if=True):
    targets = "label %done, label %loop" if leaves_if else "label %loop, label %done"
    return f"""  br label %loop
loop:
  %i = phi i64 [ {start}, %entry ], [ %next, %latch ]
{body}
  br label %latch
latch:
  %next = add nsw i64 %i, {step}
  %test = icmp {test}
  br i1 %test, {targets}
done:
  ret void"""


@pytest.mark.parametrize(
    ("start", "step", "test", "leaves_if", "trips"),
    [
        (0, 1, "eq i64 %next, 100", True, 100),
        (0, 32, "eq i64 %next, 1024", True, 32),
        (0, 32, "ugt i64 %i, 735", True, 24),
        (4, 3, "samesign ult i64 %next, 20", False, 6),
        (9, -1, "sgt i64 %next, 0", False, 9),
        (0, 1, "sgt i64 50, %next", False, 50),
    ],
)
def test_a_loop_runs_as_often_as_its_bounds_say(start, step, test, leaves_if, trips):
    found = count(loop(start, step, test, leaves_if=leaves_if))
    assert (found.stored_bytes, found.uncounted_loops) == (trips, 0)


def test_the_first_step_agrees_with_trying_each():
    generator = random.Random(0)
    predicates = {"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sle": operator.le}
    predicates |= {"sgt": operator.gt, "sge": operator.ge}
    for _ in range(3000):
        name, wanted = generator.choice(sorted(predicates)), generator.random() < 0.5
        start, bound = generator.randint(-30, 30), generator.randint(-30, 30)
        stride = generator.choice([-7, -2, -1, 1, 2, 7])
        tried = next((n for n in range(99) if predicates[name](start + n * stride, bound) == wanted), None)
        assert first_trip_where(name, wanted, start, stride, bound) == tried


def test_a_loop_whose_bound_is_data_is_not_counted():
    assert count(loop(0, 1, "eq i64 %next, %n")).uncounted_loops == 1


@pytest.mark.parametrize(
    ("condition", "stores"), [("eq i64 %i, 0", 0), ("ult i64 %i, 800", 800), ("eq i64 %i, %n", 500)]
)
def test_a_branch_is_sampled_if_the_index_decides_it_and_else_shared(condition, stores):
    body = f"  %c = icmp {condition}\n  br i1 %c, label %then, label %latch\nthen:\n  store i8 0, ptr %p"
    assert count(loop(0, 1, "eq i64 %next, 1000", body)).stored_bytes == pytest.approx(stores)


def test_an_index_from_memory_is_met_rarely_and_ends_no_loop():
    body = "  %c = icmp eq i64 %i, %at\n  br i1 %c, label %then, label %latch\nthen:\n  store i8 0, ptr %p"
    load = "  %at = load i64, ptr %p\n"
    assert count(load + loop(0, 1, "eq i64 %next, 1000", body)).stored_bytes <= 1
    assert count(load + loop(-5, 1, "eq i64 %next, %at")).uncounted_loops == 1


def test_calls_are_expanded_however_deep():
    depth = 2000
    callees = "".join(
        f"define internal void @g{n}() {{\n"
        + f"  call void @g{n + 1}()\n" * (2 if n < 10 else 1)
        + "  ret void\n}\n"
        for n in range(depth)
    )
    last = f"define internal void @g{depth}() {{\n  store i8 0, ptr null\n  ret void\n}}\n"
    assert count("  call void @g0()\n  ret void", callees + last).stored_bytes == 2**10


def test_the_math_library_takes_a_vector_one_element_at_a_time():
    sine, root = (count(f"  %y = call <8 x float> @llvm.{f}.v8f32(<8 x float> %x)") for f in ("sin", "sqrt"))
    assert (sine.math_calls, root.math_calls) == (8, 0)
    assert sine.instructions > 10 * root.instructions


@pytest.mark.parametrize(
    ("name", "lanes", "emitter"),
    [
        ("polynomial_cpu-0.4.30", 8, "the legacy emitter"),
        ("polynomial_cpu-0.4.38", 8, "the legacy emitter"),
        ("polynomial_cpu-0.8.2", 8, "the MLIR loop fusion emitter"),
        ("polynomial_cpu-0.8.2_narrow", 1, "the MLIR loop fusion emitter"),
    ],
)
def test_a_kernel_that_threads_share_is_counted_whole_in_every_release(name, lanes, emitter):
    entry = costliest(name)
    (kernel,) = (k for k in entry.program.kernels if k.role == "work")
    found = code_of(entry).of(kernel)
    assert found.count.stored_bytes == pytest.approx(256 * 256 * 4)
    # A load, a store, and 24 times a multiplication and an addition.
    assert found.count.data_elements == pytest.approx(50 * 256 * 256, rel=0.05)
    assert (round(found.count.lanes), found.emitter) == (lanes, emitter)


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        ("collatz_cpu-0.4.30", "native"),
        ("collatz_cpu-0.4.38", "thunks"),
        ("collatz_cpu-0.8.2", "thunks"),
        ("ranks_gpu-0.10.2", "unknown"),
    ],
)
def test_the_runtime(name, runtime):
    assert code_of(costliest(name)).runtime == runtime


@pytest.mark.parametrize(("release", "stages"), [("0.6.2", 6), ("0.10.2", 3), ("0.12.1", 3)])
def test_each_launch_is_tied_to_its_instruction(release, stages):
    entry = costliest(f"ranks_gpu-{release}")
    launches = [thunk for thunk in thunks_of(entry) if thunk.symbol]
    assert all(thunk.kernel and thunk.blocks and thunk.threads for thunk in launches)
    assert sum(thunk.kernel.root.opcode == "sort" for thunk in launches) == stages
    in_loop = [thunk for thunk in launches if thunk.parent and thunk.parent.kind == "kWhile"]
    assert in_loop
    assert all(thunk.kernel.parent.instruction.opcode == "while" for thunk in in_loop)


@pytest.mark.parametrize("release", ["0.6.2", "0.10.2", "0.12.1"])
def test_a_gpu_kernel_is_counted_over_all_its_threads(release):
    entry = costliest(f"ranks_gpu-{release}")
    emitted = code_of(entry)
    tanh, sort = (next(k for k in entry.program.kernels if k.root.opcode == o) for o in ("tanh", "sort"))
    found = emitted.of(tanh)
    assert (found.blocks, found.threads, found.local_bytes) == (32, 128, 0)
    assert found.count.stored_bytes == pytest.approx(4096 * 4)
    assert emitted.of(sort).shared_bytes >= 16384
    assert [listing.language for listing in emitted.listings(tanh)] == ["LLVM IR", "PTX"]


def test_a_listing_has_the_functions_that_the_kernel_calls_and_no_metadata():
    entry = costliest("rotations_cpu-0.8.2")
    (listing,) = code_of(entry).listings(entry.program.kernels[0])
    assert (
        listing.text.count("define ") == code("rotations_cpu-0.8.2", "add_concatenate_fusion").functions > 9
    )
    assert "!noalias" not in listing.text


def test_damaged_code_is_counted_without_an_error():
    generator = random.Random(0)
    files = (*costliest("whole_cpu-0.4.38_narrow").side_files, *costliest("history_cpu-0.7.1").side_files)
    texts = [file.text().split("\n") for file in files if file.name.endswith(".ll")]
    counted = 0
    for _ in range(300):
        lines = list(generator.choice(texts))
        for _ in range(6):
            here, there = generator.randrange(len(lines)), generator.randrange(len(lines))
            lines[here] = generator.choice(["", lines[there], lines[here][: generator.randrange(40)]])
        functions = LlvmFile("", "\n".join(lines)).functions
        for name in functions:
            assert 0 <= InstructionCounter(functions, lambda *_: 3).count(name).instructions < float("inf")
            counted += 1
    assert counted > 200
