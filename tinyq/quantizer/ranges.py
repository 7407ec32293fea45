"""Chooses each tensor's scale and zero point, by the error that they cause at the model's outputs.

A narrow range rounds finely but clips. Both errors are weighted by the gradient. Where a sigmoid, a softmax or another
curve reads the tensor, clipping is judged after that, since a curve may be flat far out and a gradient cannot tell.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.frontends.network import SELECTIONS, Network, Step
from tinyq.graph import Array, Quantization, Tensor
from tinyq.layers.scaling import activation_bounds, float32
from tinyq.ops.elementwise import Map
from tinyq.quantizer.channels import channel_count
from tinyq.quantizer.curves import map_node
from tinyq.quantizer.disjoint_sets import DisjointSets
from tinyq.quantizer.loops import turns
from tinyq.quantizer.operators import FIXED_SCALES, KEEP_SCALE
from tinyq.quantizer.tracing import Values
from tinyq.quantizer.widths import FLOAT, Widths

_LIMITS = np.linspace(0, 1, 17) ** 1.5  # where clipping is tried, as shares of the extreme value
_TAIL_STEPS = np.arange(3)
_THINNING = 0.75  # most tails fall off faster past the samples than among them, as a Gaussian's does
_CANDIDATES = 2.0 ** -np.linspace(0, 8, 193)
_LARGEST_ERROR = 1e9  # stands for the NaN or infinity of a curve that is clipped at a pole
_MOST_ROOM = 2.0
_INSURANCE = 1 / 12  # of the mean rounding loss: the most that a tensor may add, for more room


def tail_length(peaks: Array) -> Array:
    """How far the highest samples' peaks lie above the next one's, on average: the scale of an exponential tail."""
    highest = np.sort(peaks, axis=0)[-max(4, len(peaks) // 8) :]
    return (highest[1:] - highest[0]).mean(axis=0)


@dataclass(frozen=True)
class _Use:
    """Values, what they become, and the gradient there."""

    values: Array
    results: Array
    gradient: Array
    curve: Callable[[Array], Array]
    is_elementwise: bool = True

    def clipping_losses(self, limits: Array, sign: int) -> Array:
        """The errors of one sample may add up or be unrelated. One random gradient cannot tell, so both count."""
        power = np.square(self.gradient)
        power = (power + power.reshape(-1, power.shape[-1]).mean(axis=0)) / 2
        x, losses = self.values * sign, []
        parts = [x, self.results, self.gradient, power, np.arange(len(x), dtype=np.int32)[:, None, None]]
        x, y, gradient, power, samples = (np.broadcast_to(part, x.shape).ravel() for part in parts)
        limits = limits.astype(np.float32)
        levels = self.curve(limits * sign) if self.is_elementwise else limits
        for limit, level in zip(limits, levels, strict=True):
            if self.is_elementwise:
                beyond = np.flatnonzero(x > limit)
                x, y, gradient, power, samples = (part[beyond] for part in (x, y, gradient, power, samples))
            else:
                level = self.curve(np.minimum(x, limit).reshape(self.values.shape) * sign).ravel()
            errors = np.fmin(level - y, _LARGEST_ERROR).clip(min=-_LARGEST_ERROR)
            together = np.square(np.bincount(samples, gradient * errors)).sum()
            losses.append((together + (power * np.square(errors, dtype=float)).sum()) / 2)
        return np.array(losses)


def _softmax(x: Array) -> Array:
    terms = np.exp(x - x.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True)


def _use(network: Network, tensor: Tensor, values: Values, gradients: Values) -> _Use:
    def rows(own: Values, of: Tensor) -> Array:
        return own[of].reshape(len(own[of]), -1, channel_count(tensor))

    step, x = network.only_consumer(tensor), rows(values, tensor)
    if step and step.output in gradients and step.variables == [tensor]:
        node, beta = map_node(step), np.float32(step.options.get("beta", 1))
        if step.kind == "SOFTMAX":
            return _Use(x, rows(values, step.output), rows(gradients, step.output), lambda x: _softmax(x * beta), False)
        if node and isinstance(op := node.op, Map):

            def curve(x: Array) -> Array:
                return op.formula.evaluate(*(x if t.data is None else t.data.flat[0] for t in node.inputs))[0]

            return _Use(x, rows(values, step.output), rows(gradients, step.output), curve)
    return _Use(x, x, rows(gradients, tensor), np.asarray)


def _side(uses: Sequence[_Use], sign: int, ceiling: float) -> tuple[Array, Array]:
    """Limits for one end of the range, from the widest down, and the loss to expect of each on new samples.

    Under an exponential tail, a limit k tail lengths lower clips e^k times as much. So the many values beyond the
    lower limits speak for the few beyond this one, or for none that were seen.
    """
    peaks = np.max([(use.values * sign).max(axis=(1, 2)) for use in uses], axis=0).clip(min=0)
    extreme, tail = float(peaks.max()), float(tail_length(peaks)) * _THINNING
    if extreme == 0:
        return np.zeros(1), np.zeros(1)
    roots = np.sqrt(sum(use.clipping_losses(_LIMITS * extreme, sign) for use in uses))
    limits = np.append(min(extreme + tail * _TAIL_STEPS[-1], max(ceiling, extreme)) * _CANDIDATES, 0)
    lowered = np.interp(limits[:, None] - tail * _TAIL_STEPS, _LIMITS * extreme, roots)
    return limits, (np.square(lowered) * np.exp(-_TAIL_STEPS)).mean(axis=1)


def covering(low: float, high: float, bits: int) -> Quantization:
    """The finest scale whose range holds these, and 0."""
    low, high = min(low, 0), max(high, 0)
    if bits > 8:
        return Quantization((float32(max(-low, high) / 32767) or 2.0**-15,))
    scale = float32((high - low) / 255) or 2.0**-8
    return Quantization((scale,), round(-128 - low / scale))


def _lattice(arrays: Sequence[Array]) -> tuple[float, float] | None:
    """The range of values, such as pixels, that already lie on the steps of an int8."""
    ends = min(float(x.min()) for x in arrays), max(float(x.max()) for x in arrays)
    steps = np.concatenate([x[x != 0][:4096] for x in arrays]) / covering(*ends, 8).scale
    return ends if len(np.unique(steps)) >= 32 and np.var(steps - np.rint(steps)) < 1 / 200 else None


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    bits: int
    rounding_loss: float
    bounds: tuple[float, float]  # past which no sample can go

    def widened(self, mean_loss: float) -> Quantization:
        """Leaves room for samples unlike any that were seen: the more, the less its rounding matters beside others'."""
        share = max(self.rounding_loss / (mean_loss or 1), 1e-9) if self.bits == 8 else 1e-9
        room = min(math.sqrt(1 + _INSURANCE / (share * (1 + share))), _MOST_ROOM)
        return covering(max(self.low * room, self.bounds[0]), min(self.high * room, self.bounds[1]), self.bits)


def _best(network: Network, tensors: Sequence[Tensor], bits: int, values: Values, gradients: Values) -> _Range:
    """Tensors that are only passed on within the group count where they end up."""
    steps = [network.producers[tensor] for tensor in tensors]
    tables = [np.asarray(t.data) for step in steps for t in _shown_constants(step)]
    last = [t for t in tensors if t in network.outputs or any(s.kind not in SELECTIONS for s in network.consumers[t])]
    if bits == 8 and (exact := _lattice([values[tensor] for tensor in last] + tables)):
        return _Range(*exact, bits, 0, exact)
    uses = [_use(network, tensor, values, gradients) for tensor in last]
    ceiling = max(activation_bounds(s.activation)[1] for s in steps if _starts(s, tensors))
    (lows, low_losses), (highs, high_losses) = _side(uses, -1, np.inf), _side(uses, 1, ceiling)
    power = sum(float(np.square(gradients[t][values[t] != 0], dtype=float).sum()) for t in last)
    steps_of = np.add.outer(lows, highs) / 255 if bits == 8 else np.maximum.outer(lows, highs) / 32767
    rounding = power * np.square(steps_of) / 12
    best = np.unravel_index((np.add.outer(low_losses, high_losses) + rounding).argmin(), rounding.shape)
    low = float(min([-lows[best[0]], *(table.min() for table in tables)]))
    high = float(max([highs[best[1]], *(table.max() for table in tables)]))
    return _Range(low, high, bits, float(rounding[best]), (-math.inf, max(ceiling, high)))


def _starts(step: Step, tensors: Sequence[Tensor]) -> bool:
    return step.kind not in KEEP_SCALE or not set(step.variables) & set(tensors)


def _shown_constants(step: Step) -> list[Tensor]:
    """Those that an output takes its values from, such as a table of embeddings."""
    shows = step.kind in ("GATHER", "CONCATENATION", "PACK")
    return [tensor for tensor in step.inputs if shows and tensor.is_constant and tensor.dtype.kind == "f"]


def choose_scales(
    network: Network, widths: Widths, values: Values, gradients: Values, advance: Callable[[float], None]
) -> dict[Tensor, Quantization]:
    """Steps that pass values on keep their scale, and so do all turns of a loop, where the operators allow."""
    sets, steps = DisjointSets[Tensor](), [step for step in network.steps if widths.get(step.output, FLOAT) != FLOAT]
    for step in (step for step in steps if step.kind in KEEP_SCALE):
        sets.join([*(tensor for tensor in step.variables if tensor in widths), step.output])
    dictated = {sets.root(s.output): own for s in steps if (own := FIXED_SCALES.get((s.kind, widths[s.output])))}
    for alike in turns(network):
        whole = [step.inputs for step in alike if len(step.variables) == len(alike[-1].variables)]
        for tensors in ([step.output for step in alike], *zip(*whole, strict=False)):
            free = [t for t in tensors if widths.get(t, FLOAT) != FLOAT and sets.root(t) not in dictated]
            sets.join(tensor for tensor in free if widths[tensor] == widths[free[-1]])
    groups: dict[Tensor, list[Tensor]] = {}
    for step in steps:
        groups.setdefault(sets.root(step.output), []).append(step.output)
    ranges = {}
    for count, (root, group) in enumerate(groups.items(), 1):
        if root not in dictated:
            ranges[root] = _best(network, group, widths[root], values, gradients)
        advance(count / len(groups))
    losses = [own.rounding_loss for own in ranges.values() if own.bits == 8]
    mean_loss = sum(losses) / max(len(losses), 1)
    return {t: dictated.get(root) or ranges[root].widened(mean_loss) for root, group in groups.items() for t in group}
