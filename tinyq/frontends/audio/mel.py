"""Log-mel spectra and their cepstral coefficients (MFCCs), in float32, with the conventions of three libraries."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from tinyq.formats.audio_recipe import LogMel, Mfcc
from tinyq.formula.expression import Expr, Formula, maximum
from tinyq.formula.loudness import quick_log, quick_root
from tinyq.frontends.audio.stages import Stages, check, like, of_type
from tinyq.graph import Array, Tensor
from tinyq.layers.builder import Output
from tinyq.layers.conversions import quantize
from tinyq.layers.signal import spectra
from tinyq.ops.signal.fft import radices
from tinyq.ops.signal.spectrum import ComplexMap

_LOG_FACTORS = {"natural": 1, "log10": 1 / math.log(10), "decibels": 10 / math.log(10)}
_SLANEY_KNEE_HZ, _SLANEY_KNEE_MELS, _SLANEY_MELS_PER_NEPER = 1000, 15, 27 / math.log(6.4)


@dataclass(frozen=True)
class Settings:
    """The keys of a recipe whose defaults depend on its convention."""

    fft_samples: int
    high_hz: float
    low_hz: float = 0
    center: bool = True
    power: int = 2
    mel_scale: str = "htk"
    mel_norm: str = "none"
    log: str = "decibels"
    log_offset: float = 0
    log_floor: float = 1e-10


_TF_SIGNAL = Settings(0, high_hz=3800, low_hz=125, center=False, power=1, log="natural", log_offset=1e-6, log_floor=0)


def settings_of(recipe: LogMel) -> Settings:
    usual = Settings(recipe.window_samples, recipe.sample_rate / 2)
    defaults = {
        "tf.signal": replace(_TF_SIGNAL, fft_samples=recipe.next_power_of_two),
        "torchaudio": usual,
        "librosa": replace(usual, mel_scale="slaney", mel_norm="slaney"),
    }[recipe.convention]
    given = {field.name: getattr(recipe, field.name) for field in fields(Settings)}
    own = replace(defaults, **{name: value for name, value in given.items() if value is not None})
    check(radices(own.fft_samples), f"fft_samples must be {spectra.FFT_LENGTHS}, such as 400 or 512")
    check(recipe.window_samples <= own.fft_samples, "window_samples must not exceed fft_samples")
    limit = recipe.sample_rate / 2
    check(own.low_hz < own.high_hz <= limit, f"low_hz must be below high_hz, and that at most {limit:g}")
    check(
        own.log_offset + own.log_floor > 1e-37, "log_offset or log_floor must be above 0, or silence has no logarithm"
    )
    return own


def frame_samples(recipe: LogMel) -> int:
    """tf.signal pads a window with zeros. The others put it in the middle of a frame as long as the FFT."""
    return recipe.window_samples if recipe.convention == "tf.signal" else settings_of(recipe).fft_samples


def mel_features(stage: Stages, recipe: LogMel, frame: Tensor, wanted: Tensor | None) -> Tensor:
    own = settings_of(recipe)
    weights = _filter_bank(recipe, own)
    check(weights.any(), "no bin of the FFT lies between low_hz and high_hz")
    first, last = np.flatnonzero(weights.any(axis=0))[[0, -1]].tolist()

    def strength(real: Expr, imaginary: Expr) -> Expr:
        power = real * real + imaginary * imaginary
        return power if own.power == 2 else quick_root(power)

    def logarithm(energy: Expr) -> Expr:
        energy = energy + own.log_offset if own.log_offset else energy
        natural = quick_log(maximum(energy, own.log_floor) if own.log_floor else energy)
        return natural if own.log == "natural" else natural * _LOG_FACTORS[own.log]

    b = stage("WINDOW")
    operands = [frame, b.constant("weights", _window(recipe, frame.size))]
    x = b.map(lambda x, weight: x.cast(np.float32) * weight, operands, b.temporary("frame", frame.shape, np.float32))
    x = spectra.real_fft(stage("RFFT"), x, Output(), fft_length=own.fft_samples)
    b, op = stage("ENERGY"), ComplexMap(Formula.of(strength, re=np.float32, im=np.float32))
    x = b.emit(op, [b.slice(x, {0: range(2 * first, 2 * last + 2)})], b.temporary_like("bins", (last + 1 - first,), x))
    x = spectra.band_sums(stage("FILTER_BANK"), x, weights[:, first : last + 1], of_type(np.float32))
    x = stage("LOG").map(logarithm, [x], b.temporary_like("log", x.shape, x))
    if isinstance(recipe, Mfcc):
        x = spectra.band_sums(stage("DCT"), x, _cosines(recipe), of_type(np.float32))
    if (recipe.mean, recipe.deviation) != (0, 1):
        x = stage("NORMALIZE").map(
            lambda v: (v - recipe.mean) / recipe.deviation, [x], b.temporary_like("normal", x.shape, x)
        )
    return x if wanted is None or wanted.dtype.kind == "f" else quantize(stage("QUANTIZE"), x, like(wanted))


def _window(recipe: LogMel, length: int) -> Array:
    """Periodic, except for an odd length in tf.signal. It also brings int16 samples between -1 and 1."""
    count, level = recipe.window_samples, 0.5 if recipe.window == "hann" else 0.54
    period = count - (count % 2 if recipe.convention == "tf.signal" else 0)
    curve = level - (1 - level) * np.cos(2 * np.pi * np.arange(count) / period) if count > 1 else np.ones(1)
    before = (length - count) // 2
    return np.pad(curve * recipe.gain / 2**15, (before, length - count - before)).astype(np.float32)


def _mels(hz: Array, scale: str) -> Array:
    """HTK's are left in other units than mels, since only their spacing matters."""
    if scale == "htk":
        return np.log1p(hz / 700)
    knees = hz / _SLANEY_KNEE_HZ
    return _SLANEY_KNEE_MELS * np.minimum(knees, 1) + _SLANEY_MELS_PER_NEPER * np.log(np.maximum(knees, 1))


def _hertz(mels: Array, scale: str) -> Array:
    if scale == "htk":
        return 700 * np.expm1(mels)
    above = np.maximum(mels - _SLANEY_KNEE_MELS, 0)
    return _SLANEY_KNEE_HZ * (mels - above) / _SLANEY_KNEE_MELS * np.exp(above / _SLANEY_MELS_PER_NEPER)


def _filter_bank(recipe: LogMel, own: Settings) -> Array:
    """Triangles whose peaks are evenly spaced in mels. Their sides are straight in mels for tf.signal, else in Hz."""
    bins = np.arange(own.fft_samples // 2 + 1) * recipe.sample_rate / own.fft_samples
    low, high = _mels(np.array([own.low_hz, own.high_hz]), own.mel_scale)
    peak_mels = np.linspace(low, high, recipe.channels + 2)[:, None]
    peak_hz = _hertz(peak_mels, own.mel_scale)
    at, peaks = (_mels(bins, own.mel_scale), peak_mels) if recipe.convention == "tf.signal" else (bins, peak_hz)
    rising, falling = (at - peaks[:-2]) / (peaks[1:-1] - peaks[:-2]), (peaks[2:] - at) / (peaks[2:] - peaks[1:-1])
    heights = 2 / (peak_hz[2:] - peak_hz[:-2]) if own.mel_norm == "slaney" else 1
    return (np.minimum(rising, falling).clip(0) * heights).astype(np.float32)


def _cosines(recipe: Mfcc) -> Array:
    """The orthonormal DCT-II, except that tf.signal leaves the first coefficient larger by the root of 2."""
    count = recipe.channels
    check(recipe.coefficients <= count, "coefficients must not exceed channels")
    matrix = np.cos(np.pi / count * np.outer(np.arange(recipe.coefficients), np.arange(count) + 0.5))
    matrix[0] /= 1 if recipe.convention == "tf.signal" else math.sqrt(2)
    return (matrix * math.sqrt(2 / count)).astype(np.float32)
