"""Cross-entropies, with their own exponential and logarithm because no two libraries agree on theirs."""

import math
from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr, Formula, clamp, literal, maximum, select
from tinyq.formula.float_math import polynomial
from tinyq.graph import Array, Node, Operator
from tinyq.ops.training.backward import ordered_sum

_LOWEST_EXPONENT = -30.0
_LN2_HIGH = 355 / 512  # short enough for its multiples to be exact


def _share(logit: Expr, largest: Expr) -> Expr:
    """exp(logit - largest), or zero where that is too small to matter."""
    x = maximum(logit - largest, _LOWEST_EXPONENT)
    halvings = (0.5 - x * (1 / math.log(2))).cast(np.int32)
    steps = halvings.cast(np.float32)
    rest = (x + steps * _LN2_HIGH) + steps * (math.log(2) - _LN2_HIGH)
    power = ((127 - halvings) << 23).reinterpret(np.float32)
    return select(
        x > _LOWEST_EXPONENT, polynomial(rest, [1 / math.factorial(n) for n in range(6, -1, -1)]) * power, 0.0
    )


def _loss(logit: Expr, largest: Expr, total: Expr) -> Expr:
    """log(total) - (logit - largest), for a total of at least 1."""
    bits = total.reinterpret(np.int32)
    mantissa = ((bits & 0x7FFFFF) | 127 << 23).reinterpret(np.float32)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    fraction = ratio * polynomial(ratio * ratio, [2 / n for n in range(11, 0, -2)])
    return ((bits >> 23) - 127).cast(np.float32) * math.log(2) + fraction + (largest - logit)


def logistic_loss(logit: Expr, target: Expr) -> tuple[Expr, Expr]:
    """The cross-entropy of one yes or no, and its gradient: that of a softmax over zero and the logit."""
    target, largest = clamp(target, 0.0, 1.0), maximum(logit, 0.0)
    yes = _share(logit, largest)
    total = yes + _share(literal(0, np.float32), largest)
    return _loss(logit * target, largest, total), yes / total - target


SHARE = Formula.of(_share, logit=np.float32, largest=np.float32)
LOSS = Formula.of(_loss, logit=np.float32, largest=np.float32, total=np.float32)
LOGIT_GRADIENT = Formula.of(
    lambda share, total, is_label: share / total - is_label.cast(np.float32),
    share=np.float32,
    total=np.float32,
    is_label=np.int32,
)


class CrossEntropy(Operator):
    """From float logits and an int32 label to the logits' gradient, the loss, and the first of the largest logits.

    A label that is no class gives zero for the gradient and the loss, so that nothing is learnt from it.
    """

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        logits, label = inputs[0].ravel(), inputs[1].item()
        prediction = np.array([logits.argmax()], np.int32)
        if not 0 <= label < len(logits):
            return [np.zeros_like(logits)[None], np.zeros(1, np.float32), prediction]
        largest = logits[prediction]
        (shares,) = SHARE.evaluate(logits, largest)
        total = ordered_sum(shares)
        (gradient,) = LOGIT_GRADIENT.evaluate(shares, total, np.arange(len(logits)) == label)
        return [gradient[None], *LOSS.evaluate(logits[label], largest, total), prediction]
