"""The code that sums products and turns the accumulators into stored outputs."""

from collections.abc import Sequence

from tinyq.backends.riscv import instructions
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import Address
from tinyq.backends.riscv.scaling import Form, Scaling


class Scaler:
    """Holds the registers that turn accumulators into outputs: the layer's, and those of one channel at a time."""

    def __init__(self, code: Assembler, scaling: Scaling, zero_point: str = "", by_words: bool = False) -> None:
        """A register with the zero point, which the scaler takes over, replaces that of a short scalar form.

        With `by_words`, outputs go to `pack` instead of `store`.
        """
        self._code, self._scaling = code, scaling
        self._channel: dict[str, str] = {}
        self._is_offset_binary = by_words and scaling.is_offset_binary
        # A product in place of four other instructions. Beside byte stores, the busier DSP port would cost more.
        self._shifts_by_product = by_words and scaling.shifts_by_product
        # One sum and a plain shift round and add the zero point. That spares the DSP port, but costs a register.
        is_short = scaling.form in (Form.RECTIFIED, Form.SIGNED)
        self._has_addend = is_short and not self._is_offset_binary and not self._shifts_by_product
        values = {}
        # The general form clamps before it adds the zero point, which could otherwise overflow.
        offset = scaling.zero_point if scaling.form is Form.GENERAL else 0
        self._clip = instructions.clip_to(scaling.low - offset, scaling.high - offset) if scaling.simd else None
        if scaling.form is not Form.RAW and not self._clip:
            values = {"low": scaling.low - offset, "high": scaling.high - offset}
        if self._shifts_by_product:
            values["top_bit"] = -(1 << 31)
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
        if self._shifts_by_product:  # the shift becomes its `away_multiplier`
            code.op("srl", own["right"], self._layer["top_bit"], own["right"])
            code.op("addi", own["right"], own["right"], 1)
        if not self._has_addend:
            return
        own["addend"] = code.take()
        if "halves" not in self._layer:
            code.op("li", own["addend"], 2 * scaling.zero_point + 1)
        code.op("sll", own["addend"], self._layer.get("halves", own["addend"]), own["right"])
        if scaling.simd:
            code.op("srai", own["addend"], own["addend"], 1)
        else:  # the product keeps one bit more than the reference's, so the same sum makes its first rounding too
            if scaling.rounds_twice:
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
        self._code.store(instructions.STORES[scaling.item_bytes], value, address)

    def _store_unless_negative(self, value: str, address: Address) -> None:
        """The branch that a scalar clamp needs anyway, taken before the arithmetic instead of after it."""
        held = self._layer | self._channel
        steps = ("slli", 2), ("mulh", held["multiplier"]), ("add", held["addend"]), ("sra", held["right"])
        arithmetic = [instructions.operation(name, value, value, operand) for name, operand in steps]
        clamp = instructions.unless("bge", held["high"], value, [instructions.operation("mv", value, held["high"])], 0)
        positive = [*arithmetic, clamp, instructions.store("sb", value, address)]
        self._code.store("sb", held["low"], address)
        self._code.emit(instructions.unless("bge", "zero", value, positive, 0.5))

    def pack(self, word: str, value: str, lane: int) -> None:
        """Makes the output of the accumulator in `value` that lane of `word`. For lane 0 they are one register."""
        self.scale(value)
        if lane and self._scaling.item_bytes == 2:
            self._code.op("pkbb16", word, value, word)
        elif lane and self._is_offset_binary:
            self._code.op("slli", value, value, 8 * lane)
            self._code.op("or", word, word, value)
        elif lane:
            self._code.op("insb", word, value, lane)

    def store_words(self, words: Sequence[tuple[str, int]], output: Pointer) -> None:
        """Stores, at their offsets, the words that `pack` has filled."""
        if self._is_offset_binary:
            self._layer["top_bits"] = self._code.new("li", 0x80808080 - (1 << 32))
        for word, offset in words:
            if self._is_offset_binary:
                self._code.op("xor", word, word, self._layer["top_bits"])
            self._code.store("sw", word, output[offset])

    def scale(self, value: str) -> None:
        if self._scaling.form is not Form.RAW:
            (self._scale_simd if self._scaling.simd else self._scale_scalar)(value)

    def _scale_simd(self, value: str) -> None:
        code, scaling, held = self._code, self._scaling, self._layer | self._channel
        if scaling.shifts_left:
            code.op("sll", value, value, held["left"])
        code.op("mulh" if scaling.form is Form.WIDE else "kwmmul.u", value, value, held["multiplier"])
        if self._shifts_by_product:
            code.op("kwmmul.u", value, value, held["right"])
            code.add_constant(value, value, scaling.zero_point)
        elif scaling.form is not Form.SINGLE:
            if scaling.form in (Form.SIGNED, Form.GENERAL):
                self._step_down_if_negative(value)
            if self._has_addend:
                code.op("add", value, value, held["addend"])
            code.op("sra" if self._has_addend else "sra.u", value, value, held["right"])
        if self._is_offset_binary:
            code.op("uclip32", value, value, 8)
        elif self._clip:
            code.op(self._clip[0], value, value, self._clip[1])
        else:
            code.op("maxw", value, value, held["low"])
            code.op("minw", value, value, held["high"])
        if scaling.form is Form.GENERAL:
            code.add_constant(value, value, scaling.zero_point)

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
        """The shift that follows rounds ties upward, and taking one from a negative value sends them away from zero."""
        code, right = self._code, self._channel["right"]
        with code.temporary() as step:
            code.op("slt", step, value, "zero")
            if self._scaling.form is Form.GENERAL and code.simd:  # a shift of zero has no ties
                code.op("minw", step, step, right)
            elif self._scaling.form is Form.GENERAL:
                code.unless("bne", right, "zero", ("li", step, 0), chance=0)
            code.op("sub", value, value, step)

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
