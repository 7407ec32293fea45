"""A C function for each stage of a plan."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tinyq.backends.kernel import Call
from tinyq.codegen.unit import SELF, Unit, c_comment, c_pointer, indent, initializer
from tinyq.graph import Node, Tensor
from tinyq.payload import Place
from tinyq.plan.plan import WORD, Action, Compute, Move, Operand, Stage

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
    stage: Stage
    table_bytes: int

    def call(self, first: str = "0", end: str | None = None) -> str:
        count = len(self.stage.actions)
        turns = f", {first}, {end or count}" if count > 1 else ""
        return f"{self.name}((uint8_t *)arena, (uint8_t *)state{turns});"


class StageWriter:
    def __init__(self, unit: Unit, state_places: Mapping[Tensor, Place]) -> None:
        self._unit, self._state_places = unit, state_places
        self._noinline = unit.define("NOINLINE", _NOINLINE)

    def write(self, stage: Stage) -> StageFunction:
        layers = sorted({node.layer.index for node in stage.nodes})
        hint = f"layer{layers[0]}" if len(layers) == 1 else f"layers{layers[0]}_to_{layers[-1]}"
        if len(stage.actions) > 1:
            return self._write_table(stage, hint)
        (action,) = stage.actions
        body = self._statements(action, str)
        text = f"{_describe(action.node)}\n{self._function(body, '')}"
        return StageFunction(self._unit.define(hint, text), stage, 0)

    def _write_table(self, stage: Stage, hint: str) -> StageFunction:
        """Bands that differ only in their addresses share a case, and a table lists the turns."""
        cases: dict[str, int] = {}
        rows = [self._table_row(action, cases) for action in stage.actions]
        width = max(map(len, rows))
        bits = 16 if max(map(max, rows)) < 1 << 16 else 32
        cells = ("{" + ", ".join(map(str, row + [0] * (width - len(row)))) + "}" for row in rows)
        switch = "\n".join(f"case {case}: {{\n{indent(text)}\n    break;\n}}" for text, case in cases.items())
        body = f"""\
/* Each turn is a case, and then its offsets in the arena. */
static const uint{bits}_t turns[{len(rows)}][{width}] = {{
{initializer(cells)}
}};
for (; first < end; first++) {{
    const uint{bits}_t *const at = turns[first];
    switch (at[0]) {{
{indent(switch)}
    }}
}}"""
        name = self._unit.define(hint, self._function(body, ", unsigned first, unsigned end"))
        return StageFunction(name, stage, len(rows) * width * bits // 8)

    def _table_row(self, action: Action, cases: dict[str, int]) -> list[int]:
        numbers: list[int] = []

        def column(number: int) -> str:
            if number not in numbers:
                numbers.append(number)
            return f"at[{numbers.index(number) + 1}]"

        text = self._statements(action, column)
        if isinstance(action, Compute):
            text = f"{_describe(action.node)}\n{text}"
        return [cases.setdefault(text, len(cases)), *numbers]

    def _function(self, body: str, more_parameters: str) -> str:
        unused = "".join(f"(void){name};\n" for name in ("arena", "state") if not re.search(rf"\({name} \+ ", body))
        head = f"static {self._noinline} void {SELF}(uint8_t *arena, uint8_t *state{more_parameters})"
        return f"{head} {{\n{indent(unused + body)}\n}}"

    def _statements(self, action: Action, spell: Callable[[int], str]) -> str:
        if isinstance(action, Move):
            return self._move(action, spell)
        call = Call(
            action.rows,
            input=lambda slot: self._pointer(action.inputs[slot], "const ", spell),
            output=lambda slot: self._pointer(action.outputs[slot], "", spell),
            scratch=f"(arena + {action.scratch.start})",
        )
        return action.kernel.emit(self._unit, call).strip("\n")

    def _move(self, move: Move, spell: Callable[[int], str]) -> str:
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
        destination, source, words = map(spell, (move.destination, move.source, move.size // WORD))
        return f"{function}(arena + {destination}, arena + {source}, {words});"

    def _pointer(self, operand: Operand, qualifier: str, spell: Callable[[int], str]) -> str:
        tensor = operand.tensor
        if tensor.data is not None:
            name, skipped = self._unit.constant("data", tensor.data), operand.span.start // tensor.dtype.itemsize
            return f"({name} + {spell(skipped)})" if skipped else name
        if operand.address is None:
            address = f"state + {spell(self._state_places[tensor].offset + operand.span.start)}"
        else:
            address = f"arena + {spell(operand.address)}"
        return f"({c_pointer(tensor.dtype, address, qualifier)})"


def _describe(node: Node) -> str:
    layer, result = node.layer, f"{node.output.dtype}{list(node.output.shape)}"
    return c_comment(f"Layer {layer.index}, {layer.kind} to {result}: {layer.name[-60:]}")
