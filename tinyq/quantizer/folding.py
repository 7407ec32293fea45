"""Folds constant gains, offsets and rectifiers into the filters beside them, so that there is less to round.

A step that is folded away stays for now as a RESHAPE that changes nothing, so each tensor keeps its consumers.
"""

from dataclasses import dataclass, replace

import numpy as np

from tinyq.frontends.network import FILTERS, RECTIFIERS, Network, Recorder, Step
from tinyq.graph import Array, Tensor
from tinyq.quantizer.channels import after_affine, before_affine, carried, channel_count, is_real
from tinyq.quantizer.loops import beginnings, turns

_TAKE_RECTIFIERS = FILTERS | {"ADD", "SUB", "MUL"}
_KEEP_ORDER = ("RESHAPE", "TRANSPOSE", "SLICE", "MAX_POOL_2D", "REDUCE_MAX")
_NEED_POSITIVE_GAIN = ("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "PADV2")
Edits = list[Step] | None  # steps to put in the place of those with the same outputs, or None if there is no way


def _affine(step: Step) -> tuple[Array, Array] | None:
    """The gain and the offset of each channel, if the step applies one of them."""
    if step.kind not in ("ADD", "MUL") or not step.inputs[1].is_constant or not is_real(step.output):
        return None
    if step.source.shape != step.output.shape:
        return None
    rows = np.broadcast_to(np.asarray(step.inputs[1].data), step.output.shape).reshape(-1, channel_count(step.output))
    if (rows != rows[0]).any():
        return None
    row = rows[0] if np.ptp(rows) else rows[0, :1]
    return (row, np.zeros_like(row)) if step.kind == "MUL" else (np.ones_like(row), row)


@dataclass
class _Folder:
    network: Network
    steps: dict[Tensor, Step]  # as they are now, by their outputs
    repeats: dict[Tensor, int]  # for the outputs of a loop's steps, its turns

    def private_producer(self, tensor: Tensor) -> Step | None:
        step = self.steps.get(tensor)
        return step if step and self.network.only_consumer(tensor) and step.activation == "NONE" else None

    def backward(self, tensor: Tensor, gain: Array, offset: Array) -> Edits:
        """Has the steps before the tensor give it times a gain plus an offset."""
        step = self.private_producer(tensor)
        if step and step.kind in FILTERS and step.inputs[2].size % len(gain) == 0:
            return [after_affine(step, gain, offset)]
        if step and step.kind == "RESHAPE":
            return self.backward(step.source, gain, offset)
        if step and step.kind == "ADD" and (gain == 1).all():
            whole = [own for own in step.variables if own.shape == tensor.shape and step.inputs.count(own) == 1]
            whole.sort(key=lambda own: -self.repeats.get(own, 1))  # so that all turns of a loop choose alike
            return next(filter(None, (self.backward(own, gain, offset) for own in whole)), None)
        return None

    def rectified(self, tensor: Tensor, activation: str) -> Edits:
        step = self.private_producer(tensor)
        if step and step.kind in _TAKE_RECTIFIERS:
            return [replace(step, options={**step.options, "activation": activation})]
        return self.rectified(step.source, activation) if step and step.kind in _KEEP_ORDER else None

    def forward(self, tensor: Tensor, gain: Array, offset: Array) -> Edits:
        """Has the steps that read the tensor apply the gain and the offset themselves."""
        found = [self.into(self.steps[step.output], tensor, gain, offset) for step in self.network.consumers[tensor]]
        if tensor in self.network.outputs or None in found:
            return None
        edits = [step for some in found for step in some or ()]
        return edits if len({step.output for step in edits}) == len(edits) else None

    def into(self, step: Step, tensor: Tensor, gain: Array, offset: Array) -> Edits:
        is_factor = np.ptp(gain) == 0 and gain[0] > 0 and not offset.any()
        if step.kind in FILTERS:
            is_padded = step.options.get("padding") == "SAME" and step.inputs[1].shape[1:3] != (1, 1)
            fits = step.kind != "FULLY_CONNECTED" or step.inputs[1].shape[1] % len(gain) == 0
            takes_offset = not (offset.any() and (is_padded or step.kind == "TRANSPOSE_CONV"))
            return [before_affine(step, gain, offset)] if fits and takes_offset else None
        if is_factor and step.kind == "SOFTMAX":
            return [replace(step, options={"beta": step.options["beta"] * float(gain[0])})]
        if is_factor and step.kind == "BATCH_MATMUL" and step.inputs.count(tensor) == 1:
            return self.forward(step.output, gain[:1], offset[:1])
        if step.variables != [tensor] or step.activation != "NONE":
            return None
        count = channel_count(tensor)
        marks = carried(step, {tensor: np.arange(count) % len(gain) + 1})
        if marks is None or (step.kind in _NEED_POSITIVE_GAIN and gain.min() <= 0):
            return None
        row = marks.max(axis=0).astype(int)
        if ((marks != row) & (marks > 0)).any() or (offset.any() and (not marks.all() or step.kind == "SUM")):
            return None
        row = row if len(gain) > 1 else np.ones(1, int)
        return self.forward(step.output, gain[row - 1], offset[row - 1])

    def apply(self, step: Step, edits: Edits, leaving: str = "NONE") -> None:
        """Makes any edits, and leaves of the step only that activation."""
        if edits:
            rest = replace(step, kind="RESHAPE" if leaving == "NONE" else leaving, inputs=step.inputs[:1], options={})
            self.steps |= {own.output: own for own in (*edits, rest)}


def _without_idle_reshapes(r: Recorder, step: Step) -> Tensor | None:
    return r.reshape(step.source, step.output.shape) if step.kind == "RESHAPE" else None


def fold(network: Network) -> Network:
    repeats, kept = {step.output: len(steps) for steps in turns(network) for step in steps}, beginnings(network)
    folder = _Folder(network, dict(network.producers), repeats)
    tensors = [tensor for tensor in network.producers if tensor not in kept]
    for tensor in tensors:
        if affine := _affine(step := folder.steps[tensor]):
            folder.apply(step, folder.backward(step.source, *affine), step.activation)
        if (step := folder.steps[tensor]).kind in RECTIFIERS:
            folder.apply(step, folder.rectified(step.source, step.kind))
    for tensor in reversed(tensors):
        if (affine := _affine(step := folder.steps[tensor])) and step.activation == "NONE":
            folder.apply(step, folder.forward(tensor, *affine))
    return network.with_steps(list(folder.steps.values())).rewritten(_without_idle_reshapes)
