"""Plain C99 for every operator: the fallback on each target, and usually the least flash.

Layers pass their sizes and constants as arguments, so that they share functions. Cycles are estimated for a Cortex-M4.
"""

from collections.abc import Callable

from tinyq.backends.kernel import Kernel
from tinyq.backends.portable import (
    backward,
    detection,
    elementwise,
    fft,
    filters,
    float_filters,
    float_rescale,
    indexing,
    movement,
    packed_filters,
    pooling,
    product,
    reduction,
    resampling,
    spectrum,
)
from tinyq.graph import Node
from tinyq.ops.convolution import Filter
from tinyq.ops.detection import Detections
from tinyq.ops.elementwise import Map
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.fpreq import FloatRescale
from tinyq.ops.indexing import Pick, PutChannels, TopK
from tinyq.ops.movement import Concatenate, Pad, Push, Reshape, Strided, Take
from tinyq.ops.pooling import Pool
from tinyq.ops.product import MatrixProduct
from tinyq.ops.reduction import Reduction
from tinyq.ops.resampling import Bilinear
from tinyq.ops.signal.fft import RealFft
from tinyq.ops.signal.spectrum import AutoScale, BandSums, ComplexMap
from tinyq.targets import Target

_ARMV6_M_SLOWNESS = 2.2  # of the plain filters against a Cortex-M4, since the packed ones are priced for a Cortex-M0+
_GENERATORS: dict[type, Callable[[Node], Kernel]] = {
    Map: elementwise.kernel,
    Pool: pooling.kernel,
    MatrixProduct: product.kernel,
    Reduction: reduction.kernel,
    Bilinear: resampling.kernel,
    Reshape: movement.kernel,
    Strided: movement.kernel,
    Concatenate: movement.kernel,
    Pad: movement.kernel,
    Push: movement.kernel,
    Take: movement.take,
    PutChannels: indexing.put_channels,
    Pick: indexing.pick,
    TopK: indexing.top_k,
    Detections: detection.kernel,
    RealFft: fft.kernel,
    AutoScale: spectrum.auto_scale,
    ComplexMap: spectrum.complex_map,
    BandSums: spectrum.band_sums,
}


def kernels(node: Node, target: Target) -> list[Kernel]:
    if isinstance(node.op, Filter):
        plain = list(filters.kernels(node, for_vector_units=target.is_host))
        if target.is_host or target.back_ends:
            return plain
        return [*packed_filters.kernels(node), *(kernel.slowed(_ARMV6_M_SLOWNESS) for kernel in plain)]
    if isinstance(node.op, FloatFilter):
        return float_filters.kernels(node, node.op)
    if isinstance(node.op, FloatRescale):
        return [*float_rescale.kernels(node, node.op), elementwise.kernel(node)]
    if offers := backward.kernels(node, target):
        return offers
    return [generate(node) for family, generate in _GENERATORS.items() if isinstance(node.op, family)]
