"""A kernel as two C files, with the calls that prove it."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tinyq.codegen.pair import file_pair
from tinyq.codegen.text import LINE_WIDTH, block, wrapped
from tinyq.codegen.unit import Unit
from tinyq.graph import Array
from tinyq.targets import Target

INVALID = 1  # the status for arguments that cannot be used


@dataclass(frozen=True)
class EntryPoint:
    name: str
    parameters: Sequence[str]  # declarations, such as "const float *input"
    comment: str
    body: str

    @property
    def signature(self) -> str:
        return wrapped(f"int {self.name}({', '.join(self.parameters)})")


@dataclass(frozen=True)
class Trial:
    """One call, and what NumPy says that it does.

    A pointer is given as an array, or None; one array given twice is one buffer. Buffers that are not in `results`
    must stay as they were, but for one named "scratch".
    """

    arguments: Sequence[Any]
    results: Mapping[str, Array] = field(default_factory=dict)
    returns: int = 0
    function: int = 0
    skew_bytes: int = 0  # how far past an aligned address each buffer starts


@dataclass(frozen=True)
class Standalone:
    unit: Unit
    functions: Sequence[EntryPoint]
    trials: Callable[[], Iterable[Trial]]  # the first is a typical call, by which speed is measured
    method: str  # says how it computes
    macros: Mapping[str, int] = field(default_factory=dict)
    trial_alignment: int = 16

    @property
    def name(self) -> str:
        return self.unit.prefix

    def files(self, target: Target) -> dict[str, str]:
        declarations = [
            "\n".join(f"#define {self.name.upper()}_{key} {value}" for key, value in self.macros.items()),
            *(f"{_comment(function.comment)}\n{function.signature};" for function in self.functions),
        ]
        definitions = [block(f"{self.unit.code_attribute} {each.signature}", each.body) for each in self.functions]
        return file_pair(self.unit, target, declarations, definitions, self.method)


def _comment(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), LINE_WIDTH, initial_indent="/* ", subsequent_indent=" * ") + " */"


def refuse_if(*conditions: str) -> str:
    return wrapped(f"if ({' || '.join(conditions)}) return {INVALID};", after="||")
