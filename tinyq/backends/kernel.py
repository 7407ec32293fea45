"""What a back end offers the planner, and what it is told when its offer is taken."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.targets import Target


@dataclass(frozen=True)
class Call:
    """One use of a kernel: the whole node, or one band of its rows.

    `input(i)` and `output(i)` give C pointers of the operand's element type, to the first of its rows that the band
    touches. Asking for a constant input is what puts it in flash, so a kernel that packs its own weights does not ask.
    An operand of several rows is aligned to gcd(bytes in a row, 4); other activations, state and `scratch` (a
    uint8_t pointer) to 4. Constants are aligned only to their type.
    """

    rows: range
    input: Callable[[int], str]
    output: Callable[[int], str]
    scratch: str
    is_set_up: bool = False  # scratch is as the kernel's call for the band before left it; see Kernel.setup_cycles


def _no_scratch(rows: int) -> int:
    return 0


@dataclass(frozen=True)
class Kernel:
    """One way to compute a node, on any band of its rows.

    `emit` adds what it needs to the unit and returns C statements. It is called for every band, so it should define the
    same functions and constants each time and pass what differs (height, vertical padding) as arguments. It must write
    only the band's output rows and its scratch, and read nothing beyond the aligned words that hold its input rows.
    Scratch holds noise on entry, unless `is_set_up`. Offers are made for every node, so work belongs in `emit`.
    """

    name: str
    emit: Callable[[Unit, Call], str]
    cycles: Callable[[int], int]  # estimated, for one call on that many rows; used to choose, and to cut steps
    flash_bytes: int  # estimated: code and constants
    scratch_bytes: Callable[[int], int] = _no_scratch
    # Whether, in one call on the whole node, output 0 may start at the same address as input 0, or as any input of its
    # own type and shape.
    in_place: bool = False
    shared_bytes: int = 0  # more flash, of code that is there once for all the layers with a kernel of this name
    setup_cycles: int = 0  # of each call's, those that fill scratch alike for all bands, and that `is_set_up` saves

    def slowed(self, factor: float) -> "Kernel":
        """The same offer, priced for another core than it was estimated for."""
        return replace(self, cycles=lambda rows: round(factor * self.cycles(rows)))


class OutOfRegisters(Exception):
    """More values are live than there are registers. A generator may try a smaller tile, or let this end its offers."""


Generator = Callable[[Node, Target], Iterable[Kernel]]
"""Yields nothing for a node that it does not handle."""
