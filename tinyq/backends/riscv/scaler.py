"""The code that sums products and turns the accumulators into stored outputs."""

from collections.abc import Sequence

from tinyq.backends.riscv import instructions
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import Address
from tinyq.backends.riscv.scaling import Form, Scaling

_STORES = {1: "sb", 2: "sh", 4: "sw"}
Load = tuple[str, Pointer, int]  # the instruction, and where it reads


def multiply_add(code: Assembler, total: str, first: str, second: str) -> None:
    """Adds the products of four pairs of bytes, or without SIMD of one."""
    if code.simd:
        code.op("smaqa", total, first, second)
    else:
        product = code.new("mul", first, second)
        code.op("add", total, total, product)
        code.release(product)


def start_sum(code: Assembler, bias: str, first: str, second: str) -> str:
    """The bias plus the first products, in a newly taken register."""
    if code.simd:
        total = code.new("mv", bias)
        code.op("smaqa", total, first, second)
    else:
        total = code.new("mul", first, second)
        code.op("add", total, total, bias)
    return total


def multiply_tile(code: Assembler, totals: Sequence[Sequence[str]], rows: list[Load], columns: list[Load]) -> None:
    """Adds the product of each row's operand and each column's. The shorter side is held while the other streams."""
    if len(columns) > len(rows):
        rows, columns, totals = columns, rows, list(zip(*totals, strict=True))
    held = [code.load(name, pointer[offset]) for name, pointer, offset in columns]
    for (name, pointer, offset), line in zip(rows, totals, strict=True):
        streamed = code.load(name, pointer[offset])
        for operand, total in zip(held, line, strict=True):
            multiply_add(code, total, operand, streamed)
            if line is totals[-1]:
                code.release(operand)
        code.release(streamed)


class Scaler:
    """Holds the registers that turn accumulators into outputs: the layer's, and those of one channel at a time."""

    def __init__(self, code: Assembler, scaling: Scaling, zero_point: str | None = None) -> None:
        """A register with the zero point, which the scaler takes over, replaces that of a short scalar form."""
        self._code, self._scaling = code, scaling
        self._channel: dict[str, str] = {}
        values = {}
        if scaling.form is not Form.RAW and not (scaling.simd and scaling.spans_int8 and scaling.form != Form.GENERAL):
            # These forms clamp before they add the zero point, which could otherwise overflow.
            offset = scaling.zero_point if scaling.simd or scaling.form is Form.GENERAL else 0
            values = {"low": scaling.low - offset, "high": scaling.high - offset}
        if scaling.simd and scaling.form is Form.SIGNED:
            values["top_byte"] = 1 << 24
        self._layer = {name: code.new("li", value) for name, value in values.items()}
        if zero_point:
            code.op("slli", zero_point, zero_point, 1)
            code.op("addi", zero_point, zero_point, 1)
            self._layer["halves"] = zero_point

    def load_channel(self, multiplier: tuple[Pointer, int], shifts: tuple[Pointer, int]) -> None:
        """Loads a channel's constants from those offsets of those pointers."""
        code, scaling = self._code, self._scaling
        self.release_channel()
        if scaling.form is Form.RAW:
            return
        own = self._channel = {"multiplier": code.load("lw", multiplier[0][multiplier[1]])}
        for index, name in enumerate(("right", "left")[: scaling.shift_bytes]):
            own[name] = code.load("lbu", shifts[0][shifts[1] + index])
        if not scaling.simd and scaling.form is not Form.GENERAL:
            # The product keeps one bit more than the reference's, so both roundings and the zero point are one sum.
            own["addend"] = code.take()
            if "halves" not in self._layer:
                code.op("li", own["addend"], 2 * scaling.zero_point + 1)
            code.op("sll", own["addend"], self._layer.get("halves", own["addend"]), own["right"])
            code.op("addi", own["addend"], own["addend"], 1)
            code.op("addi", own["right"], own["right"], 1)

    def release_channel(self) -> None:
        self._code.release(*self._channel.values())
        self._channel = {}

    def close(self) -> None:
        self.release_channel()
        self._code.release(*self._layer.values())

    def store(self, value: str, address: Address) -> None:
        """Stores the output of the accumulator in `value`, which is overwritten."""
        scaling = self._scaling
        if not scaling.simd and scaling.form is Form.RECTIFIED and scaling.low == scaling.zero_point:
            self._store_unless_negative(value, address)
            return
        self.scale(value)
        if scaling.is_offset_binary:
            self._code.op("xori", value, value, 128)
        self._code.store(_STORES[scaling.item_bytes], value, address)

    def _store_unless_negative(self, value: str, address: Address) -> None:
        """The branch that a scalar clamp needs anyway, taken before the arithmetic instead of after it."""
        held = self._layer | self._channel
        steps = ("slli", 2), ("mulh", held["multiplier"]), ("add", held["addend"]), ("sra", held["right"])
        arithmetic = [instructions.operation(name, value, value, operand) for name, operand in steps]
        clamp = instructions.unless("bge", held["high"], value, [instructions.operation("mv", value, held["high"])], 0)
        positive = [*arithmetic, clamp, instructions.store("sb", value, address)]
        self._code.store("sb", held["low"], address)
        self._code.emit(instructions.unless("bge", "zero", value, positive, 0.5))

    def store_words(self, words: Sequence[tuple[str, int]], output: Pointer) -> None:
        """Stores, at their offsets, words made of four results of `scale` in offset binary."""
        top_bits = self._code.new("li", 0x80808080 - (1 << 32))
        for word, offset in words:
            self._code.op("xor", word, word, top_bits)
            self._code.store("sw", word, output[offset])
        self._code.release(top_bits)

    def scale(self, value: str) -> None:
        if self._scaling.form is not Form.RAW:
            (self._scale_simd if self._scaling.simd else self._scale_scalar)(value)

    def _scale_simd(self, value: str) -> None:
        code, scaling, held = self._code, self._scaling, self._layer | self._channel
        if scaling.form is Form.GENERAL:
            code.op("sll", value, value, held["left"])
        code.op("kwmmul.u", value, value, held["multiplier"])
        # SRA.u rounds ties upward; taking one from a negative value first sends them away from zero.
        if scaling.form is Form.SIGNED:
            code.op("smaqa", value, value, held["top_byte"])
        elif scaling.form is Form.GENERAL:
            self._step_down_if_negative(value)
        code.op("sra.u", value, value, held["right"])
        if scaling.is_offset_binary:
            code.op("uclip32", value, value, 8)
        elif "low" in held:
            code.op("maxw", value, value, held["low"])
            code.op("minw", value, value, held["high"])
            code.add_constant(value, value, scaling.zero_point)
        else:
            code.add_constant(value, value, scaling.zero_point)
            code.op("sclip32", value, value, 7)

    def _scale_scalar(self, value: str) -> None:
        code, scaling, held = self._code, self._scaling, self._layer | self._channel
        if scaling.form is Form.GENERAL:
            self._round_twice(value)
        else:
            code.op("slli", value, value, 2)
            code.op("mulh", value, value, held["multiplier"])
            if scaling.form is Form.SIGNED:
                code.unless("bge", value, "zero", ("addi", value, value, -2), chance=0.5)
            code.op("add", value, value, held["addend"])
            code.op("sra", value, value, held["right"])
        code.unless("bge", value, held["low"], ("mv", value, held["low"]))
        code.unless("bge", held["high"], value, ("mv", value, held["high"]), chance=0)
        if scaling.form is Form.GENERAL:
            code.add_constant(value, value, scaling.zero_point)

    def _step_down_if_negative(self, value: str) -> None:
        """Takes one from a negative value, unless nothing is to be shifted out."""
        with self._code.temporary() as sign:
            self._code.op("srai", sign, value, 31)
            self._code.unless("beq", self._channel["right"], "zero", ("add", value, value, sign), chance=1)

    def _round_twice(self, value: str) -> None:
        code, own = self._code, self._channel
        code.op("sll", value, value, own["left"])
        with code.temporary() as low:
            code.op("mul", low, value, own["multiplier"])
            code.op("mulh", value, value, own["multiplier"])
            code.op("srli", low, low, 30)
            code.op("addi", low, low, 1)
            code.op("srli", low, low, 1)
            code.op("slli", value, value, 1)
            code.op("add", value, value, low)
        self._step_down_if_negative(value)
        with code.temporary() as last_out:
            code.op("slli", last_out, value, 1)
            code.op("srl", last_out, last_out, own["right"])
            code.op("andi", last_out, last_out, 1)
            code.op("sra", value, value, own["right"])
            code.op("add", value, value, last_out)
