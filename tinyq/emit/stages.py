"""A C function for each stage of a plan, or for a stretch of stages that repeat themselves."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tinyq.backends.kernel import Call
from tinyq.codegen.unit import SELF, Unit, c_pointer, indent
from tinyq.emit.turns import Statement, loop_of_turns, stages_by_function, variable
from tinyq.graph import Layer, Tensor
from tinyq.payload import Place
from tinyq.plan.plan import WORD, Action, Move, Operand, Stage

_NOINLINE = f"""
/* Keeps stages apart: they see the arena as different types, and one at a time keeps the stack shallow.
 * Without noipa, GCC 12 can take a loop over two parts of the arena for one with no effect, and drop the call. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define {SELF} __attribute__((noipa))
#elif defined(__GNUC__)
#define {SELF} __attribute__((noinline))
#else
#define {SELF}
#endif"""

_MOVE = """
/* Copies words {direction}, so the two ends may overlap that way. */
static {noinline} void {name}(uint8_t *destination, const uint8_t *source, size_t words) {{
#ifdef __GNUC__
    typedef uint32_t __attribute__((may_alias)) word;
#else
    typedef uint8_t word;
    words *= 4;
#endif
    word *to = (word *)(void *)destination{start};
    const word *from = (const word *)(const void *)source{start};
    const word *const end = from {sign} (words & ~(size_t)7);
    for (; from != end; from {sign}= 8, to {sign}= 8) {{
        const word a = from[{0}], b = from[{1}], c = from[{2}], d = from[{3}];
        const word e = from[{4}], f = from[{5}], g = from[{6}], h = from[{7}];
        to[{0}] = a, to[{1}] = b, to[{2}] = c, to[{3}] = d, to[{4}] = e, to[{5}] = f, to[{6}] = g, to[{7}] = h;
    }}
    for (words &= 7; words; words--, from{sign}{sign}, to{sign}{sign}) *(volatile word *)&to[{0}] = from[{0}];
}}"""


@dataclass(frozen=True)
class StageFunction:
    """With several actions, it takes the range of them to do, so that a device can stop after any."""

    name: str
    stages: tuple[Stage, ...]
    table_bytes: int

    @cached_property
    def action_count(self) -> int:
        return sum(len(stage.actions) for stage in self.stages)

    def call(self, first: str = "0", end: str | None = None) -> str:
        turns = f", {first}, {end or self.action_count}" if self.action_count > 1 else ""
        return f"{self.name}((uint8_t *)arena, (uint8_t *)state{turns});"


class StageWriter:
    def __init__(self, unit: Unit, state_places: Mapping[Tensor, Place]) -> None:
        self._unit, self._state_places = unit, state_places
        self._noinline = unit.define("NOINLINE", _NOINLINE)
        self.constant_bytes: Counter[Layer] = Counter()  # these two go to the first layer that needs each
        self.code: dict[Layer, list[str]] = {}

    def write(self, stages: tuple[Stage, ...]) -> list[StageFunction]:
        statements = [[self._recorded(action) for action in stage.actions] for stage in stages]
        return [
            self._write(stages[own.start : own.stop], [each for position in own for each in statements[position]])
            for own in stages_by_function(statements)
        ]

    def _write(self, stages: tuple[Stage, ...], statements: list[Statement]) -> StageFunction:
        layers = sorted({node.layer.index for stage in stages for node in stage.nodes})
        hint = f"layer{layers[0]}" if len(layers) == 1 else f"layers{layers[0]}_to_{layers[-1]}"
        if len(statements) > 1:
            body, table_bytes = loop_of_turns(statements)
            text = self._function(body, ", unsigned first, unsigned end")
        else:
            (only,), table_bytes = statements, 0
            text = only.comment() + self._function(only.filled(only.values), "")
        return StageFunction(self._unit.define(hint, text), stages, table_bytes)

    def _function(self, body: str, more_parameters: str) -> str:
        unused = "".join(f"(void){name};\n" for name in ("arena", "state") if not re.search(rf"\({name} \+ ", body))
        head = f"static {self._noinline} void {SELF}(uint8_t *arena, uint8_t *state{more_parameters})"
        return f"{head} {{\n{indent(unused + body)}\n}}"

    def _recorded(self, action: Action) -> Statement:
        unit, layer = self._unit, action.node.layer
        constant_bytes, definitions = unit.constant_bytes, len(unit.code)
        statement = self._statement(action)
        self.constant_bytes[layer] += unit.constant_bytes - constant_bytes
        self.code.setdefault(layer, []).extend(unit.code[definitions:])
        return statement

    def _statement(self, action: Action) -> Statement:
        if isinstance(action, Move):
            return Statement.of(self._move(action), None, {})
        call = Call(
            action.rows,
            input=lambda slot: self._pointer(action.inputs[slot], "const "),
            output=lambda slot: self._pointer(action.outputs[slot], ""),
            scratch=f"(arena + {variable(action.scratch.start)})",
            is_set_up=action.is_set_up,
        )
        return Statement.of(action.kernel.emit(self._unit, call).strip("\n"), action.node, self._unit.constant_types)

    def _move(self, move: Move) -> str:
        is_upward = move.source < move.destination < move.source + move.size
        indices = [-1 - i if is_upward else i for i in range(8)]
        text = _MOVE.format(
            *indices,
            name=SELF,
            noinline=self._noinline,
            direction="from the last to the first" if is_upward else "from the first to the last",
            start=" + words" if is_upward else "",
            sign="-" if is_upward else "+",
        )
        function = self._unit.define("move_up" if is_upward else "move", text)
        destination, source, words = map(variable, (move.destination, move.source, move.size // WORD))
        return f"{function}(arena + {destination}, arena + {source}, {words});"

    def _pointer(self, operand: Operand, qualifier: str) -> str:
        tensor = operand.tensor
        if tensor.data is not None:
            name, skipped = self._unit.constant("data", tensor.data), operand.span.start // tensor.dtype.itemsize
            return f"({name} + {variable(skipped)})" if skipped else name
        if operand.address is None:
            address = f"state + {variable(self._state_places[tensor].offset + operand.span.start)}"
        else:
            address = f"arena + {variable(operand.address)}"
        return f"({c_pointer(tensor.dtype, address, qualifier)})"
