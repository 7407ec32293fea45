"""Tuned kernels from int16 samples to the energy in each band, for any core that can supply their loops.

The FFT is `RealFft`'s, with three savings. The first stage reads the samples from where they are, so that nothing is
put in order beforehand. Its twiddle factors are all 32767 / 32768, which leaves a halved or quartered int16 as it is,
so they are left out. And each later stage has its factors in a table of its own, in the order of their use.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function
from tinyq.backends.portable.fft import outer_bins
from tinyq.backends.portable.spectrum import peak_search, shift_for_peak
from tinyq.backends.waits import data_wait
from tinyq.codegen.text import block, loop
from tinyq.codegen.unit import Unit, c_type
from tinyq.graph import Array, Node
from tinyq.integers import round_up
from tinyq.ops.signal.fft import RealFft
from tinyq.ops.signal.spectrum import AutoScale, BandSums, Energy
from tinyq.targets import Target

POINT_BYTES = 4  # a complex number, or two samples
TERMS_A_TRIP = 4  # of a band's sum
GATHERING = "int16_t *data", "const int16_t *samples", "const uint16_t *places"
IN_PLACE = "int16_t *data", "const int16_t *twiddles"
SURVEYING = "uint32_t *bits", "const int16_t *input"
SHIFTING = "int16_t *output", "const int16_t *input", "int32_t shift"
SQUARING = "uint32_t *output", "const int16_t *input"
SUMMING = "uint64_t *output", "const uint32_t *input", "const uint16_t *table"


class Routine(NamedTuple):
    define: Callable[[Unit], str]
    cycles: int
    code_bytes: int


class Routines(Protocol):
    """Each names its parameters. Pointers to data and to twiddle factors are aligned to words."""

    @property
    def core(self) -> Target: ...

    def first_stage(self, radix: int, span: int, legs: int, count: int) -> Routine:
        """GATHERING: `count` butterflies of points `span` apart, which are zero after the first `legs`.

        The results of each go side by side, at the next of the `places`, which are in bytes.
        """

    def stage(self, points: int, span: int) -> Routine:
        """IN_PLACE: butterflies of four. There are three twiddle factors for each position in a span."""

    def unmix(self, points: int) -> Routine:
        """IN_PLACE: `mirror_step`, from bin 1 up. The middle bin is its own mirror, and keeps the second result."""

    def magnitudes(self, words: int) -> Routine:
        """SURVEYING: the bitwise or of all the samples' magnitudes, in either half of a word."""

    def shift(self, words: int) -> Routine:
        """SHIFTING: each sample to the left."""

    def energies(self, count: int) -> Routine:
        """SQUARING."""

    def band_sums(self, bands: int, trips: int) -> Routine:
        """SUMMING: for each band, the table has its start in bytes, its share of the `trips`, and then its weights."""


def spectrum_kernels(node: Node, routines: Routines) -> Iterator[Kernel]:
    op = node.op
    if isinstance(op, RealFft):
        yield from _fft(node, op, routines)
    elif isinstance(op, AutoScale) and node.output.size % 2 == 0:
        yield _auto_scale(op, node.output.size, routines)
    elif isinstance(op, Energy):
        routine = routines.energies(node.output.size // node.row_count)
        yield _by_frame(node, "energies", [routine], lambda unit: f"{routine.define(unit)}(to, from);", 0)
    elif isinstance(op, BandSums) and node.inputs[0].dtype == np.uint32:
        yield from _band_sums(node, op, routines)


def _by_frame(
    node: Node, name: str, used: list[Routine], body: Callable[[Unit], str], waits: int, tables: int = 0
) -> Kernel:
    """`body` gives the C for one frame, from `from` to `to`."""
    source, result = node.inputs[0], node.output
    steps = f"from += {source.size // node.row_count}, to += {result.size // node.row_count}"

    def emit(unit: Unit, call: Call) -> str:
        arguments = {
            f"const {c_type(source.dtype)} *from": call.input(0),
            f"{c_type(result.dtype)} *to": call.output(0),
        }
        frames = loop(f"; frames > 0; frames--, {steps}", body(unit))
        return call_function(unit, name.replace(" ", "_"), {**arguments, "int32_t frames": len(call.rows)}, frames)

    cycles = CALL_CYCLES + waits + sum(routine.cycles for routine in used)
    flash_bytes = 2 * CALL_BYTES + tables + sum(routine.code_bytes for routine in used)
    return Kernel(f"tuned {name}", emit, lambda rows: rows * cycles, flash_bytes)


def _fft(node: Node, op: RealFft, routines: Routines) -> Iterator[Kernel]:
    filled, is_odd = divmod(node.inputs[0].shape[-1], 2)
    if op.dtype != np.int16 or op.inverse or is_odd or op.points & op.points - 1:
        return
    (radix, _), *later = op.stages()
    span = op.points // radix
    places = (POINT_BYTES * op.places[:span]).astype(np.uint16)
    legs, fuller = divmod(filled, span)
    calls: list[tuple[Routine, str, str, Array]] = [
        (routines.first_stage(radix, span, own, stop - first), f"to, from + {2 * first}", "places", places[first:stop])
        for own, first, stop in ((legs + 1, 0, fuller), (legs, fuller, span))
        if first < stop
    ]
    for _, span in later:
        twiddles = op.twiddles[np.outer(np.arange(span), [1, 2, 3]) * (op.points // (4 * span))]
        calls.append((routines.stage(op.points, span), "to", "twiddles", twiddles))
    calls.append((routines.unmix(op.points), "to", "twiddles", op.mirror_twiddles))

    def body(unit: Unit) -> str:
        lines = [
            f"{routine.define(unit)}({pointers}, {unit.constant(f'fft_{hint}', table, word_aligned=True)});"
            for routine, pointers, hint, table in calls
        ]
        return "\n".join([*lines, outer_bins(unit, op)])

    tables = sum(table.nbytes for *_, table in calls)
    yield _by_frame(node, "fft", [routine for routine, *_ in calls], body, data_wait(routines.core, tables), tables)


def _auto_scale(op: AutoScale, count: int, routines: Routines) -> Kernel:
    """The shift depends only on the peak's first bit, which is also the first of all the magnitudes together."""
    magnitudes, shift = routines.magnitudes(count // 2), routines.shift(count // 2)

    def emit(unit: Unit, call: Call) -> str:
        lines = ["uint32_t halves;", f"{magnitudes.define(unit)}(&halves, input);"]
        lines.append("int32_t peak = (int32_t)((halves | halves >> 16) & INT16_MAX);")
        if op.restarts:  # a sample of -32768 makes the order matter
            lines.append(block("if (halves & 0x80008000u)", f"peak = 0;\n{peak_search(op, count)}"))
        lines += [shift_for_peak(op), f"{shift.define(unit)}(output, input, shift);", "*bits = shift;"]
        arguments = {"const int16_t *input": call.input(0), "int16_t *output": call.output(0)}
        return call_function(unit, "auto_scale", arguments | {"int32_t *bits": call.output(1)}, "\n".join(lines))

    cycles = 3 * CALL_CYCLES + magnitudes.cycles + shift.cycles
    flash_bytes = CALL_BYTES + 60 + 40 * op.restarts + magnitudes.code_bytes + shift.code_bytes
    return Kernel("tuned auto scale", emit, lambda rows: cycles, flash_bytes, in_place=True)


def _band_sums(node: Node, op: BandSums, routines: Routines) -> Iterator[Kernel]:
    """Each band is filled up to whole trips with weights of zero: after it, or before it at the end of the spectrum."""
    entries, trips = [], 0
    for band in op.bands:
        width = round_up(band.weights.size, TERMS_A_TRIP)
        start = min(band.start, node.inputs[0].shape[-1] - width)
        padding = band.start - start, start + width - band.start - band.weights.size
        entries += [4 * start, width // TERMS_A_TRIP, *np.pad(band.weights, padding).tolist()]
        trips += width // TERMS_A_TRIP
    if min(entries) < 0 or max(entries) >= 2**16:
        return
    routine, table = routines.band_sums(len(op.bands), trips), np.array(entries, np.uint16)

    def body(unit: Unit) -> str:
        return f"{routine.define(unit)}(to, from, {unit.constant('bands', table)});"

    yield _by_frame(node, "band sums", [routine], body, data_wait(routines.core, table.nbytes), table.nbytes)
