"""Tuned kernels for ARMv7E-M (Cortex-M4 and M7), written as whole assembly functions. None needs an FPU."""

from functools import partial

from tinyq.backends.arm.dsp.compact import compact_kernels
from tinyq.backends.arm.dsp.convolution import convolution_kernels
from tinyq.backends.arm.dsp.copying import movement_kernels
from tinyq.backends.arm.dsp.depthwise import depthwise_kernels
from tinyq.backends.arm.dsp.depthwise_3x3 import depthwise_3x3_kernels
from tinyq.backends.arm.dsp.depthwise_line import depthwise_line_kernels
from tinyq.backends.arm.dsp.depthwise_pixel import depthwise_pixel_kernels
from tinyq.backends.arm.dsp.dot import dot_kernels
from tinyq.backends.arm.dsp.long_convolution import long_convolution_kernels
from tinyq.backends.arm.dsp.lookups import filter_and_lookup_kernels
from tinyq.backends.arm.dsp.maps import map_kernels
from tinyq.backends.arm.dsp.matrices import product_kernels
from tinyq.backends.arm.dsp.pooling import pool_kernels
from tinyq.backends.arm.dsp.reductions import reduction_kernels
from tinyq.backends.arm.dsp.resampling import bilinear_kernels
from tinyq.backends.arm.dsp.shallow import shallow_kernels
from tinyq.backends.arm.dsp.spectra import spectrum_kernels
from tinyq.backends.arm.dsp.training import training_kernels
from tinyq.backends.arm.dsp.wide_sums import wide_sum_kernels
from tinyq.backends.arm.dsp.winograd import winograd_kernels
from tinyq.backends.kernel import Generator

_PLAIN: tuple[Generator, ...] = (
    convolution_kernels,
    long_convolution_kernels,
    winograd_kernels,
    shallow_kernels,
    dot_kernels,
    wide_sum_kernels,
    depthwise_3x3_kernels,
    depthwise_line_kernels,
    depthwise_pixel_kernels,
    depthwise_kernels,
    compact_kernels,
    product_kernels,
    map_kernels,
    pool_kernels,
    reduction_kernels,
    bilinear_kernels,
    movement_kernels,
    training_kernels,
    spectrum_kernels,
)
GENERATORS: tuple[Generator, ...] = (*_PLAIN, partial(filter_and_lookup_kernels, _PLAIN))
