"""The C that calls an assembly function."""

from dataclasses import dataclass

from tinyq.backends.arm.assembler import Assembled
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node


@dataclass(frozen=True)
class Function:
    """An assembly function as the kernels that cores share want it."""

    hint: str
    code: Assembled

    @property
    def flash_bytes(self) -> int:
        return self.code.code_bytes

    def cycles(self, **trips: float) -> int:
        return self.code.cycles(**trips)

    def define(self, unit: Unit) -> str:
        return unit.define(self.hint, self.code.text)


def call_to(unit: Unit, hint: str, function: Assembled, *arguments: object) -> str:
    return f"{unit.define(hint, function.text)}({', '.join(map(str, arguments))});"


def layer_table(unit: Unit, node: Node, words: Array) -> str:
    return unit.constant(f"layer{node.layer.index}_table", words)
