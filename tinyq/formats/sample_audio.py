"""Reads sound as a device's microphone gives it: one channel of int16 at the front end's rate."""

from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Array

AUDIO_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
_FULL_SCALE = 2**15
_IMPLAUSIBLE_PEAK = 4  # float files may overshoot full scale, but not by this much
_CANCELLED = 0.01  # of the channels' power, that is left in their average


def read_sound(path: Path, sample_rate: int) -> Array:
    """Channels are averaged."""
    import soundfile

    try:
        with path.open("rb") as file:
            frames, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except OSError as error:
        raise RequestError(f"cannot be read: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise RequestError(f"cannot be read as sound ({error.error_string}); save it again as a WAV file") from error
    if not frames.size:
        raise RequestError("holds no samples, as when a recorder stops before it has written the header; save it again")
    mixed = frames.mean(axis=1)
    if mixed.var() < _CANCELLED * frames.var(axis=0).mean():
        raise RequestError("its channels cancel each other out, so one is inverted; save a single channel")
    return as_samples(mixed, rate, sample_rate)


def as_samples(sound: Array, rate: int, wanted_rate: int) -> Array:
    """Of one channel: int16, or floats from -1 to 1."""
    if sound.dtype.kind == "f":
        if not (peak := np.abs(sound).max(initial=0)) < _IMPLAUSIBLE_PEAK:
            raise RequestError(f"float samples lie between -1 and 1, but one is {peak:g}; scale them, or give int16")
        real = sound.astype(np.float64) * _FULL_SCALE
    elif sound.dtype.kind == "i" and sound.dtype.itemsize > 1 and np.array_equal(sound, sound.astype(np.int16)):
        real = sound.astype(np.float64)
    else:
        raise RequestError(f"samples are int16, or floats from -1 to 1; found {sound.dtype}, so convert them")
    if rate != wanted_rate and real.size:
        import soxr

        real = soxr.resample(real, rate, wanted_rate)
    return np.rint(real).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
