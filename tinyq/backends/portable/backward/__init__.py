"""C for the operators that only training uses. It is the same on every target."""

from collections.abc import Callable

from tinyq.backends.kernel import Kernel
from tinyq.backends.portable.backward.descent import bias_descent_kernels, weight_descent_kernels
from tinyq.backends.portable.backward.filters import filter_gradient_kernels
from tinyq.backends.portable.backward.loss import cross_entropy_kernels
from tinyq.backends.portable.backward.routing import max_pool_gradient_kernels, scatter_kernels
from tinyq.graph import Node, Operator
from tinyq.ops.training.backward import FilterGradient, MaxPoolGradient, Scatter
from tinyq.ops.training.descent import BiasDescent, WeightDescent
from tinyq.ops.training.loss import CrossEntropy

_GENERATORS: dict[type[Operator], Callable[[Node], list[Kernel]]] = {
    FilterGradient: filter_gradient_kernels,
    MaxPoolGradient: max_pool_gradient_kernels,
    Scatter: scatter_kernels,
    CrossEntropy: cross_entropy_kernels,
    BiasDescent: bias_descent_kernels,
    WeightDescent: weight_descent_kernels,
}


def kernels(node: Node) -> list[Kernel]:
    generator = _GENERATORS.get(type(node.op))
    return generator(node) if generator else []
