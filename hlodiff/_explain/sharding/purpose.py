"""What a collective is for, as far as the module shows, and what would spare it."""

from __future__ import annotations

from collections.abc import Sequence

from hlodiff._cost.wire import is_collective
from hlodiff._explain.sharding.collectives import operation_word, payload, user_operation
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._explain.sharding.parameters import argument_name
from hlodiff._explain.sharding.random_bits import RANDOM_ADVICE, is_random
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import MOVEMENT, base_opcode, heavy_work
from hlodiff._ir.sources import op_name
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_EXPLICIT_COLLECTIVES = (
    "psum",
    "all_gather",
    "all_to_all",
    "ppermute",
    "reduce_scatter",
    "pmax",
    "pmin",
    "ragged_all_to_all",
)
_ALONG_A_DIMENSION = ("sort", "top_k", "fft", "cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "rev")
_REGROUPING = ("reshape", "concatenate", "slice", "split", "pad", "dynamic_slice", "dynamic_update_slice")
_OPERATION_WORDS = {"dot_general": "matmul", "conv_general_dilated": "convolution", "transpose": "matmul"}
_RESULT_ADVICE = "Give that result a sharding with out_shardings."
_REGROUPING_ADVICE = "Cut and join arrays along a dimension that is not sharded, or inside jax.shard_map."
_MOST_KERNELS = 20  # copies and transposes that are followed from a collective to its readers


def purpose(
    ledger: Ledger, kernel: Kernel, collective: Instruction, removed: Sequence[Instruction]
) -> tuple[str, str]:
    """A sentence and a piece of advice. Either may be empty."""
    side, kind, operation = ledger.after, base_opcode(collective.form), user_operation(collective)
    shape = payload(collective)
    if operation.startswith(_EXPLICIT_COLLECTIVES):
        return f"The program calls jax.lax.{operation}.", "Send less, or less often."
    if is_random(collective):
        return "Random bits are not partitioned as their reader is.", RANDOM_ADVICE
    readers = _readers(side, kernel)
    is_result = None in readers and kernel.trips == 1
    if kind == "all-reduce":
        if sentence := _replicated_sum(ledger, collective, removed):
            return sentence, _RESULT_ADVICE if is_result else ""
        return _why_summed(operation), ""
    if operation in _ALONG_A_DIMENSION:
        reason = f"The {operation} runs along a sharded dimension, so {shape.logical} is resharded for it."
        return (
            reason,
            "Shard its operand along another dimension, or work on each shard inside jax.shard_map.",
        )
    if kind == "all-gather" and is_result and readers == [None]:
        return f"{shape.logical} is gathered for a result that is replicated.", _RESULT_ADVICE
    argument = dataflow_of(side).argument(collective.operands[0]) if collective.operands else None
    members = (i for k in readers if k for i in k.members() if not is_collective(i))
    heavy = next((i for i in members if heavy_work(i.form)), None)
    if kind == "all-gather" and (argument or heavy):
        what = f"argument {argument_name(argument)}" if argument else shape.logical
        need = f", which a {operation_word(heavy)} needs in one piece" if heavy else ""
        return f"It gathers {what}{need}.", ""
    if kind == "reduce-scatter":
        return "", ""
    producers = (
        i for operand in collective.operands[:1] for i in dataflow_of(side).upstream(operand, _only_moves)
    )
    made = next((i for i in producers if heavy_work(i.form) and not is_collective(i)), None)
    what = f"the result of a {operation_word(made)}" if made else shape.logical
    if operation in _REGROUPING:
        return f"A {operation} cuts across a sharded dimension, so {what} is resharded.", _REGROUPING_ADVICE
    return f"It reshards {what}.", ""


def _only_moves(instruction: Instruction) -> bool:
    return instruction.opcode in MOVEMENT


def _replicated_sum(ledger: Ledger, all_reduce: Instruction, removed: Sequence[Instruction]) -> str:
    """A sentence, if the build before kept this sum in shards."""
    shape, name = payload(all_reduce), op_name(all_reduce.metadata)
    of_type = [i for i in removed if payload(i).element_type == shape.element_type]
    if any(base_opcode(i.form) == "reduce-scatter" and payload(i).count == shape.count for i in of_type):
        return "A sum is replicated where a reduce-scatter left it sharded."
    sums = [
        payload(i) for i in of_type if base_opcode(i.form) == "all-reduce" and op_name(i.metadata) == name
    ]
    resized = any(edit.kind == "shape" for edit in ledger.edits.items)
    if len(sums) == 1 and 1 < sums[0].count < shape.count and not resized:
        return (
            f"A sum is replicated where it was sharded: each device adds up {shape.logical} "
            f"in place of {sums[0].logical}."
        )
    return ""


def _why_summed(operation: str) -> str:
    if operation == "gather":
        return "It completes a lookup along a sharded dimension: each device finds only its own rows."
    word = _OPERATION_WORDS.get(operation, operation)
    return f"It adds up the parts of a {word} over a sharded dimension." if word else ""


def _readers(side: PricedProgram, kernel: Kernel) -> list[Kernel | None]:
    """Those that use a result, behind copies and transposes. None stands for the program's own result."""
    dataflow, found = dataflow_of(side), list[Kernel | None]()
    queue = [kernel]
    for current in queue:
        for reader in dataflow.readers(current):
            if reader and side.only_moves(reader) and len(queue) < _MOST_KERNELS:
                queue.append(reader)
            elif reader not in found:
                found.append(reader)
    return found
