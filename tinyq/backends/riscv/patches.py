"""Where a convolution's inner functions find their inputs: in the image itself, or in strips of it in scratch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from tinyq.backends.riscv.scaling import Scaling
from tinyq.backends.riscv.strips import StripFormat
from tinyq.codegen.unit import Unit
from tinyq.ops.window import Window


@dataclass(frozen=True)
class Patches:
    """A pixel's inputs are `rows` runs of `span` elements, which for SIMD start on words. Strides are in bytes."""

    pixel_stride: int
    span: int
    rows: int
    row_stride: int


@dataclass(frozen=True)
class PatchSource:
    window: Window
    groups: int
    strip: StripFormat | None
    item_bytes: int

    @property
    def width(self) -> int:
        return self.window.x.output_size

    @property
    def pixel_bytes(self) -> int:
        return self.window.channels * self.item_bytes

    @property
    def row_bytes(self) -> int:
        return self.strip.row_bytes if self.strip else self.window.x.size * self.pixel_bytes

    @property
    def is_split_directly(self) -> bool:
        """Whether int16 rows already lie as a strip's do, so that splitting them is all the copying that they need."""
        if not self.strip or self.item_bytes == 1 or self.strip.unfolded or self.window.is_padded:
            return False
        return self.window.y.size == 1 or self.strip.input_bytes == self.strip.row_bytes

    @cached_property
    def patches(self) -> Patches:
        x, y = self.window.x, self.window.y
        pixel_stride = self.strip.pixel_stride if self.strip else x.stride * self.pixel_bytes
        if self.width == 1:
            pixel_stride = y.stride * self.row_bytes
        span, row_stride = x.kernel * self.window.channels // self.groups, y.dilation * self.row_bytes
        if y.kernel == 1 or (row_stride == span * self.item_bytes and span % 4 == 0):
            return Patches(pixel_stride, y.kernel * span, 1, y.kernel * span * self.item_bytes)
        return Patches(pixel_stride, span, y.kernel, row_stride)

    @property
    def row_gap(self) -> int:
        """What the step from a row's last pixel to the next row's first adds to the pixel stride."""
        return self.window.y.stride * self.row_bytes - self.width * self.patches.pixel_stride


def choose_source(window: Window, groups: int, zero_point: int, scaling: Scaling) -> PatchSource:
    """The source that copies least. int16 inputs always have a strip, which holds them split."""
    x, item_bytes = window.x, scaling.input_bytes
    lines = StripFormat(x, window.channels * item_bytes, groups, zero_point, scaling.target, grain=4 * item_bytes)
    is_contiguous = groups == 1 and (x.dilation == 1 or x.kernel == 1)
    is_aligned = lines.lead == 0 and (x.output_size == 1 or lines.pixel_stride % lines.grain == 0)
    if not is_contiguous or (scaling.simd and not is_aligned):
        return PatchSource(window, groups, replace(lines, unfolded=True), item_bytes)
    is_copied = window.is_padded or item_bytes > 1 or (scaling.simd and lines.input_bytes % 4)
    return PatchSource(window, groups, lines if is_copied else None, item_bytes)


@dataclass(frozen=True)
class Arguments:
    """The arguments of a method, as C expressions. `output` points to bytes."""

    patch: str
    output: str
    height: str
    scratch: str


class PatchMethod(Protocol):
    """A way to multiply rows of patches by the weights. It may rely on being given at least `shortest` rows."""

    @property
    def name(self) -> str: ...

    @property
    def flash_bytes(self) -> int: ...

    def cycles(self, height: int, shortest: int) -> int: ...

    @property
    def scratch_bytes(self) -> int: ...

    def emit(self, unit: Unit, arguments: Arguments, shortest: int) -> str: ...
