"""The loops of `backends.spectra`. A register holds two samples, or one complex number.

A butterfly's sums are then one instruction each, and a product by a twiddle factor two. What costs most is that every
input is first divided by the radix with a rounded product, for which no halving instruction can stand in.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tinyq.backends import spectra
from tinyq.backends.arm.assembler import ThumbWriter
from tinyq.backends.arm.instructions import Register
from tinyq.backends.kernel import Kernel
from tinyq.backends.spectra import POINT_BYTES, TERMS_A_TRIP, Routine
from tinyq.graph import Node
from tinyq.targets import Target

_BATCH, _UNROLL = 4, 8  # words in registers at once, and in a trip


def spectrum_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    return spectra.spectrum_kernels(node, _Routines(core))


def _routine(asm: ThumbWriter, name: str, **trips: float) -> Routine:
    function = asm.finish()
    return Routine(lambda unit: unit.define(name, function.text), function.cycles(**trips), function.code_bytes)


def _next(asm: ThumbWriter, pointer: Register, count: int, kind: str = "ldr") -> list[Register]:
    """Loads words or halfwords and moves past them: for nothing, since the first is loaded last."""
    size = 4 if kind == "ldr" else 2
    values = [asm.load(pointer, size * index, kind) for index in reversed(range(count))]
    asm.advance(pointer, size * count)
    return values[::-1]


class _Fractions:
    """Rounded products of both halves of a register."""

    def __init__(self, asm: ThumbWriter, radix: int, *, turns: bool = True) -> None:
        self._asm = asm
        self._factor = asm.constant(2 * (32767 // radix))  # doubled, so that a result is the top half of its product
        self.top_half = asm.constant(1 << 15)
        self._half = asm.constant(1 << 14) if turns else self.top_half

    def share(self, point: Register, other: Register | None = None) -> Register:
        """The point over the radix. Its imaginary part may be that of another."""
        real = self._asm.op("smlabb", point, self._factor, self.top_half)
        imaginary = self._asm.op("smlatb", other or point, self._factor, self.top_half)
        return self._asm.op("pkhtb", imaginary, real, "asr #16")

    def turned(self, point: Register, twiddle: Register) -> Register:
        imaginary, real = (self._asm.op(name, point, twiddle, self._half) for name in ("smladx", "smlsd"))
        return self._asm.op("pkhtb", self._asm.op("lsls", imaginary, 1), real, "asr #15")


def _butterfly(asm: ThumbWriter, points: Sequence[Register]) -> list[Register]:
    if len(points) == 2:
        return [asm.op("sadd16", *points), asm.op("ssub16", *points)]
    (even, even_gap), (odd, odd_gap) = _butterfly(asm, points[::2]), _butterfly(asm, points[1::2])
    first, third = _butterfly(asm, [even, odd])
    return [first, asm.op("ssax", even_gap, odd_gap), third, asm.op("sasx", even_gap, odd_gap)]


def _each_word(
    asm: ThumbWriter, words: int, target: Register | None, sources: list[Register], compute: Callable[..., Register]
) -> None:
    def run(count: int) -> None:
        for first in range(0, count, _BATCH):
            offsets = [4 * index for index in range(first, min(first + _BATCH, count))]
            loaded = [[asm.load(source, offset) for offset in offsets] for source in sources]
            for offset, result in zip(offsets, list(map(compute, *loaded)), strict=True):
                if target:
                    asm.store(result, target, offset)

    if words >= _UNROLL:
        with asm.repeat(words // _UNROLL):
            run(_UNROLL)
            for pointer in filter(None, [*sources, target]):
                asm.advance(pointer, 4 * _UNROLL)
    run(words % _UNROLL)


@dataclass(frozen=True)
class _Routines:
    core: Target

    def first_stage(self, radix: int, span: int, legs: int, count: int) -> Routine:
        asm = ThumbWriter(f"An FFT's first stage, on {legs} points in {radix}.", *spectra.GATHERING, core=self.core)
        data, samples, places = asm.arguments
        fractions, zeros = (
            _Fractions(asm, radix, turns=False),
            [asm.constant(0)] * (radix - legs) if legs < radix else [],
        )
        with asm.repeat(count):
            (place,) = _next(asm, places, 1, "ldrh")
            points = [asm.load(samples, POINT_BYTES * span * leg) for leg in reversed(range(legs))][::-1]
            asm.advance(samples, POINT_BYTES)
            target = asm.op("adds", place, data)
            for leg, result in enumerate(_butterfly(asm, [*map(fractions.share, points), *zeros])):
                asm.store(result, target, POINT_BYTES * leg)
        return _routine(asm, "fft_first_stage")

    def stage(self, points: int, span: int) -> Routine:
        asm = ThumbWriter(f"Merges FFTs of {span} points, four at a time.", *spectra.IN_PLACE, core=self.core)
        (data, twiddles), fractions, gap = asm.arguments, _Fractions(asm, 4), POINT_BYTES * span
        with asm.repeat(points // (4 * span), on_stack=True):
            with asm.repeat(span):
                first, *others = map(fractions.share, [asm.load(data, gap * leg) for leg in range(4)])
                turned = map(fractions.turned, others, _next(asm, twiddles, 3))
                for leg, result in reversed(list(enumerate(_butterfly(asm, [first, *turned])))):
                    asm.store(result, data, gap * leg)
                asm.advance(data, POINT_BYTES)
            if points > 4 * span:
                asm.add(data, 3 * gap, into=data)
                asm.add(twiddles, -3 * gap, into=twiddles)
        return _routine(asm, "fft_stage")

    def unmix(self, points: int) -> Routine:
        asm = ThumbWriter("From the FFT of pairs of samples to that of the samples.", *spectra.IN_PLACE, core=self.core)
        (data, twiddles), fractions = asm.arguments, _Fractions(asm, 2)
        high = asm.add(data, POINT_BYTES * (points - 1))
        low = asm.add(data, POINT_BYTES)
        with asm.repeat(points // 2):
            own, mirror, (twiddle,) = asm.load(low), asm.load(high), _next(asm, twiddles, 1)
            negated = asm.op("ssub16", fractions.top_half, mirror)  # whose upper half is zero
            even, gap = _butterfly(asm, [fractions.share(own), fractions.share(mirror, negated)])
            odd = fractions.turned(gap, twiddle)
            asm.store(asm.op("shadd16", even, odd), low)
            asm.store(asm.op("pkhbt", asm.op("shsub16", even, odd), asm.op("shsub16", odd, even)), high)
            asm.advance(low, POINT_BYTES)
            asm.advance(high, -POINT_BYTES)
        return _routine(asm, "fft_unmix")

    def magnitudes(self, words: int) -> Routine:
        asm = ThumbWriter("Ors the magnitudes of samples together.", *spectra.SURVEYING, core=self.core)
        (bits, source), zero, total = asm.arguments, asm.constant(0), asm.constant(0)

        def gather(pair: Register) -> Register:
            return asm.op("orrs", total, asm.op("sel", asm.op("ssub16", zero, pair), pair), into=total)

        _each_word(asm, words, None, [source], gather)
        asm.store(total, bits)
        return _routine(asm, "magnitudes")

    def shift(self, words: int) -> Routine:
        asm = ThumbWriter("Shifts samples left, two at a time.", *spectra.SHIFTING, core=self.core)
        target, source, shift = asm.arguments
        unit = asm.constant(1 << 16)
        strays = asm.op("subs", asm.op("lsls", unit, shift), unit)  # bits that cross into the upper sample
        _each_word(asm, words, target, [source], lambda pair: asm.op("bics", asm.op("lsls", pair, shift), strays))
        return _routine(asm, "shift_samples")

    def energies(self, count: int) -> Routine:
        asm = ThumbWriter("The squared magnitudes of complex numbers.", *spectra.SQUARING, core=self.core)
        _each_word(asm, count, asm.arguments[0], asm.arguments[1:], lambda point: asm.op("smuad", point, point))
        return _routine(asm, "squares")

    def band_sums(self, bands: int, trips: int) -> Routine:
        asm = ThumbWriter("A weighted sum for each band, in 64 bits.", *spectra.SUMMING, core=self.core)
        target, spectrum, table = asm.arguments
        first_bin, end = asm.save(spectrum), asm.save(asm.add(target, 8 * bands))
        with asm.until(target, end, bands):
            base, (start, count) = asm.load(first_bin), _next(asm, table, 2, "ldrh")
            source, total = asm.op("adds", start, base), (asm.constant(0), asm.constant(0))
            with asm.count_down(count, "trips"):
                values, weights = _next(asm, source, TERMS_A_TRIP), _next(asm, table, TERMS_A_TRIP, "ldrh")
                for factors in zip(values, weights, strict=True):
                    asm.op_long("umlal", total, *factors)
            asm.store(total[1], target, 4)
            asm.store(total[0], target)
            asm.advance(target, 8)
        return _routine(asm, "weighted_sums", trips=trips / bands)
