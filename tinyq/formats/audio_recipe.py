"""Audio recipes: which features a model listens to. docs/audio.md explains each key."""

import difflib
import math
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.inspect import LiteralType, StructType, UnionType, type_info

from tinyq.errors import RequestError
from tinyq.formula.loudness import LARGEST_DIVISOR

VERSION = 1
_Samples = Annotated[int, Meta(ge=1, le=16384)]
_Count = Annotated[int, Meta(ge=1, le=1024)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_Positive = Annotated[float, Meta(ge=1e-9, le=1e9)]


class Recipe(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True, tag_field="features"):
    sample_rate: Annotated[int, Meta(ge=100, le=384_000)] = 16000
    window_samples: _Samples
    hop_samples: _Samples
    channels: _Count
    stride_hops: _Count | None = None
    channels_first: bool = False

    @property
    def next_power_of_two(self) -> int:
        return 2 ** math.ceil(math.log2(self.window_samples))


class Micro(Recipe, frozen=True, kw_only=True):
    """What tflite-micro's two integer front ends share."""

    window_samples: Annotated[int, Meta(ge=33, le=16384)] = 480
    channels: _Count = 40
    low_hz: _Amount = 125.0
    high_hz: _Amount = 7500.0
    smoothing_bits: Annotated[int, Meta(ge=0, le=16)] = 10
    even_smoothing: _Share = 0.025
    odd_smoothing: _Share = 0.06
    min_signal_remaining: _Share = 0.05
    pcan: bool = True
    pcan_strength: _Share = 0.95
    pcan_offset: _Positive = 80.0
    pcan_gain_bits: Annotated[int, Meta(ge=12, le=31)] = 21
    log_scale_shift: Annotated[int, Meta(ge=0, le=10)] = 6
    divisor: Annotated[int, Meta(ge=1, le=LARGEST_DIVISOR)] = 666


class MicroSpeech(Micro, frozen=True, kw_only=True, tag="micro-speech"):
    hop_samples: _Samples = 320


class MicroWakeWord(Micro, frozen=True, kw_only=True, tag="microwakeword"):
    hop_samples: _Samples = 160


class LogMel(Recipe, frozen=True, kw_only=True, tag="log-mel"):
    """None stands for the convention's own default."""

    convention: Literal["tf.signal", "torchaudio", "librosa"]
    gain: _Positive = 1.0
    window: Literal["hann", "hamming"] = "hann"
    fft_samples: _Samples | None = None
    center: bool | None = None
    power: Literal[1, 2] | None = None
    low_hz: _Amount | None = None
    high_hz: _Amount | None = None
    mel_scale: Literal["htk", "slaney"] | None = None
    mel_norm: Literal["none", "slaney"] | None = None
    log: Literal["natural", "log10", "decibels"] | None = None
    log_offset: _Amount | None = None
    log_floor: _Amount | None = None
    mean: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0.0
    deviation: _Positive = 1.0


class Mfcc(LogMel, frozen=True, kw_only=True, tag="mfcc"):
    coefficients: _Count


PRESETS: dict[str, Recipe] = {"micro-speech": MicroSpeech(), "microwakeword": MicroWakeWord()}
_KINDS = {kind.__struct_config__.tag: kind for kind in (MicroSpeech, MicroWakeWord, LogMel, Mfcc)}
RecipeSource = Recipe | str | os.PathLike[str]


def read_recipe(source: RecipeSource) -> Recipe:
    """A preset by its name, or a TOML file."""
    if isinstance(source, Recipe):
        return source
    if not isinstance(source, str | os.PathLike):
        raise RequestError(f"--audio takes {', '.join(PRESETS)} or a recipe file, not {type(source).__name__}")
    if source in PRESETS:
        return PRESETS[str(source)]
    try:
        return _recipe_of(tomllib.loads(Path(source).read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise RequestError(f"{source} is not an audio recipe, which is TOML text; save it as UTF-8") from None
    except OSError as error:
        raise RequestError(f"--audio takes {', '.join(PRESETS)} or a recipe file; {source}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise RequestError(f"{source} is not an audio recipe: {error}; docs/audio.md lists the keys") from None


def _recipe_of(keys: dict[str, Any]) -> Recipe:
    """msgspec checks types and bounds. Its messages offer no choices, so names and words are checked first."""
    if (version := keys.pop("version", None)) != VERSION:
        found = "it has no version" if version is None else f"its version is {version!r}"
        raise ValueError(f"{found}, and this tinyq reads files with `version = {VERSION}`")
    _require_word("features", name := keys.pop("features", None), tuple(_KINDS))
    info = type_info(_KINDS[name])
    assert isinstance(info, StructType)
    types = {field.name: field.type for field in info.fields}
    for key, value in keys.items():
        if key not in types:
            guesses = (f" (did you mean {near}?)" for near in difflib.get_close_matches(key, types, 1))
            raise ValueError(f"{name} has no key {key}{''.join(guesses)}")
        own = types[key]
        if isinstance(words := own.types[0] if isinstance(own, UnionType) else own, LiteralType):
            _require_word(key, value, words.values)
    return msgspec.convert(keys, _KINDS[name])


def _require_word(key: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        found = "is missing" if value is None else f"is {value!r}"
        raise ValueError(f"{key} {found}, and must be one of {', '.join(map(repr, choices))}")
