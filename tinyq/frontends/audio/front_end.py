"""A front end: the graph that takes a hop of samples and gives a row of features, and what it makes of a whole clip."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinyq.errors import RequestError
from tinyq.formats.audio_recipe import LogMel, Micro, Recipe
from tinyq.frontends.audio.mel import frame_samples, mel_features, settings_of
from tinyq.frontends.audio.micro import micro_features
from tinyq.frontends.audio.stages import Stages
from tinyq.graph import Array, Graph, Layer, Tensor
from tinyq.integers import ceil_div
from tinyq.layers.builder import Output
from tinyq.layers.signal.framing import framer
from tinyq.reference import Reference

_BATCH_ROWS = 128


@dataclass(frozen=True, eq=False)
class AudioFrontEnd:
    recipe: Recipe
    graph: Graph
    layers: tuple[Layer, ...]
    frame: Tensor  # the framer's results, from which the other stages start
    is_whole: Tensor

    @property
    def row(self) -> Tensor:
        return self.graph.outputs[0]

    @property
    def idle_hops(self) -> int:
        """Those before the first whole window, whose rows mean nothing."""
        return ceil_div(self.frame.size, self.recipe.hop_samples) - 1

    @property
    def margin(self) -> int:
        """Samples that a library adds at each end of a clip, to centre its windows on the hops."""
        return self.frame.size // 2 if isinstance(self.recipe, LogMel) and settings_of(self.recipe).center else 0

    def samples_for(self, rows: int) -> int:
        """The length of the shortest clip that gives so many."""
        return max((rows - 1) * self.recipe.hop_samples + self.frame.size - 2 * self.margin, 1)

    def require_rows(self, clip: Array, rows: int, purpose: str) -> None:
        if len(clip) < (needed := self.samples_for(rows)):
            found, wanted = (f"{n / self.recipe.sample_rate:.3f} s ({n:,} samples)" for n in (len(clip), needed))
            raise RequestError(f"the clip is too short: it has {found}, and {purpose} takes {wanted}; record more")

    def hops(self, clip: Array) -> Array:
        """What a device has to hear to give a row for each whole window of an int16 clip, and no more."""
        self.require_rows(clip, 1, "one window")
        reflects = isinstance(self.recipe, LogMel) and self.recipe.convention == "torchaudio"
        clip, hop = np.pad(clip, self.margin, "reflect" if reflects else "constant"), self.recipe.hop_samples
        count = self.idle_hops + 1 + (len(clip) - self.frame.size) // hop
        return np.pad(clip, (0, hop))[: count * hop].reshape(count, hop)

    def rows(self, hops: Array) -> Array:
        """The graph's results after the idle hops. Only a node with state needs its frames one at a time."""
        frames = sliding_window_view(hops.ravel(), self.frame.size)[:: self.recipe.hop_samples]
        nodes = [node for node in self.graph.nodes if node.layer is not self.layers[0]]
        steps = [Graph((node,), _activations(node.inputs), _activations(node.outputs)) for node in nodes]
        references, parts = list(map(Reference, steps)), []
        for first in range(0, len(frames), _BATCH_ROWS):
            batch = frames[first : first + _BATCH_ROWS]
            values = {self.frame: batch, self.is_whole: np.ones(len(batch), np.uint8)}
            for step, reference in zip(steps, references, strict=True):
                values |= zip(step.outputs, reference.run([values[tensor] for tensor in step.inputs]), strict=True)
            parts.append(values[self.row])
        return np.concatenate(parts)


def _activations(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor for tensor in tensors if tensor.is_activation)


def build_front_end(recipe: Recipe, wanted: Tensor | None = None, first_layer: int = 0) -> AudioFrontEnd:
    """Features get the type and scale of `wanted`. Without it they are int8 from an integer recipe, or else float32."""
    stage, samples = Stages(first_layer), Tensor("samples", (recipe.hop_samples,), np.dtype(np.int16))
    size = frame_samples(recipe) if isinstance(recipe, LogMel) else recipe.window_samples
    frame, is_whole = framer(stage("FRAMER"), samples, Output(shape=(size,)), size=size, step=recipe.hop_samples)
    if isinstance(recipe, LogMel):
        row = mel_features(stage, recipe, frame, wanted)
    else:
        assert isinstance(recipe, Micro)
        row = micro_features(stage, recipe, frame, is_whole, wanted)
    graph = Graph(tuple(stage.builder.nodes), (samples,), (row,))
    return AudioFrontEnd(recipe, graph, tuple(stage.layers), frame, is_whole)
