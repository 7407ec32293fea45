"""From a frame of samples to the energy in each band. Complex numbers are pairs along the last axis, real first."""

import numpy as np

from tinyq.formula.expression import Expr, clamp
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output
from tinyq.ops.movement import Pad
from tinyq.ops.signal.fft import LONGEST_FFT, RealFft, radices
from tinyq.ops.signal.spectrum import AutoScale, Band, BandSums, Energy

FFT_LENGTHS = f"even, from 4 to {LONGEST_FFT:,}, with no prime factor above 5"
_OTHER_LENGTH = "use a length such as 256, 400 or 512"


def typed_output(b: Builder, wanted: Output, shape: tuple[int, ...], dtype: type) -> Tensor:
    return b.output(wanted, shape, b.temporary("output", (), dtype))


def window(b: Builder, source: Tensor, weights: Tensor, wanted: Output, *, shift: int) -> Tensor:
    fits = weights.dtype == np.int16 and weights.shape == source.shape[-1:]
    require(fits, "there is an int16 weight for each sample of a frame", weights)
    require(0 <= shift < 32, "the shift is 0 to 31", shift)

    def tapered(x: Expr, weight: Expr) -> Expr:
        return clamp(x.cast(np.int32) * weight.cast(np.int32) >> shift, -(2**15), 2**15 - 1)

    return b.map(tapered, [source, weights], b.output(wanted, source.shape, source))


def auto_scale(b: Builder, source: Tensor, wanted: Output, shift: Output, *, restarts: bool = True) -> list[Tensor]:
    outputs = [b.output(wanted, source.shape, source), typed_output(b, shift, (), np.int32)]
    return b.emit_several(AutoScale(restarts), [source], outputs)


def real_fft(b: Builder, source: Tensor, wanted: Output, *, fft_length: int) -> Tensor:
    """Of int16, int32 or float32 along the last axis, padded with zeros: fft_length / 2 + 1 complex bins."""
    require(radices(fft_length), f"an FFT's length is {FFT_LENGTHS}", fft_length, _OTHER_LENGTH)
    require(source.shape and source.shape[-1] <= fft_length, f"a frame has at most {fft_length} samples", source)
    output = b.output(wanted, (*source.shape[:-1], fft_length + 2), source)
    require(output.shape[-1:] == (fft_length + 2,), f"the output's last axis is {fft_length + 2} long", output)
    return b.emit(RealFft(fft_length, source.dtype), [source], output)


def inverse_real_fft(b: Builder, source: Tensor, wanted: Output, *, fft_length: int) -> Tensor:
    require(radices(fft_length), f"an FFT's length is {FFT_LENGTHS}", fft_length, _OTHER_LENGTH)
    require(source.shape[-1:] == (fft_length + 2,), f"the input's last axis is {fft_length + 2} long", source)
    op, output = RealFft(fft_length, source.dtype, True), b.output(wanted, (*source.shape[:-1], fft_length), source)
    require(output.shape[-1:] == (fft_length,), f"the output's last axis is {fft_length} long", output)
    if source.dtype.kind != "f":
        return b.emit(op, [source], output)
    sums = b.emit(op, [source], b.temporary_like("sums", output.shape, source))
    return b.map(lambda x: x / fft_length, [sums], output)


def energy(b: Builder, source: Tensor, wanted: Output, *, start_index: int, end_index: int) -> Tensor:
    """The squared magnitude of those int16 bins, among zeros for the others."""
    count = source.size // 2
    fits = len(source.shape) == 1 and 0 <= start_index < end_index <= count
    require(fits, f"the bins lie in one spectrum, {source}", f"{start_index} to {end_index}")
    energies = energy_of(b, source, range(start_index, end_index))
    output = typed_output(b, wanted, (count,), np.uint32)
    return b.emit(Pad(((start_index, count - end_index),), 0), [energies], output)


def energy_of(b: Builder, source: Tensor, bins: range) -> Tensor:
    chosen = b.slice(source, {0: range(2 * bins.start, 2 * bins.stop)})
    return b.emit(Energy(), [chosen], b.temporary("energy", (len(bins),), np.uint32))


def band_sums(b: Builder, source: Tensor, matrix: Array, wanted: Output) -> Tensor:
    """Multiplies the last axis by a matrix with a row for each band: uint32 to uint64, or float32."""
    dtype = np.float32 if source.dtype.kind == "f" else np.uint64
    output = typed_output(b, wanted, (*source.shape[:-1], len(matrix)), dtype)
    require(output.shape[:-1] == source.shape[:-1], f"the output has {len(matrix)} bands for each spectrum", output)
    return b.emit(BandSums(tuple(map(Band.of, matrix))), [source], output)
