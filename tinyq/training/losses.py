"""The loss of one sample, and its gradient with respect to the real scores."""

from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Expr, clamp, select
from tinyq.formula.float_math import INFINITY_BITS
from tinyq.graph import Tensor
from tinyq.layers.builder import Builder
from tinyq.ops.movement import Pad, Strided
from tinyq.ops.reduction import Sum
from tinyq.ops.training.loss import CrossEntropy, logistic_loss
from tinyq.training.gradients import gradient_like
from tinyq.training.parameters import typical_norm
from tinyq.training.trainee import Trainee

_FLOAT_RANGE = (-(2.0**20), 2.0**20)


@dataclass(frozen=True)
class Loss:
    answer: Tensor  # the input that says what the scores should have been: a label, or a target for each
    gradient: Tensor
    outputs: tuple[Tensor, ...]  # the loss, and with a label the class that was predicted


def add_loss(b: Builder, trainee: Trainee, scores: Tensor) -> Loss:
    loss = Tensor("loss", (1,), np.dtype(np.float32))
    if trainee.takes_labels:
        return _cross_entropy(b, scores, loss)
    targets = Tensor("targets", scores.shape, np.dtype(np.float32))
    (low, high), gain = trainee.output_range or _FLOAT_RANGE, _squared_error_gain(trainee)

    def squared_error(score: Expr, target: Expr) -> tuple[Expr, Expr]:
        """An output that is clamped on its target's side is as near as it can get, and is left alone."""
        target = clamp(target, 2 * low - high, 2 * high - low)
        miss = clamp(score, low, high) - target
        is_stuck = ((score <= low) & (target <= low)) | ((score >= high) & (target >= high))
        return miss * miss, select(is_stuck, 0.0, (score - target) * gain)

    function = squared_error if trainee.loss == "mse" else logistic_loss
    results = [gradient_like(b, scores), gradient_like(b, scores)]
    terms, gradient = b.map_several(lambda score, target: function(score, _finite(target)), [scores, targets], results)
    total = b.emit(Sum(1, scores.size, 1), [terms], gradient_like(b, loss))
    return Loss(targets, gradient, (b.map(lambda x: x * (1 / scores.size), [total], loss),))


def _cross_entropy(b: Builder, scores: Tensor, loss: Tensor) -> Loss:
    label, prediction = (Tensor(name, (1,), np.dtype(np.int32)) for name in ("label", "prediction"))
    logits = scores
    if scores.size == 1:  # the logistic function is the softmax of zero and its argument
        logits = b.emit(Pad(((1, 0),), 0.0), [b.reshape(scores, (1,))], b.temporary("logits", (2,), np.float32))
    gradient, *_ = b.emit_several(CrossEntropy(), [logits, label], [gradient_like(b, logits), loss, prediction])
    if scores.size == 1:
        gradient = b.emit(Strided(1, (1,), (1,)), [gradient], gradient_like(b, scores))
    return Loss(label, gradient, (loss, prediction))


def _finite(x: Expr) -> Expr:
    """Zero for an infinity or a NaN, by its bits, since a compiler may be told that there are none."""
    bits = x.reinterpret(np.uint32)
    return select(bits & INFINITY_BITS < INFINITY_BITS, bits, 0).reinterpret(np.float32)


def _squared_error_gain(trainee: Trainee) -> float:
    """Makes one rate suit any units: at a rate of 1/4, a typical sample's step would just undo the head's error."""
    head = trainee.head
    pixels = head.output.size // head.inputs[2].size
    slope = 1 / 4 if trainee.body[-1].layer.kind == "LOGISTIC" else 1
    return 4 / (pixels * (1 + typical_norm(head) ** 2) * slope**2)
