"""Kernels for RV32IM cores: packed SIMD on the Andes D45, register-tiled scalar code on the others."""

from tinyq.backends.kernel import Generator
from tinyq.backends.riscv.convolution import convolution_kernels
from tinyq.backends.riscv.depthwise import depthwise_kernels
from tinyq.backends.riscv.elementwise import lookup_kernels, pair_kernels
from tinyq.backends.riscv.maps import map_kernels
from tinyq.backends.riscv.matrices import product_kernels
from tinyq.backends.riscv.movement import movement_kernels
from tinyq.backends.riscv.pooling import pool_kernels
from tinyq.backends.riscv.reductions import reduction_kernels
from tinyq.backends.riscv.resampling import bilinear_kernels
from tinyq.backends.riscv.spectra import spectrum_kernels
from tinyq.backends.riscv.training import training_kernels

GENERATORS: tuple[Generator, ...] = (
    convolution_kernels,
    depthwise_kernels,
    lookup_kernels,
    pair_kernels,
    product_kernels,
    map_kernels,
    reduction_kernels,
    bilinear_kernels,
    pool_kernels,
    movement_kernels,
    training_kernels,
    spectrum_kernels,
)
