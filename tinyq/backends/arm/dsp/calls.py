"""The C that calls an assembly function."""

from tinyq.backends.arm.assembler import Assembled
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node


def call_to(unit: Unit, hint: str, function: Assembled, *arguments: object) -> str:
    return f"{unit.define(hint, function.text)}({', '.join(map(str, arguments))});"


def layer_table(unit: Unit, node: Node, words: Array) -> str:
    return unit.constant(f"layer{node.layer.index}_table", words)
