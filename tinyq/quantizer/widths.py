"""Decides which tensors have 8 bits and which 16, and marks each change with a QUANTIZE step."""

from dataclasses import replace

from tinyq.frontends.network import FILTERS, Network, Recorder, Step
from tinyq.graph import Tensor
from tinyq.layers.blockers import REPLACE_LAYER, Blocker, UnsupportedModel
from tinyq.quantizer.channels import is_real
from tinyq.quantizer.disjoint_sets import DisjointSets
from tinyq.quantizer.loops import turns
from tinyq.quantizer.operators import FIXED_SCALES, INTEGER_OPERATORS, KEEP_SCALE

FLOAT = 32
Widths = dict[Tensor, int]  # of the real tensors, in bits

_ARITHMETIC = frozenset({"ADD", "SUB", "MUL", "RESHAPE"})
_STATISTICS = _ARITHMETIC | KEEP_SCALE | {"SQUARED_DIFFERENCE", "MEAN", "SUM", "RSQRT"}
_CONVERSIONS = ("CAST", "DEQUANTIZE")


def _is_exact(step: Step) -> bool:
    """It works on indices or flags, or makes them from floats that are not to be rounded first."""
    return step.kind in _CONVERSIONS or not any(map(is_real, step.inputs))


def require_integer_forms(network: Network) -> None:
    def has_form(step: Step) -> bool:
        if step.kind in FILTERS:
            return all(tensor.is_constant for tensor in step.inputs[1:])
        return step.kind in (*INTEGER_OPERATORS, "CURVE", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", *_CONVERSIONS)

    lacking = {step.layer: step.kind for step in network.steps if not has_form(step)}
    if lacking:
        rule = "a layer has an integer form in tflite-micro"
        raise UnsupportedModel([Blocker(layer, rule, f"none for {k}", REPLACE_LAYER) for layer, k in lacking.items()])


def _normalizations(network: Network) -> set[Step]:
    """The arithmetic around each RSQRT, as far as the filters. A variance needs more than 8 bits."""
    sets, steps = DisjointSets[Tensor](), [step for step in network.steps if step.kind in _STATISTICS]
    members = {step.output for step in steps}
    for step in steps:
        sets.join([step.output, *(tensor for tensor in step.variables if tensor in members)])
    wide = {sets.root(step.output) for step in steps if step.kind == "RSQRT"}
    return {step for step in steps if sets.root(step.output) in wide}


def _memories(network: Network) -> set[Step]:
    """The arithmetic by which a loop carries a value from turn to turn, where rounding errors would add up."""
    first = {step: steps[0] for steps in turns(network) for step in steps if step.kind in _ARITHMETIC}
    after: dict[Step, set[Step]] = {role: set() for role in first.values()}
    for step, role in first.items():
        after[role].update(first[own] for own in network.consumers[step.output] if own in first)
    for between in after:  # Warshall's transitive closure; a step that then comes after itself is on a cycle
        for reached in (reached for reached in after.values() if between in reached):
            reached |= after[between]
    return {step for step, role in first.items() if role in after[role]}


def _final_logarithms(network: Network) -> set[Tensor]:
    """An int8 LOG_SOFTMAX stops at -16, which a confident classifier passes."""
    ends = (step for step in network.steps if step.output in network.outputs and not network.consumers[step.output])
    return {step.output for step in ends if step.kind == "LOG_SOFTMAX"}


def assign_widths(network: Network, bits: int, keeps_floats: bool) -> tuple[Network, Widths]:
    """The float inputs are quantized first, to `bits`. The outputs end with that width too, but for logarithms."""
    wide = _normalizations(network) | _memories(network)
    float_ends = _final_logarithms(network) if keeps_floats else set()
    widths = {tensor: FLOAT for tensor in network.inputs if is_real(tensor)}
    fixed: dict[Tensor, object] = {}  # the scales that operators dictate
    copies: dict[tuple[Tensor, int], Tensor] = {}

    def converted(r: Recorder, tensor: Tensor, width: int, frees_scale: bool = False) -> Tensor:
        if tensor not in widths or width == FLOAT == widths[tensor]:
            return tensor
        if widths[tensor] == FLOAT and width != bits:
            tensor = converted(r, tensor, bits)
        if (widths[tensor] != width or frees_scale) and (tensor, width) not in copies:
            copies[tensor, width] = copy = r.add("DEQUANTIZE" if width == FLOAT else "QUANTIZE", [tensor], tensor.shape)
            widths[copy] = width
        return copies[tensor, width] if widths[tensor] != width or frees_scale else tensor

    def rule(r: Recorder, step: Step) -> Tensor:
        width = 16 if network.producers[step.output] in wide else bits
        given = [widths.get(tensor) for tensor in step.variables]
        if step.kind in KEEP_SCALE and FLOAT not in given:
            width = min(width, max(filter(None, given), default=width))
        width = min(width, max(INTEGER_OPERATORS.get(step.kind, (width,))))
        if _is_exact(step) or step.output in float_ends:
            width = FLOAT
        scales = {fixed.get(tensor) for tensor in step.inputs if is_real(tensor) and step.kind in KEEP_SCALE}
        inputs = [converted(r, tensor, width, len(scales) > 1 and tensor in fixed) for tensor in step.inputs]
        r.steps.append(replace(step, inputs=tuple(inputs)))
        if is_real(step.output):
            widths[step.output] = width
        if scale := FIXED_SCALES.get((step.kind, width)) or (step.kind in KEEP_SCALE and fixed.get(inputs[0])):
            fixed[step.output] = scale
        is_integer_end = step.output in network.outputs and step.output not in float_ends
        return converted(r, step.output, bits) if is_integer_end else step.output

    return network.rewritten(rule), widths
