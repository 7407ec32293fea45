"""C for the operators that only training uses. A tuned back end brings its own inner loops for those that multiply."""

from collections.abc import Callable

from tinyq.backends.kernel import Kernel
from tinyq.backends.portable.backward.depthwise import depthwise, depthwise_gradient
from tinyq.backends.portable.backward.descent import bias_descent_kernels, depthwise_descent_kernels, weight_descent
from tinyq.backends.portable.backward.filters import convolution, convolution_gradient
from tinyq.backends.portable.backward.loss import cross_entropy_kernels
from tinyq.backends.portable.backward.narrowing import narrowing_kernels
from tinyq.backends.portable.backward.products import Multiplier
from tinyq.backends.portable.backward.routing import max_pool_gradient_kernels, scatter_kernels
from tinyq.graph import Node, Operator
from tinyq.ops.convolution import Depthwise
from tinyq.ops.training.backward import FilterGradient, MaxPoolGradient, Narrowing, PlainFilter, Scatter
from tinyq.ops.training.descent import BiasDescent, WeightDescent
from tinyq.ops.training.loss import CrossEntropy
from tinyq.targets import Target

_GENERATORS: dict[type[Operator], Callable[[Node], list[Kernel]]] = {
    MaxPoolGradient: max_pool_gradient_kernels,
    Scatter: scatter_kernels,
    CrossEntropy: cross_entropy_kernels,
    BiasDescent: bias_descent_kernels,
    WeightDescent: depthwise_descent_kernels,
}


def multiplying_kernels(node: Node, multiplier: Multiplier) -> list[Kernel]:
    op = node.op
    if not isinstance(op, PlainFilter | FilterGradient | WeightDescent):
        return []
    layer = op.filter
    if isinstance(op, WeightDescent):
        return [] if isinstance(layer, Depthwise) else [weight_descent(node, multiplier)]
    if isinstance(layer, Depthwise) and layer.multiplier == 1:
        return [(depthwise if isinstance(op, PlainFilter) else depthwise_gradient)(node, layer, multiplier)]
    return [(convolution if isinstance(op, PlainFilter) else convolution_gradient)(node, layer, multiplier)]


def kernels(node: Node, target: Target) -> list[Kernel]:
    if isinstance(node.op, Narrowing):
        return narrowing_kernels(node, for_gnu_c=not target.is_host)
    generator = _GENERATORS.get(type(node.op))
    return multiplying_kernels(node, Multiplier(target)) or (generator(node) if generator else [])
