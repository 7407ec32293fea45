"""The logistic and tanh of the desktop interpreters' LSTM: gemmlowp's steps in 16 bits, held in int32 expressions.

Qm.n has m integer bits and n = 15 - m fractional ones. The results are Q0.15.
"""

from tinyq.formula.expression import Expr, minimum, select
from tinyq.formula.fixed_point import exp_below_zero, fixed, two_over_one_plus

_ONE = 2**15 - 1  # as near as Q0.15 comes


def _doubled_logistic(x: Expr, integer_bits: int) -> Expr:
    """2 / (1 + exp(-|x|)) as Q2.13."""
    return two_over_one_plus(exp_below_zero(minimum(x, 0 - x), integer_bits, 15), 15)


def logistic(x: Expr) -> Expr:
    """The argument is Q3.12."""
    upper = minimum(_doubled_logistic(x, 3) << 1, _ONE)
    return select(x.equals(0), fixed(1 / 2, 0, 15), select(x < 0, _ONE - upper, upper))


def tanh(x: Expr, integer_bits: int) -> Expr:
    """With one more integer bit, the same bits are 2x."""
    upper = minimum((_doubled_logistic(x, integer_bits + 1) - fixed(1, 2, 15)) << 2, _ONE)
    return select(x.equals(0), 0, select(x < 0, 0 - upper, upper))
