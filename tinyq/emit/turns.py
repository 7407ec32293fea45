"""One loop for many actions: the bands of a stream, or the steps of an unrolled recurrent layer.

Actions whose C differs only in its addresses and constants share a case. A table lists the turns, and each case has a
table of whatever differs between its own.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tinyq.codegen.text import wrapped
from tinyq.codegen.unit import c_comment, c_type, indent, initializer
from tinyq.graph import Node
from tinyq.integers import round_up

_FEWEST_REPEATS = 8  # of a statement, for its case to repay the tables
_LONGEST_GAP = 8  # of other stages, inside a stretch of repeated ones
_HOLE = "\0"
_WORD = re.compile(r"\$\d+|\w+")
_DISPLACEMENT = re.compile(r"(\$\d+\)\) \+ )(\d+),")  # that a kernel adds to an operand's address, as a slice does
_POINTER_BYTES = 4

Value = int | str  # a number, or the name of a constant array
Case = tuple[str, tuple[str, ...]]


def variable(number: int) -> str:
    """Spells a number that may differ between the turns of one case."""
    return f"${number}"


@dataclass(frozen=True)
class Statement:
    """The C of one action, with a hole for each of its values."""

    template: str
    values: tuple[Value, ...]
    types: tuple[str, ...]  # of the elements of each constant among the values
    node: Node | None  # whose work it is; a plan's own copy has none

    @staticmethod
    def of(text: str, node: Node | None, constant_types: Mapping[str, str]) -> "Statement":
        values: list[Value] = []

        def cut_out(match: re.Match[str]) -> str:
            word = match[0]
            if word[0] != "$" and word not in constant_types:
                return word
            values.append(int(word[1:]) if word[0] == "$" else word)
            return _HOLE

        template = _WORD.sub(cut_out, _DISPLACEMENT.sub(r"\1$\2,", text))
        types = tuple(constant_types[value] if isinstance(value, str) else "" for value in values)
        return Statement(template, tuple(values), types, node)

    @property
    def case(self) -> Case:
        return self.template, self.types

    def filled(self, values: Sequence[Value]) -> str:
        parts = self.template.split(_HOLE)
        return "".join(f"{part}{value}" for part, value in zip(parts, [*values, ""], strict=True))

    def comment(self, layers: int = 1) -> str:
        """With its line end, or empty."""
        if self.node is None:
            return ""
        layer, result = self.node.layer, f"{self.node.output.dtype}{list(self.node.output.shape)}"
        others = f" and {layers - 1} more" if layers > 1 else ""
        return c_comment(f"Layer {layer.index}{others}, {layer.kind} to {result}: {layer.name[-60:]}") + "\n"


def stages_by_function(stages: Sequence[Sequence[Statement]]) -> list[range]:
    """Divides stages among functions. Each has its own, except where the same statements keep coming back."""
    uses = Counter(case for stage in stages for case in {statement.case for statement in stage})
    found: list[range] = []
    for position, stage in enumerate(stages):
        if all(uses[statement.case] >= _FEWEST_REPEATS for statement in stage):
            joins = found and position - found[-1].stop <= _LONGEST_GAP
            found.append(range(found.pop().start if joins else position, position + 1))

    def repays(stretch: range) -> bool:
        cases = [statement.case for position in stretch for statement in stages[position]]
        return len(stretch) >= 3 * _FEWEST_REPEATS and len(cases) >= 2 * len(set(cases))

    rolled = {position: stretch for stretch in filter(repays, found) for position in stretch}
    return list(dict.fromkeys(rolled.get(position, range(position, position + 1)) for position in range(len(stages))))


class _Field(NamedTuple):
    type: str
    name: str
    size: int

    @property
    def declarator(self) -> str:
        return "*" * self.type.startswith("const") + self.name


def _field(column: tuple[Value, ...], element_type: str, number: int) -> _Field:
    if element_type:
        return _Field(f"const {element_type}", f"constants{number}", _POINTER_BYTES)
    dtype = np.min_scalar_type(max(column))
    return _Field(c_type(dtype), f"offset{number}", dtype.itemsize)


def _case(uses: Sequence[Statement], rows: Sequence[tuple[Value, ...]]) -> tuple[str, int]:
    """Its C, and the bytes of its table. A value that never changes stays in the code."""
    first, columns = uses[0], list(zip(*rows, strict=True))
    varying = {column: own for column, own in zip(columns, first.types, strict=True) if len(set(column)) > 1}
    fields = {column: _field(column, own, number) for number, (column, own) in enumerate(varying.items())}
    text = first.filled([f"at->{fields[column].name}" if column in fields else column[0] for column in columns])
    comment = first.comment(len({use.node and use.node.layer for use in uses}))
    if not fields:
        return comment + text, 0
    order = sorted(fields, key=lambda column: -fields[column].size)
    kinds = groupby(map(fields.__getitem__, order), lambda field: field.type)
    members = " ".join(f"{kind} {', '.join(field.declarator for field in own)};" for kind, own in kinds)
    cells = ("{" + ", ".join(map(str, row)) + "}" for row in zip(*order, strict=True))
    table = f"static const struct row {{ {wrapped(members)} }} rows[] = {{\n{initializer(cells)}\n}};"
    size = len(rows) * round_up(sum(field.size for field in fields.values()), fields[order[0]].size)
    return f"{comment}{table}\nconst struct row *const at = &rows[turns[first][1]];\n{text}", size


def loop_of_turns(statements: Sequence[Statement]) -> tuple[str, int]:
    """The C that does the statements from `first` up to `end`, and the bytes of its tables."""
    uses: dict[Case, list[Statement]] = {}
    rows: dict[Case, dict[tuple[Value, ...], int]] = {}
    numbers: dict[Case, int] = {}
    turns = []
    for statement in statements:
        uses.setdefault(statement.case, []).append(statement)
        own = rows.setdefault(statement.case, {})
        turns.append((numbers.setdefault(statement.case, len(numbers)), own.setdefault(statement.values, len(own))))
    cases = [_case(uses[case], list(rows[case])) for case in numbers]
    switch = "\n".join(f"case {number}: {{\n{indent(text)}\n    break;\n}}" for number, (text, _) in enumerate(cases))
    dtype = np.min_scalar_type(max(map(max, turns)))
    body = f"""\
/* Each turn is a case, and a row of that case's table. */
static const {c_type(dtype)} turns[{len(turns)}][2] = {{
{initializer(f"{{{case}, {row}}}" for case, row in turns)}
}};
for (; first < end; first++) {{
    switch (turns[first][0]) {{
{indent(switch)}
    }}
}}"""
    return body, 2 * len(turns) * dtype.itemsize + sum(size for _, size in cases)
