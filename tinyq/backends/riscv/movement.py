"""The loop under copies, concatenations, pads and transposes."""

from collections.abc import Iterator
from functools import cache, partial

from tinyq.backends.copies import PARAMETERS, Trip, copy_kernels
from tinyq.backends.kernel import Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import SIGNED_LOADS, STORES
from tinyq.backends.riscv.listing import Listing
from tinyq.graph import Node
from tinyq.targets import Target


@cache
def _loop(core: Target, trip: Trip) -> Listing:
    code = Assembler(core, PARAMETERS)
    target, source = (Pointer(code, register) for register in code.arguments[:2])
    with code.countdown(code.arguments[2], "trips", target, source):
        reads = dict.fromkeys((piece.source, piece.size) for piece in trip.pieces)
        values = {(offset, size): code.load(SIGNED_LOADS[size], source[offset]) for offset, size in reads}
        source.advance(trip.source_step)
        source.settle()
        code.fence()
        for piece in trip.pieces:
            code.store(STORES[piece.size], values[piece.source, piece.size], target[piece.target])
        target.advance(trip.target_step)
    return code.finish("copy", trip.summary)


def movement_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    return copy_kernels(node, partial(_loop, target), needs_alignment=True)
