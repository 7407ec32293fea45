"""Filters whose outputs go through a table, as those before a leaky ReLU, a sigmoid or a swish do.

The kernels that can do so look each output up on its way to memory, in a copy of the table on the stack. That takes no
register and never waits for flash. Any other kernel is followed by a pass over its band.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tinyq.backends.arm.dsp.convolution import convolution_kernels
from tinyq.backends.arm.dsp.depthwise_3x3 import depthwise_3x3_kernels
from tinyq.backends.arm.dsp.elementwise import elementwise_kernels
from tinyq.backends.arm.dsp.long_convolution import long_convolution_kernels
from tinyq.backends.arm.dsp.shallow import shallow_kernels
from tinyq.backends.kernel import Call, Generator, Kernel, OutOfRegisters
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.convolution import FilterAndLookup
from tinyq.ops.elementwise import Lookup
from tinyq.targets import Target


def filter_and_lookup_kernels(plain: Sequence[Generator], node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, FilterAndLookup):
        return
    alone = replace(node, op=op.filter)
    for fusing in (shallow_kernels, depthwise_3x3_kernels, convolution_kernels, long_convolution_kernels):
        with suppress(OutOfRegisters):
            yield from (replace(each, name=f"{each.name} with lookup") for each in fusing(alone, core, op.table))
    rows = replace(node.output, shape=(node.row_count, node.output.size // node.row_count))
    lookup = Node(Lookup(op.table, rows.dtype), (rows,), (rows,), node.layer)
    *_, second = elementwise_kernels(lookup, core)
    for generate in plain:
        with suppress(OutOfRegisters):
            yield from (_in_turn(first, second, lookup.row_count // node.row_count) for first in generate(alone, core))


def _in_turn(first: Kernel, second: Kernel, scale: int) -> Kernel:
    """The second works in place, and has `scale` rows to each of the first's."""

    def emit(unit: Unit, call: Call) -> str:
        again = replace(call, rows=range(call.rows.start * scale, call.rows.stop * scale), input=call.output)
        return f"{first.emit(unit, call)}\n{second.emit(unit, again)}"

    def cycles(rows: int) -> int:
        return first.cycles(rows) + second.cycles(rows * scale)

    return replace(first, emit=emit, cycles=cycles, flash_bytes=first.flash_bytes + second.flash_bytes)
