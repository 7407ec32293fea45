"""Builds .tflite files for tests, with the flatbuffers library rather than anything that tinyq reads them with."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from tinyq.formats.tflite_schema import OPERATOR_NAMES, OPTIONS, OPTIONS_NAMES, TYPE_NAMES

_OPERATOR_CODES = {name: number for number, name in OPERATOR_NAMES.items()}
_OPTIONS_CODES = {name: number for number, name in OPTIONS_NAMES.items()}
TYPE_CODES = {name: number for number, name in TYPE_NAMES.items()}
INT32 = TYPE_CODES["int32"]
_SLOT_TYPES = {"b": "Int8", "B": "Uint8", "i": "Int32", "f": "Float32", "?": "Bool", "offset": "UOffsetTRelative"}


@dataclass(eq=False)
class Operand:
    index: int
    name: str
    shape: tuple
    type: str
    scale: object = None  # a number, or one for each channel along `axis`
    zero: int = 0
    axis: int = 0
    data: np.ndarray | None = None
    variable: bool = False
    signature: tuple | None = None
    sparsity: tuple | None = None  # the order of the levels, the blocked axes, and a size or two arrays for each level
    blocks: tuple | None = None  # the tensors of scales and zero points, and a block's size
    palette: tuple | None = None  # the bits in an index, and the values


@dataclass(eq=False)
class ModelBuilder:
    """One subgraph; the first also stands for the file."""

    index: int = 0
    tensors: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    others: list = field(default_factory=list)

    def tensor(self, shape, type="int8", scale=None, zero=0, name=None, **fields):
        index = len(self.tensors)
        name = f"t{index}" if name is None else name
        self.tensors.append(Operand(index, name, tuple(shape), type, scale, int(zero), **fields))
        return self.tensors[-1]

    def like(self, other, shape=None):
        return self.tensor(other.shape if shape is None else shape, other.type, other.scale, other.zero)

    def input(self, *arguments, **fields):
        self.inputs.append(self.tensor(*arguments, **fields))
        return self.inputs[-1]

    def constant(self, data, scale=None, zero=0, axis=0):
        """Python integers become int32."""
        data = data if isinstance(data, np.ndarray) else np.array(data, np.int32)
        return self.tensor(data.shape, data.dtype.name, scale, zero, axis=axis, data=data)

    def op(self, kind, inputs, outputs, intermediates=(), custom_name="", version=1, **options):
        """Options have the names in tflite_schema.OPTIONS; None leaves an input out. Returns `outputs`."""
        listed = outputs if isinstance(outputs, list) else [outputs]
        self.operators.append(((kind, custom_name, version), inputs, listed, intermediates, options))
        return outputs

    def subgraph(self):
        self.others.append(ModelBuilder(len(self.others) + 1))
        return self.others[-1]

    def finish(self, outputs):
        self.outputs = outputs if isinstance(outputs, list) else [outputs]
        return _Writer().model([self, *self.others])


class _Writer:
    def __init__(self):
        self.file = flatbuffers.Builder()
        self.buffers = [self.table({})]
        self.codes = {}

    def table(self, fields):
        """`fields` maps slots to (type code, value)."""
        self.file.StartObject(max(fields, default=0) + 1)
        for slot, (code, value) in fields.items():
            getattr(self.file, f"Prepend{_SLOT_TYPES[code]}Slot")(slot, value, None)
        return self.file.EndObject()

    def vector(self, values, dtype=np.int32):
        return "offset", self.file.CreateNumpyVector(np.array(values, dtype).ravel())

    def text(self, value):
        return "offset", self.file.CreateString(value)

    def tables(self, offsets):
        self.file.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.file.PrependUOffsetTRelative(offset)
        return "offset", self.file.EndVector()

    def indices(self, operands):
        return self.vector([-1 if operand is None else operand.index for operand in operands])

    def buffer(self, data):
        self.file.Prep(16, len(data))
        self.buffers.append(self.table({0: ("offset", self.file.CreateByteVector(data))}))
        return "i", len(self.buffers) - 1

    def level(self, level):
        if isinstance(level, int):
            return self.table({1: ("i", level)})
        segments, indices = (self.table({0: self.vector(v, t)}) for v, t in zip(level, ("u2", "u1"), strict=True))
        return self.table({0: ("b", 1), 2: ("B", 2), 3: ("offset", segments), 4: ("B", 3), 5: ("offset", indices)})

    def compression(self, graph):
        own, entries = _Writer(), []
        for operand in (operand for operand in graph.tensors if operand.palette):
            bits, values = operand.palette
            entries.append(own.table({0: ("i", operand.index), 1: self.buffer(values.tobytes()), 2: ("B", bits)}))
        if not entries:
            return {}
        own.file.Finish(own.table({1: own.tables([own.table({0: own.tables(entries)})])}))
        entry = {1: self.buffer(bytes(own.file.Output())), 0: self.text("COMPRESSION_METADATA")}
        return {6: self.tables([self.table(entry)])}

    def tensor(self, operand):
        fields = {0: self.vector(operand.shape), 1: ("b", TYPE_CODES[operand.type]), 3: self.text(operand.name)}
        if operand.data is not None:
            fields[2] = self.buffer(operand.data.tobytes())
        if operand.sparsity:
            order, blocked, levels = operand.sparsity
            own = {0: self.vector(order), 1: self.vector(blocked), 2: self.tables([*map(self.level, levels)])}
            fields[6] = "offset", self.table(own)
        if operand.blocks:
            details = self.table({slot: ("i", getattr(v, "index", v)) for slot, v in enumerate(operand.blocks)})
            fields[4] = "offset", self.table({4: ("B", 2), 5: ("offset", details)})
        if operand.scale is not None:
            zeros = self.vector(np.full(np.size(operand.scale), operand.zero), np.int64)
            fields[4] = (
                "offset",
                self.table({2: self.vector(operand.scale, np.float32), 3: zeros, 6: ("i", operand.axis)}),
            )
        if operand.signature:
            fields[7] = self.vector(operand.signature)
        return self.table(fields | {5: ("?", operand.variable)})

    def option(self, spec, value):
        if spec.code in ("text", "integers"):
            return self.text(value) if spec.code == "text" else self.vector(value)
        return spec.code, spec.names.index(value) if spec.names else value

    def operator(self, code, inputs, outputs, intermediates, options):
        fields = {0: ("i", self.codes.setdefault(code, len(self.codes))), 1: self.indices(inputs)}
        fields |= {2: self.indices(outputs), 8: self.indices(intermediates)}
        name, specs = OPTIONS.get(code[0], ("NONE", ()))
        slots = {spec.name: slot for slot, spec in enumerate(specs)}
        if code[0] == "CUSTOM" and options:
            fields[5] = self.vector(list(flexbuffers.Dumps(options)), np.uint8)
        if specs:
            own = self.table({slots[key]: self.option(specs[slots[key]], value) for key, value in options.items()})
            fields |= {3: ("B", _OPTIONS_CODES[name]), 4: ("offset", own)}
        return self.table(fields)

    def subgraph(self, graph):
        tensors = self.tables([self.tensor(operand) for operand in graph.tensors])
        operators = self.tables([self.operator(*operator) for operator in graph.operators])
        return self.table({0: tensors, 1: self.indices(graph.inputs), 2: self.indices(graph.outputs), 3: operators})

    def code(self, kind, custom_name, version):
        number = _OPERATOR_CODES[kind]
        fields = {0: ("b", min(number, 127)), 2: ("i", version), 3: ("i", number)}
        return self.table(fields | {1: self.text(custom_name)} if custom_name else fields)

    def model(self, graphs):
        subgraphs = self.tables([self.subgraph(graph) for graph in graphs])
        codes = self.tables([self.code(*code) for code in self.codes])
        fields = {0: ("i", 3), 1: codes, 2: subgraphs} | self.compression(graphs[0])
        self.file.Finish(self.table(fields | {4: self.tables(self.buffers)}), b"TFL3")
        return bytes(self.file.Output())


def random_values(rng, shape, type):
    if type == "float32":
        return rng.normal(0, 2, shape).astype(np.float32)
    limits = np.iinfo(type)
    return rng.integers(limits.min, limits.max, shape, type, endpoint=True)


def stimuli(rng, shape, type, count):
    """Random samples, and then one each of the lowest value, the highest, both mixed, and small ones."""
    low, high = (-300, 300) if type == "float32" else (np.iinfo(type).min, np.iinfo(type).max)
    extremes = [np.full(shape, low), np.full(shape, high), rng.choice([low, high], shape)]
    small = rng.integers(-12, 13, shape) / 4 if type == "float32" else rng.integers(max(low, -8), 9, shape)
    return np.concatenate([random_values(rng, (count, *shape), type), np.array([*extremes, small]).astype(type)])


@dataclass(frozen=True)
class Case:
    """`build(model, rng)` adds to a ModelBuilder and returns the outputs. The same name gives the same case."""

    name: str
    build: Callable
    random_samples: int = 4

    def _built(self):
        model, rng = ModelBuilder(), np.random.default_rng(zlib.crc32(self.name.encode()))
        return model, rng, self.build(model, rng)

    def model(self):
        model, _, outputs = self._built()
        return model.finish(outputs)

    def inputs(self):
        model, rng, _ = self._built()
        return [stimuli(rng, operand.shape, operand.type, self.random_samples) for operand in model.inputs]
