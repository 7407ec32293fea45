"""The order of the quantizer's stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.errors import RequestError
from tinyq.frontends.network import Network, Step
from tinyq.frontends.tflite.networks import write_network
from tinyq.graph import Array, Layer, Tensor
from tinyq.quantizer.channels import is_real
from tinyq.quantizer.curves import join_curves
from tinyq.quantizer.equalizing import equalize
from tinyq.quantizer.folding import fold
from tinyq.quantizer.integer_network import IntegerNetwork, takes_nibbles
from tinyq.quantizer.ranges import choose_scales
from tinyq.quantizer.sensitivity import sensitivities
from tinyq.quantizer.spelling import dense_as_convolution, respell
from tinyq.quantizer.tracing import Values, trace
from tinyq.quantizer.widths import assign_widths, require_integer_forms


@dataclass(frozen=True)
class Settings:
    activation_bits: int = 8
    weight_bits: int = 8
    keeps_floats: bool = True  # at the inputs and outputs


def _checked_trace(network: Network, inputs: Sequence[Array]) -> Values:
    values = trace(network, inputs)
    for step in network.steps:
        if not np.isfinite(values[step.output]).all():
            raise RequestError(
                f"{step.layer} of the float model gives NaN or infinity for these samples; "
                "check its weights, and that the samples are scaled as in training"
            )
    return values


def _with_ports(built: IntegerNetwork, names: Sequence[str], keeps_floats: bool) -> Network:
    steps, inputs, outputs = list(built.steps), list(built.network.inputs), []
    for tensor, name in zip(built.network.outputs, names, strict=True):
        held, layer = built.held[tensor], steps[-1].layer
        if keeps_floats and is_real(tensor) and not is_real(held):
            steps.append(Step("DEQUANTIZE", (held,), held := Tensor(name, tensor.shape, tensor.dtype), {}, layer))
        outputs.append(held)
    for position, tensor in enumerate(() if keeps_floats else inputs):
        readers = [step for step in steps if tensor in step.inputs]
        if [step.kind for step in readers] == ["QUANTIZE"]:
            inputs[position] = readers[0].output
            steps.remove(readers[0])
    return Network(tuple(steps), tuple(inputs), tuple(outputs))


def quantize_network(
    network: Network,
    names: Sequence[str],
    inputs: Sequence[Array],
    settings: Settings,
    advance: Callable[[float], None],
) -> tuple[bytes, dict[Layer, float]]:
    """The .tflite file, and each layer's loss. `names` are the outputs'. `advance` is told the share that is done."""
    bits = settings.activation_bits
    network = join_curves(fold(respell(network, bits)), bits)
    if not network.steps:
        raise RequestError("the model gives its inputs unchanged, so there is nothing to quantize; convert it as it is")
    require_integer_forms(network)
    inputs = [array.astype(tensor.dtype, copy=False) for array, tensor in zip(inputs, network.inputs, strict=True)]
    network = equalize(network, _checked_trace(network, inputs))
    advance(0.1)
    if settings.weight_bits == 4:
        network = network.rewritten(lambda r, step: dense_as_convolution(r, step) if takes_nibbles(step) else None)
    network, widths = assign_widths(network, bits, settings.keeps_floats)
    values = trace(network, inputs)
    gradients = sensitivities(network, values)
    advance(0.3)
    scales = choose_scales(network, widths, values, gradients, lambda share: advance(0.3 + 0.3 * share))
    built = IntegerNetwork(network, widths, scales, values, settings.weight_bits)
    built.build(lambda share: advance(0.6 + 0.3 * share))
    data = write_network(_with_ports(built, names, settings.keeps_floats), built.nibbles)
    return data, built.losses(gradients)
