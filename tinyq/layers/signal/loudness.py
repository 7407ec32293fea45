"""From the energy in each band to a feature: its root, less the steady noise, at an even level, as a logarithm."""

from dataclasses import dataclass, replace

import numpy as np

from tinyq.formula.expression import Expr, maximum, minimum, select
from tinyq.formula.loudness import GAIN_TABLE_ENTRIES, noise_gain, rounded_root, scaled_log, shrunk
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output
from tinyq.layers.signal.spectra import typed_output


@dataclass(frozen=True)
class Smoothing:
    """How an estimate of the noise follows the signal. Shares have `share_bits` after the point."""

    new_shares: tuple[int, int]  # for even and for odd bands
    old_shares: tuple[int, int]
    least_share: int  # of the signal, that remains
    share_bits: int
    extra_bits: int  # that the estimate has after the point
    clamps: bool = False  # the estimate never exceeds the signal


def square_root(b: Builder, source: Tensor, shift: Tensor, wanted: Output) -> Tensor:
    """Of a uint64, shifted right to undo the scaling before the FFT."""
    require(shift.dtype == np.int32 and shift.size == 1, "the shift is one int32", shift)
    output = typed_output(b, wanted, source.shape, np.uint32)
    return b.map(lambda x, bits: rounded_root(x) >> (bits.cast(np.uint32) & 31), [source, b.reshape(shift, ())], output)


def subtract_noise(
    b: Builder, source: Tensor, wanted: Output, noise: Output, *, smoothing: Smoothing, when: Tensor | None = None
) -> list[Tensor]:
    """What remains of a uint32 signal, and the estimate of its noise, which is kept only if the flag `when` is set."""
    require(len(source.shape) == 1, "the input is one row of bands", source)
    for bits in (smoothing.share_bits, smoothing.extra_bits):
        require(0 <= bits < 32, "a shift is 0 to 31", bits)

    def step(x: Expr, old: Expr, new_share: Expr, old_share: Expr, *flag: Expr) -> list[Expr]:
        signal = x << smoothing.extra_bits
        blend = signal.cast(np.uint64) * new_share.cast(np.uint64) + old.cast(np.uint64) * old_share.cast(np.uint64)
        estimate = (blend >> smoothing.share_bits).cast(np.uint32)
        within = minimum(estimate, signal)
        least = (x.cast(np.uint64) * (smoothing.least_share % 2**32) >> smoothing.share_bits).cast(np.uint32)
        estimate = within if smoothing.clamps else estimate
        kept = select(flag[0].equals(0), old, estimate) if flag else estimate
        return [maximum(signal - within >> smoothing.extra_bits, least), estimate, kept]

    def by_band(pair: tuple[int, int]) -> Tensor:
        shares = np.resize([share % 2**32 for share in pair], source.shape)
        return b.constant("shares", shares.astype(np.uint16 if shares.max() < 2**16 else np.uint32))

    state = replace(b.temporary("noise", source.shape, np.uint32), initial=np.zeros(source.shape, np.uint32))
    operands = [source, state, by_band(smoothing.new_shares), by_band(smoothing.old_shares), *filter(None, [when])]
    outputs = [b.output(wanted, source.shape, source), b.output(noise, source.shape, source)]
    require(all(output.shape == source.shape for output in outputs), "the outputs have the input's shape", outputs)
    return b.map_several(step, operands, [*outputs, state])[:2]


def control_gain(b: Builder, source: Tensor, noise: Tensor, table: Array, wanted: Output, *, snr_shift: int) -> Tensor:
    """Per-channel amplitude normalization (PCAN): divides each band by a power of its noise."""
    require((noise.dtype, noise.shape) == (source.dtype, source.shape), "the noise is like the signal", noise)
    require(table.size >= GAIN_TABLE_ENTRIES, f"the table of gains has {GAIN_TABLE_ENTRIES} entries", table.size)
    require(0 <= snr_shift < 64, "the shift is 0 to 63", snr_shift)

    def levelled(x: Expr, estimate: Expr) -> Expr:
        return shrunk((x.cast(np.uint64) * noise_gain(table, estimate).cast(np.uint64) >> snr_shift).cast(np.uint32))

    return b.map(levelled, [source, noise], b.output(wanted, source.shape, source))


def logarithm(b: Builder, source: Tensor, wanted: Output, *, input_correction_bits: int, output_scale: int) -> Tensor:
    require(0 <= input_correction_bits < 32, "the shift is 0 to 31", input_correction_bits)
    output = typed_output(b, wanted, source.shape, np.int16)
    return b.map(lambda x: minimum(scaled_log(x << input_correction_bits, output_scale), 2**15 - 1), [source], output)
