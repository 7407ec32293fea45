"""A front end before a model: how rows of features fill the model's input, and when the model runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinyq.errors import RequestError
from tinyq.formats.audio_recipe import Micro, Recipe
from tinyq.frontends.audio.front_end import AudioFrontEnd, build_front_end
from tinyq.frontends.audio.micro import REAL_UNIT
from tinyq.graph import Array, Graph, Layer, Tensor

_SCALE_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Listener:
    front_end: AudioFrontEnd
    input: Tensor  # the model's
    stride: int  # hops from one run to the next
    has_memory: bool  # the model does

    @property
    def recipe(self) -> Recipe:
        return self.front_end.recipe

    @property
    def rows(self) -> int:
        return self.input.size // self.front_end.row.size

    @property
    def hops_to_first_run(self) -> int:
        return self.front_end.idle_hops + self.rows

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The last has no nodes: it stands for what NAME_listen does itself."""
        *_, last = self.front_end.layers
        return (*self.front_end.layers, Layer(last.index + 1, "QUEUE", "audio/queue"))

    @cached_property
    def queue(self) -> Tensor:
        """State: the latest rows, in a ring."""
        shape = self.rows, self.front_end.row.size
        return Tensor("audio/queue", shape, self.input.dtype, initial=np.zeros(shape, self.input.dtype))

    @cached_property
    def counters(self) -> Tensor:
        """State: the hops until the next run, the ring's oldest row, and whether the last hop led to a run."""
        initial = np.array([self.hops_to_first_run, 0, 0], np.int32)
        return Tensor("audio/counters", initial.shape, initial.dtype, initial=initial)

    def inputs(self, features: Array) -> Array:
        """The model's input in each run."""
        stretches = sliding_window_view(features, self.rows, axis=0)[:: self.stride]
        return (stretches if self.recipe.channels_first else stretches.swapaxes(1, 2)).reshape(-1, *self.input.shape)

    def seconds(self, runs: int) -> Array:
        """When, in a clip, the last window of each run ends."""
        front_end, last_rows = self.front_end, self.rows - 1 + self.stride * np.arange(runs)
        return (last_rows * self.recipe.hop_samples + front_end.frame.size - front_end.margin) / self.recipe.sample_rate

    @property
    def warnings(self) -> tuple[str, ...]:
        own = self.input.quantization
        if not isinstance(self.recipe, Micro) or own is None or self.input.dtype.itemsize > 1:
            return ()
        scale = self.recipe.divisor / 256 * REAL_UNIT
        if abs(own.scale / scale - 1) < _SCALE_TOLERANCE and own.zero_point == np.iinfo(self.input.dtype).min:
            return ()
        low, high = self.input.real(np.array([np.iinfo(self.input.dtype).min, np.iinfo(self.input.dtype).max]))
        found = f"the audio front end stores features from 0 to {255 * scale:.3g}, and the model's input runs from"
        return (f"{found} {low:.3g} to {high:.3g}; was the model trained on these features?",)


def build_listener(recipe: Recipe, model: Graph, first_layer: int) -> Listener:
    tensor = model.inputs[0]
    if len(model.inputs) > 1:
        raise RequestError(f"an audio front end fills one input, and this model has {len(model.inputs)}")
    if tensor.dtype.kind != "f" and not tensor.quantization:
        remedy = "if it takes samples and makes its own features, leave out --audio"
        raise RequestError(
            f"the model's {tensor.dtype} input has no scale, so features cannot be stored in it; {remedy}"
        )
    front_end = build_front_end(recipe, tensor, first_layer)
    rows = _rows_of(tensor, front_end.row.size, recipe.channels_first)
    if model.state and recipe.stride_hops not in (None, rows):
        raise RequestError(f"a model with state hears each row once, so it runs every {rows} hops; remove stride_hops")
    return Listener(front_end, tensor, rows if model.state else recipe.stride_hops or 1, bool(model.state))


def _rows_of(tensor: Tensor, width: int, channels_first: bool) -> int:
    axes = [size for size in tensor.shape if size > 1]
    rows, ends = tensor.size // width, (axes[:1], axes[-1:])
    if tensor.size % width == 0 and (len(axes) < 2 or width == 1 or ends[not channels_first] == [width]):
        return rows
    if [width] in ends:
        remedy = f"set channels_first = {str(not channels_first).lower()} in a recipe, if time is the other axis"
    else:
        remedy = "give --audio the front end that the model was trained with"
    raise RequestError(
        f"the audio front end does not fit the model: it gives rows of {width} features, and the input has the shape "
        f"{list(tensor.shape)}; {remedy}"
    )
