"""How operators are computed on each target."""

from collections.abc import Iterator
from contextlib import suppress

from tinyq.backends import portable, riscv
from tinyq.backends.arm import dsp, mve
from tinyq.backends.kernel import Kernel, OutOfRegisters
from tinyq.graph import Node
from tinyq.targets import BackEnd, Target

_GENERATORS = {BackEnd.ARM_DSP: dsp.GENERATORS, BackEnd.HELIUM: mve.GENERATORS, BackEnd.RISCV: riscv.GENERATORS}


def _offers(back_end: BackEnd, node: Node, target: Target) -> Iterator[Kernel]:
    for generate in _GENERATORS[back_end]:
        with suppress(OutOfRegisters):
            yield from generate(node, target)


def tuned_kernels(node: Node, target: Target) -> list[Kernel]:
    for back_end in target.back_ends:
        if offers := list(_offers(back_end, node, target)):
            return offers
    return []


def candidates(node: Node, target: Target) -> list[Kernel]:
    """Tuned kernels first. Every node has at least one, in plain C."""
    return [*tuned_kernels(node, target), *portable.kernels(node, target)]
