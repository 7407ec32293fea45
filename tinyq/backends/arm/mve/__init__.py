"""Tuned kernels for Helium (Cortex-M55 and M85), written as whole assembly functions. None needs an FPU."""

from tinyq.backends.arm.mve.convolution import convolution_kernels
from tinyq.backends.arm.mve.depthwise import depthwise_kernels
from tinyq.backends.arm.mve.maps import map_kernels
from tinyq.backends.arm.mve.matrices import matrix_kernels
from tinyq.backends.arm.mve.movement import movement_kernels
from tinyq.backends.arm.mve.pooling import pool_kernels
from tinyq.backends.arm.mve.reductions import reduction_kernels
from tinyq.backends.kernel import Generator

GENERATORS: tuple[Generator, ...] = (
    convolution_kernels,
    depthwise_kernels,
    matrix_kernels,
    map_kernels,
    movement_kernels,
    pool_kernels,
    reduction_kernels,
)
