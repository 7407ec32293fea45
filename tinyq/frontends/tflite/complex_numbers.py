"""Spectra. In the graph a complex tensor is its real parts, and the builder remembers their imaginary twin."""

from tinyq.frontends.tflite.scope import Lower, Operands
from tinyq.graph import Tensor
from tinyq.layers import fourier
from tinyq.layers.blockers import REPLACE_LAYER, Refusal
from tinyq.layers.builder import Builder
from tinyq.ops.movement import Reshape


def _paired(b: Builder, real: Tensor, imaginary: Tensor) -> Tensor:
    b.shared(real, "imaginary", lambda: imaginary)
    return real


def _imaginary(b: Builder, real: Tensor) -> Tensor:
    def refuse() -> Tensor:
        raise Refusal("complex numbers come from RFFT2D", "another source", REPLACE_LAYER)

    return b.shared(real, "imaginary", refuse)


def rfft(b: Builder, o: Operands) -> Tensor:
    return _paired(b, *fourier.real_fft_2d(b, o.input(0), o.integers(1, "lengths", 2), o.wanted()))


def magnitude(b: Builder, o: Operands) -> Tensor:
    return fourier.magnitude(b, o.input(0), _imaginary(b, o.input(0)), o.wanted())


def part(b: Builder, o: Operands) -> Tensor:
    source = o.input(0) if o.operator.kind == "REAL" else _imaginary(b, o.input(0))
    return b.emit(Reshape(), [source], b.output(o.wanted(), source.shape, source))


def lower_both_parts(lower: Lower, b: Builder, o: Operands) -> Tensor:
    """Lowers an operator that only moves its first input."""
    real = lower(b, o)
    o.stand_ins[0] = _imaginary(b, o.input(0))
    imaginary = lower(b, o)
    assert isinstance(real, Tensor) and isinstance(imaginary, Tensor)
    return _paired(b, real, imaginary)
