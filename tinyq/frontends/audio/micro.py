"""tflite-micro's two integer front ends: micro_speech's graph of signal operators, and the older C library.

Their stages are the same. They differ in how their tables are rounded, which is followed here in float32 as they do it.
"""

from collections.abc import Callable

import numpy as np

from tinyq.formats.audio_recipe import Micro, MicroSpeech
from tinyq.formula.loudness import SNR_BITS, as_byte
from tinyq.frontends.audio.stages import Stages, check, like, of_type
from tinyq.graph import Array, Tensor
from tinyq.layers.builder import Output
from tinyq.layers.conversions import quantize
from tinyq.layers.signal import loudness, spectra

REAL_UNIT = 1 / 25.6  # what a step of a feature stands for in training
_WEIGHT_BITS = 12
_SHARE_BITS = 14
_GRAPH_SNR_SHIFT = 6  # the graph's generator writes this, whatever the other parameters are
_f32 = np.float32


def micro_features(stage: Stages, recipe: Micro, frame: Tensor, is_whole: Tensor, wanted: Tensor | None) -> Tensor:
    is_graph, length = isinstance(recipe, MicroSpeech), recipe.next_power_of_two
    bins, weights = _filter_bank(recipe, length)
    correction = length.bit_length() - 1 - _WEIGHT_BITS // 2  # bits lost to the FFT, less those gained from the weights

    b = stage("WINDOW")
    x = spectra.window(b, frame, b.constant("weights", _hann(recipe)), Output(), shift=_WEIGHT_BITS)
    x, shift = spectra.auto_scale(stage("AUTO_SCALE"), x, Output(), of_type(np.int32), restarts=is_graph)
    x = spectra.real_fft(stage("RFFT"), x, Output(), fft_length=length)
    x = spectra.energy_of(stage("ENERGY"), x, bins)
    x = spectra.band_sums(stage("FILTER_BANK"), x, weights, of_type(np.uint64))
    x = loudness.square_root(stage("SQUARE_ROOT"), x, shift, of_type(np.uint32))
    b = stage("NOISE_REDUCTION")
    x, noise = loudness.subtract_noise(b, x, Output(), Output(), smoothing=_smoothing(recipe), when=is_whole)
    if recipe.pcan:
        snr_shift = _GRAPH_SNR_SHIFT if is_graph else recipe.pcan_gain_bits - correction - SNR_BITS
        check(snr_shift >= 0, f"pcan_gain_bits must be at least {correction + SNR_BITS} for this window")
        check(recipe.smoothing_bits >= correction, f"smoothing_bits must be at least {correction} for this window")
        table = _gains(recipe, recipe.smoothing_bits - correction)
        x = loudness.control_gain(stage("PCAN"), x, noise, table, Output(), snr_shift=snr_shift)
    b, scale = stage("LOG"), 2**recipe.log_scale_shift
    x = loudness.logarithm(b, x, of_type(np.int16), input_correction_bits=correction, output_scale=scale)
    return _stored(stage, recipe.divisor, x, wanted)


def _stored(stage: Stages, divisor: int, x: Tensor, wanted: Tensor | None) -> Tensor:
    """Bytes are stored as upstream's firmware does it, whatever their scale. Wider types get the real value."""
    b, dtype = stage("QUANTIZE"), wanted.dtype if wanted else np.dtype(np.int8)
    if wanted is None or dtype.itemsize == 1:
        output = b.temporary("features", x.shape, dtype, wanted.quantization if wanted else None)
        return b.map(lambda v: as_byte(v, divisor) + np.iinfo(dtype).min, [x], output)
    real = b.map(lambda v: v.cast(np.float32) * REAL_UNIT, [x], b.temporary("real", x.shape, np.float32))
    return real if dtype.kind == "f" else quantize(b, real, like(wanted))


def _in_float32(function: Callable[[Array], Array], x: Array) -> Array:
    """As a C library's float function gives it, whichever approximation NumPy's has."""
    return function(np.asarray(x, np.float64)).astype(np.float32)


def _hann(recipe: Micro) -> Array:
    count = recipe.window_samples
    if isinstance(recipe, MicroSpeech):
        curve = 0.5 - 0.5 * np.cos(2 * np.pi / count * (np.arange(count) + 0.5))
        return np.rint(curve * 2**_WEIGHT_BITS).astype(np.int16)
    angles = _f32(np.pi) * _f32(2) / _f32(count) * (np.arange(count, dtype=_f32) + 0.5)
    return np.floor((0.5 - 0.5 * _in_float32(np.cos, angles)) * 2**_WEIGHT_BITS + 0.5).astype(np.int16)


def _mel(hz: Array) -> Array:
    return _in_float32(np.log1p, hz.astype(_f32) / 700) * 1127


def _filter_bank(recipe: Micro, length: int) -> tuple[range, Array]:
    """The bins in use, and their weights in each band. A bin shares its energy between the peaks on either side."""
    is_graph, count, bin_hz = isinstance(recipe, MicroSpeech), recipe.channels, recipe.sample_rate / length
    limit = recipe.sample_rate / 2
    check(recipe.low_hz < recipe.high_hz < limit, f"low_hz must be below high_hz, and that below {limit:g}")
    low, high = _mel(np.array([recipe.low_hz, recipe.high_hz]))
    peaks = low + (high - low) / _f32(count + 1) * np.arange(count + 2, dtype=_f32)
    first = round(1 + recipe.low_hz / bin_hz) if is_graph else int(1.5 + recipe.low_hz / bin_hz)
    mels = _mel(np.arange(first, length // 2 + 1) * bin_hz)
    mels = mels[mels <= peaks[-1]]
    check(mels.size, f"no bin of the FFT lies between low_hz and high_hz; they are {bin_hz:g} Hz apart")
    above = np.searchsorted(peaks, mels).clip(1)
    falling = (peaks[above] - mels) / (peaks[above] - peaks[above - 1])
    matrix = np.zeros((count + 2, mels.size), np.int32)
    for rows, shares in ((above - 1, falling), (above, 1 - falling)):
        matrix[rows, np.arange(mels.size)] = shares * 2**_WEIGHT_BITS + (0 if is_graph else 0.5)
    return range(first, first + mels.size), matrix[1:-1]


def _smoothing(recipe: Micro) -> loudness.Smoothing:
    shares = recipe.even_smoothing, recipe.odd_smoothing, recipe.min_signal_remaining
    even, odd, least = (int(share * 2**_SHARE_BITS) for share in shares)
    rest = 2**_SHARE_BITS - even, 2**_SHARE_BITS - odd
    return loudness.Smoothing((even, odd), rest, least, _SHARE_BITS, recipe.smoothing_bits)


def _gains(recipe: Micro, noise_bits: int) -> Array:
    """The table of `noise_gain`: each parabola goes through the gains at its octave's start, middle and end."""

    def gain(noise: Array) -> Array:
        level = noise.astype(_f32) / _f32(2**noise_bits) + _f32(recipe.pcan_offset)
        real = _in_float32(lambda x: x ** -float(_f32(recipe.pcan_strength)), level) * _f32(2**recipe.pcan_gain_bits)
        return np.minimum(real + 0.5, 2**15 - 1).astype(np.int32)

    start, middle, end = (gain(2.0 ** np.arange(1, 32) * factor) for factor in (1, 1.5, 2))
    slope = 4 * (middle - start) - (end - start)
    parabolas = np.stack([start, slope, end - start - slope, 0 * start], axis=1)
    return np.concatenate([gain(np.arange(2)), parabolas.ravel()[:-1]]).astype(np.int16)
