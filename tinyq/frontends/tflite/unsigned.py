"""The uint8 operators of TensorFlow 1, which become int8 layers by taking 128 off every value and zero point.

Each uint8 result gets a node that flips it back, but the next layer reads its int8 twin. So only the flips at the
model's inputs and outputs are ever run.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tinyq.frontends.tflite.scope import Lower, Operands
from tinyq.graph import Quantization, Tensor
from tinyq.layers.builder import Builder, Output
from tinyq.layers.rounding import for_uint8
from tinyq.ops.sign_flip import SignFlip

_INT8 = np.dtype(np.int8)


def _signed(own: Quantization | None) -> Quantization:
    own = own or Quantization((1.0,))
    return replace(own, zero_point=own.zero_point - 128)


def _twin(b: Builder, tensor: Tensor) -> Tensor:
    twin = Tensor(tensor.name, tensor.shape, _INT8, _signed(tensor.quantization))
    if tensor.data is None:
        return b.emit(SignFlip(tensor.dtype), [tensor], twin)
    return replace(twin, data=np.asarray(tensor.data ^ np.uint8(0x80)).view(_INT8))


class _SignedOperands(Operands):
    def is_unsigned(self, index: int) -> bool:
        return self.scope.subgraph.tensors[index].type == "uint8"

    def optional(self, position: int) -> Tensor | None:
        tensor, b = super().optional(position), self.scope.builder
        if tensor is None or not self.is_unsigned(self.operator.inputs[position]):
            return tensor
        return b.shared(tensor, "twin", partial(_twin, b, tensor))

    def wanted(self, position: int = 0) -> Output:
        wanted = super().wanted(position)
        if not self.is_unsigned(self.output_index(position)):
            return wanted
        return replace(wanted, dtype=_INT8, quantization=_signed(wanted.quantization), file_index=None)


def lower_unsigned(lower: Lower, b: Builder, o: Operands) -> list[Tensor]:
    signed, rounding = _SignedOperands(o.scope, o.operator), b.rounding
    b.rounding = for_uint8(rounding)
    try:
        twins = lower(b, signed)
    finally:
        b.rounding = rounding

    def flipped(position: int, twin: Tensor) -> Tensor:
        result = b.emit(SignFlip(_INT8), [twin], b.output(o.wanted(position), twin.shape))
        b.shared(result, "twin", lambda: twin)
        return result

    listed = enumerate([twins] if isinstance(twins, Tensor) else twins)
    return [flipped(i, twin) if signed.is_unsigned(o.output_index(i)) else twin for i, twin in listed]
