"""The loops of `backends.spectra`. There are registers enough to give each part of a complex number its own.

With packed SIMD, a rounded product by a constant is one instruction, and so is the rounding of any other.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tinyq.backends import spectra
from tinyq.backends.kernel import Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.spectra import POINT_BYTES, TERMS_A_TRIP, Routine
from tinyq.graph import Node
from tinyq.targets import Target

_UNROLL = 8
_Point = tuple[str, str]  # the registers of the real and the imaginary part


def spectrum_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    return spectra.spectrum_kernels(node, _Routines(core))


def _routine(code: Assembler, name: str, summary: str, **trips: float) -> Routine:
    listing = code.finish(name, summary)
    return Routine(listing.define, listing.cycles(**trips), listing.flash_bytes)


def _pointers(code: Assembler) -> list[Pointer]:
    return [Pointer(code, register) for register in code.arguments]


def _load(code: Assembler, source: Pointer, offset: int = 0) -> _Point:
    return code.load("lh", source[offset]), code.load("lh", source[offset + 2])


def _store(code: Assembler, point: _Point, target: Pointer, offset: int = 0) -> None:
    real, imaginary = point
    if code.simd:
        code.op("pkbb16", real, imaginary, real)
        code.store("sw", real, target[offset])
    else:
        code.store("sh", real, target[offset])
        code.store("sh", imaginary, target[offset + 2])
    code.release(*point)


def _add_product(code: Assembler, total: str, first: str, second: str) -> None:
    if code.simd:
        code.op("maddr32", total, first, second)
    else:
        product = code.new("mul", first, second)
        code.op("add", total, total, product)
        code.release(product)


def _sum_and_gap(code: Assembler, first: str, second: str) -> tuple[str, str]:
    gap = code.new("sub", first, second)
    code.op("add", first, first, second)
    code.release(second)
    return first, gap


def _butterfly(code: Assembler, points: Sequence[_Point]) -> list[_Point]:
    if len(points) == 2:
        (a, b), (c, d) = (_sum_and_gap(code, *parts) for parts in zip(*points, strict=True))
        return [(a, c), (b, d)]
    (even, even_gap), (odd, odd_gap) = _butterfly(code, points[::2]), _butterfly(code, points[1::2])
    first, third = _butterfly(code, [even, odd])
    sums, gaps = _butterfly(code, [even_gap, (odd_gap[1], odd_gap[0])])
    return [first, (sums[0], gaps[1]), third, (gaps[0], sums[1])]


class _Fractions:
    """Rounded products, which take over the registers of the point that they are given."""

    def __init__(self, code: Assembler, radix: int) -> None:
        self._code = code
        self._factor = code.new("li", 32767 // radix << 16 * code.simd)
        self._half = "zero" if code.simd else code.new("li", 1 << 14)

    def share(self, point: _Point) -> _Point:
        """The point over the radix."""
        for part in point:
            self._code.op("kwmmul.u" if self._code.simd else "mul", part, part, self._factor)
            if not self._code.simd:
                self._round(part)
        return point

    def turned(self, point: _Point, twiddle: _Point) -> _Point:
        code, (x, y), (cosine, sine) = self._code, point, twiddle
        real, imaginary = code.new("mul", x, cosine), code.new("mul", x, sine)
        _add_product(code, imaginary, y, cosine)
        code.op("mul", y, y, sine)
        code.op("sub", real, real, y)
        code.release(x, y)
        return self._round(real), self._round(imaginary)

    def _round(self, product: str) -> str:
        if not self._code.simd:
            self._code.op("add", product, product, self._half)
        self._code.op("srai.u" if self._code.simd else "srai", product, product, 15)
        return product


def _wrap(code: Assembler, *parts: str) -> None:
    for part in parts:
        code.op("slli", part, part, 16)
        code.op("srai", part, part, 16)


def _each_word(code: Assembler, words: int, pointers: list[Pointer], work: Callable[[], None]) -> None:
    def step() -> None:
        work()
        for pointer in pointers:
            pointer.advance(4)

    code.sweep(words, 4, pointers, step, _UNROLL)


@dataclass(frozen=True)
class _Routines:
    core: Target

    def first_stage(self, radix: int, span: int, legs: int, count: int) -> Routine:
        code = Assembler(self.core, spectra.GATHERING, 20)
        (data, samples, places), fractions = _pointers(code), _Fractions(code, radix)

        def step() -> None:
            target = Pointer(code, code.load("lhu", places[0]))
            points = [_load(code, samples, POINT_BYTES * span * leg) for leg in range(legs)]
            zeros = [(code.new("li", 0), code.new("li", 0)) for _ in range(legs, radix)]
            code.op("add", target.register, target.register, data.register)
            for leg, result in enumerate(_butterfly(code, [*map(fractions.share, points), *zeros])):
                _store(code, result, target, POINT_BYTES * leg)
            code.release(target.register)
            places.advance(2)
            samples.advance(POINT_BYTES)

        code.sweep(count, 2, [places, samples], step, 1)
        return _routine(code, "fft_first_stage", f"An FFT's first stage, on {legs} points in {radix}")

    def stage(self, points: int, span: int) -> Routine:
        code = Assembler(self.core, spectra.IN_PLACE, len(REGISTERS))
        (data, twiddles), fractions, gap = _pointers(code), _Fractions(code, 4), POINT_BYTES * span

        def butterfly(factors: list[_Point]) -> None:
            first, *others = [_load(code, data, gap * leg) for leg in range(4)]
            turned = [fractions.turned(fractions.share(x), w) for x, w in zip(others, factors, strict=True)]
            for leg, result in enumerate(_butterfly(code, [fractions.share(first), *turned])):
                _store(code, result, data, gap * leg)
            data.advance(4 * gap)

        def position() -> None:
            factors = [_load(code, twiddles, POINT_BYTES * leg) for leg in range(3)]
            code.sweep(points // (4 * span), 4 * gap, [data], lambda: butterfly(factors), 1)
            code.release(*(part for factor in factors for part in factor))
            data.advance(POINT_BYTES * (1 - points))
            twiddles.advance(3 * POINT_BYTES)

        code.sweep(span, 3 * POINT_BYTES, [twiddles, data], position, 1)
        return _routine(code, "fft_stage", f"Merges FFTs of {span} points, four at a time")

    def unmix(self, points: int) -> Routine:
        code = Assembler(self.core, spectra.IN_PLACE)
        (low, twiddles), fractions, high = _pointers(code), _Fractions(code, 2), Pointer(code, code.take())
        code.add_constant(high.register, low.register, POINT_BYTES * points)

        def step() -> None:
            low.advance(POINT_BYTES)
            high.advance(-POINT_BYTES)
            mirror, own, twiddle = _load(code, high), _load(code, low), _load(code, twiddles)
            code.op("sub", mirror[1], "zero", mirror[1])
            _wrap(code, mirror[1])
            even, gap = _butterfly(code, [fractions.share(own), fractions.share(mirror)])
            odd = fractions.turned(gap, twiddle)
            code.release(*twiddle)
            _wrap(code, *odd)
            own, mirror = _butterfly(code, [(even[0], odd[1]), (odd[0], even[1])])
            for part in (*own, *mirror):
                code.op("srai", part, part, 1)
            _store(code, own, low)
            code.fence()  # in the middle, both are the same bin
            _store(code, mirror, high)
            twiddles.advance(POINT_BYTES)

        code.sweep(points // 2, POINT_BYTES, [twiddles, low, high], step, 1)
        return _routine(code, "fft_unmix", "From the FFT of pairs of samples to that of the samples")

    def magnitudes(self, words: int) -> Routine:
        code = Assembler(self.core, spectra.SURVEYING)
        (bits, source), ones, total = _pointers(code), code.new("li", 0x10001), code.new("li", 0)

        def gather() -> None:
            """A negative half is inverted and then gains one, which cannot carry into the other."""
            pair = code.load("lw", source[0])
            signs = code.new("srli", pair, 15)
            code.op("and", signs, signs, ones)
            masks = code.new("slli", signs, 16)
            code.op("sub", masks, masks, signs)
            code.op("xor", pair, pair, masks)
            code.op("add", pair, pair, signs)
            code.op("or", total, total, pair)
            code.release(pair, signs, masks)

        _each_word(code, words, [source], gather)
        code.store("sw", total, bits[0])
        return _routine(code, "magnitudes", "Ors the magnitudes of samples together")

    def shift(self, words: int) -> Routine:
        code = Assembler(self.core, spectra.SHIFTING)
        (target, source, _), shift, kept = _pointers(code), code.arguments[2], code.new("li", 0xFFFF0000 - 2**32)
        code.op("sll", kept, kept, shift)  # all but the bits that cross into the upper sample
        code.op("or", kept, kept, code.new("li", 0xFFFF))

        def move() -> None:
            pair = code.load("lw", source[0])
            code.op("sll", pair, pair, shift)
            code.op("and", pair, pair, kept)
            code.store("sw", pair, target[0])
            code.release(pair)

        _each_word(code, words, [source, target], move)
        return _routine(code, "shift_samples", "Shifts samples left, two at a time")

    def energies(self, count: int) -> Routine:
        code = Assembler(self.core, spectra.SQUARING)
        target, source = _pointers(code)

        def square() -> None:
            real, imaginary = _load(code, source)
            code.op("mul", real, real, real)
            _add_product(code, real, imaginary, imaginary)
            code.store("sw", real, target[0])
            code.release(real, imaginary)

        _each_word(code, count, [source, target], square)
        return _routine(code, "squares", "The squared magnitudes of complex numbers")

    def band_sums(self, bands: int, trips: int) -> Routine:
        code = Assembler(self.core, spectra.SUMMING, 20)
        target, spectrum, table = _pointers(code)

        def band() -> None:
            source, count = Pointer(code, code.load("lhu", table[0])), code.load("lhu", table[2])
            code.op("add", source.register, source.register, spectrum.register)
            low, high = code.new("li", 0), code.new("li", 0)
            table.advance(4)
            with code.countdown(count, "trips", source, table):
                for _ in range(TERMS_A_TRIP):
                    value, weight = code.load("lw", source[0]), code.load("lhu", table[0])
                    product = code.new("mul", value, weight)
                    code.op("mulhu", value, value, weight)
                    code.op("add", low, low, product)
                    code.op("sltu", product, low, product)
                    code.op("add", high, high, value)
                    code.op("add", high, high, product)
                    code.release(value, weight, product)
                    source.advance(4)
                    table.advance(2)
            code.store("sw", low, target[0])
            code.store("sw", high, target[4])
            code.release(source.register, count, low, high)
            target.advance(8)

        code.sweep(bands, 8, [target, table], band, 1)
        return _routine(code, "weighted_sums", "A weighted sum for each band, in 64 bits", trips=trips / bands)
