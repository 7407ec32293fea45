"""`tinyq.features`: what an audio front end makes of a clip, for training a model on exactly that."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tinyq.errors import RequestError
from tinyq.formats.audio_recipe import RecipeSource, read_recipe
from tinyq.formats.sample_audio import as_samples, read_sound
from tinyq.frontends.audio.front_end import build_front_end
from tinyq.graph import Array
from tinyq.model import ModelSource, as_model


def features(
    clip: str | os.PathLike[str] | ArrayLike,
    audio: RecipeSource,
    *,
    model: ModelSource | None = None,
    sample_rate: int | None = None,
) -> Array:
    """A row for each whole window, from reset. `clip` is a file, or one channel of int16 or of floats from -1 to 1.

    With `model`, the rows are in its input's type and scale. Otherwise they are int8, or float32 for log-mel and MFCC.
    An array is taken to be at the recipe's rate, unless `sample_rate` gives another.
    """
    listener = None if model is None else as_model(model, audio=audio).listener
    front_end = listener.front_end if listener else build_front_end(read_recipe(audio))
    rate = front_end.recipe.sample_rate
    if isinstance(clip, str | os.PathLike):
        try:
            return front_end.rows(front_end.hops(read_sound(Path(clip), rate)))
        except RequestError as error:
            raise RequestError(f"{clip}: {error}") from None
    sound = np.asarray(clip)
    if sound.ndim != 1:
        raise RequestError(
            f"a clip has one axis, of samples, and this has the shape {list(sound.shape)}; give one channel of one clip"
        )
    if sample_rate is not None and sample_rate < 1:
        raise RequestError(f"the sample rate is {sample_rate}; give the clip's samples per second, such as 44100")
    return front_end.rows(front_end.hops(as_samples(sound, sample_rate or rate, rate)))
