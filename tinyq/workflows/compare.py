"""`tinyq compare`: the reference against another interpreter, tensor by tensor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tinyq.errors import RequestError, ToolError
from tinyq.formats.audio_recipe import RecipeSource
from tinyq.formats.samples import SampleSource
from tinyq.graph import Array, Layer
from tinyq.model import LayerNumbers, Model, ModelSource, as_model, import_onnx
from tinyq.options import require_choice
from tinyq.reference import Reference
from tinyq.workflows.inputs import choose_inputs
from tinyq.workflows.interpreters import INTERPRETERS, describe, named_tensors, traces

DEFAULT_SAMPLES = 8
_ONNX_RUNTIME = "onnxruntime"

_DEFAULT_MODE = (
    "The interpreter ran its reference kernels. With no options it uses faster ones, which depend on the processor and "
    "round differently, so their outputs can differ from these and from any microcontroller's. To get these, pass it "
    "experimental_op_resolver_type=OpResolverType.BUILTIN_REF."
)


@dataclass(frozen=True)
class Difference:
    sample: int
    layer: Layer
    tensor: str
    element: tuple[int, ...]
    reference: float
    interpreter: float
    differing: int  # elements, of the tensor's `compared`
    compared: int

    def __str__(self) -> str:
        return (
            f"sample {self.sample}, {self.layer}, tensor {self.tensor!r}, element {list(self.element)}: tinyq gives "
            f"{self.reference}, the interpreter {self.interpreter} ({self.differing:,} of {self.compared:,} differ)"
        )


@dataclass(frozen=True)
class Nearness:
    differing: int  # elements of all tensors and samples, with each layer given the interpreter's inputs
    compared: int
    output_steps: float  # the largest difference in an output, with each running the whole model


@dataclass(frozen=True)
class Comparison:
    interpreter: str  # its package and version
    rounding: str
    samples: int
    tensors: int  # compared in each sample
    difference: Difference | None  # the first
    differing_outputs: int  # samples in which a difference reaches an output
    matching_rounding: str | None  # one under which every tensor of every sample is equal
    notes: tuple[str, ...]
    nearness: Nearness | None = None  # with onnxruntime, against which only more than a step is a `difference`

    @property
    def exact(self) -> bool:
        return self.difference is None and not (self.nearness and self.nearness.differing)


def _differences(name: str, model: Model, inputs: Sequence[Array]) -> Iterator[tuple[Difference | None, bool]]:
    """For each sample, its first difference, and whether an output differs."""
    graph, reference, tensors = model.graph, Reference(model.graph), named_tensors(model)
    with closing(traces(name, model, inputs)) as stream:
        for sample, found in enumerate(stream):
            values = reference.trace([array[sample : sample + 1] for array in inputs])
            first, reaches_output = None, False
            for index, tensor in tensors.items():
                ours, theirs = values[tensor].ravel(), found[index]
                if len(ours) != len(theirs):
                    raise ToolError(
                        f"{name} gives {len(theirs)} elements for {tensor}; export the model with fixed shapes"
                    )
                wrong = np.flatnonzero((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
                if len(wrong):
                    element = tuple(map(int, np.unravel_index(wrong[0], tensor.shape)))
                    pair = ours[wrong[0]].item(), theirs[wrong[0]].item()
                    layer = graph.producers[tensor].layer
                    first = first or Difference(sample, layer, tensor.name, element, *pair, len(wrong), tensor.size)
                    reaches_output |= tensor in graph.outputs
            yield first, reaches_output


def _matching_rounding(name: str, model: Model, inputs: Sequence[Array]) -> str | None:
    """Each interpreter has a rounding of its name, which is tried first; another version may follow another."""
    for rounding in dict.fromkeys([name, *INTERPRETERS]):
        if rounding != model.rounding:
            results = _differences(name, as_model(model, rounding=rounding), inputs)
            if not any(difference for difference, _ in results):
                return rounding
    return None


def _advice(difference: Difference, rounding: str | None) -> str:
    if rounding:
        return f"The two round {difference.layer.kind} differently. With --rounding {rounding} every tensor is equal."
    return f"No --rounding makes every tensor equal: tinyq does not have this interpreter's {difference.layer.kind}."


def _compare_onnx(model: Model, inputs: Sequence[Array], progress: Callable[[int, int], None] | None) -> Comparison:
    from tinyq.workflows.compare_onnx import Runtime

    runtime, total = Runtime(model), len(inputs[0])
    first, differing, output_steps = None, 0, []
    for index in range(total):
        sample = [array[index] for array in inputs]
        found = runtime.run(sample)
        for gap in runtime.layer_gaps(sample, found):
            steps = gap.steps
            differing += int(np.count_nonzero(steps))
            if first is None and len(wrong := np.argwhere(steps > 1)):
                element = tuple(wrong[0].tolist())
                pair = gap.ours[element].item(), gap.theirs[element].item()
                first = Difference(index, gap.layer, gap.name, element, *pair, len(wrong), steps.size)
        output_steps.append(runtime.output_steps(sample, found))
        if progress:
            progress(index + 1, total)
    nearness = Nearness(differing, total * sum(tensor.size for tensor in runtime.compared), max(output_steps))
    reaching = sum(map(bool, output_steps))
    return Comparison(runtime.version, "onnx", total, len(runtime.compared), first, reaching, None, (), nearness)


def compare(
    model: ModelSource,
    inputs: SampleSource | None = None,
    *,
    with_: str | None = None,
    rounding: str | None = None,
    outputs: LayerNumbers | None = None,
    layout: str | None = None,
    audio: RecipeSource | None = None,
    samples: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Runs both on the same samples, seeded ones by default, at the boundaries that the file has.

    With `audio`, both get the features that tinyq's front end makes of the sound.
    """
    model = as_model(model, rounding=rounding, io="model", outputs=outputs, layout=layout, audio=audio)
    is_onnx = model.front_end is import_onnx
    with_ = with_ or (_ONNX_RUNTIME if is_onnx else "tflm")
    require_choice("interpreter", with_, [*INTERPRETERS, _ONNX_RUNTIME])
    if is_onnx != (with_ == _ONNX_RUNTIME):
        raise RequestError(f"{with_} does not read this kind of model; leave out --with")
    arrays = choose_inputs(model, inputs, samples, seed, DEFAULT_SAMPLES)
    if is_onnx:
        return _compare_onnx(model, arrays, progress)
    interpreter, total = describe(with_), len(arrays[0])
    first, differing_outputs = None, 0
    for done, (difference, reaches_output) in enumerate(_differences(with_, model, arrays), start=1):
        first, differing_outputs = first or difference, differing_outputs + reaches_output
        if progress:
            progress(done, total)
    matching = _matching_rounding(with_, model, arrays) if first else model.rounding
    notes = (*([_advice(first, matching)] if first else []), *([_DEFAULT_MODE] if with_ != "tflm" else []))
    tensors = len(named_tensors(model))
    return Comparison(interpreter, model.rounding, total, tensors, first, differing_outputs, matching, notes)
