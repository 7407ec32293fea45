"""NAME.c, and the entry points that let a device run it a step at a time."""

from bisect import bisect
from typing import NamedTuple

import numpy as np

from tinyq.codegen.pair import file_pair
from tinyq.codegen.size import code_size
from tinyq.codegen.text import block
from tinyq.codegen.unit import Unit, c_pointer, indent
from tinyq.emit.header import declarations
from tinyq.emit.interface import Interface
from tinyq.emit.self_test import self_test_text
from tinyq.emit.stages import StageFunction, StageWriter
from tinyq.graph import Layer
from tinyq.payload import ENTRY_POINTS
from tinyq.plan.steps import RunStep, run_steps

_CALL_BYTES = 30
_DOUBT = 5  # compiled C is rarely more than a fifth over its estimate


class FlashEstimate(NamedTuple):
    bytes: int
    doubt_bytes: int  # by how much a build may well exceed it


class Source:
    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._unit = Unit(interface.name, has_long_multiply=interface.target.has_long_multiply)
        self._writer = writer = StageWriter(self._unit, interface.state_places)
        self._functions = {key: writer.write(plan.stages) for key, plan in interface.plans.items()}
        self._reset = self._reset_function()

    def flash(self, more_definitions: str) -> FlashEstimate:
        size = code_size(
            "\n".join([*self._unit.code, *self._public_functions(), more_definitions]), self._interface.target
        )
        tables = sum(function.table_bytes for functions in self._functions.values() for function in functions)
        return FlashEstimate(self._unit.constant_bytes + tables + sum(size), size.guessed // _DOUBT)

    def flash_by_layer(self) -> dict[Layer, tuple[int, int]]:
        """The bytes of each layer's constants, and about those of its code. What layers share goes to the first."""
        return {
            layer: (
                self._writer.constant_bytes[layer],
                _CALL_BYTES + sum(code_size("\n".join(code), self._interface.target)),
            )
            for layer, code in self._writer.code.items()
        }

    def files(self, more_declarations: str, more_definitions: str) -> dict[str, str]:
        interface = self._interface
        sections = [*self._public_functions(), self_test_text(interface, self._functions["run"]), more_definitions]
        return file_pair(self._unit, interface.target, [*declarations(interface), more_declarations], sections)

    def _public_functions(self) -> list[str]:
        interface, name = self._interface, self._interface.name
        sections = [self._reset]
        for routine, functions in self._functions.items():
            for port in interface.ports(routine):
                qualifier = "" if port.is_input else "const "
                address = c_pointer(port.tensor.dtype, f"({qualifier}uint8_t *)arena + {port.place.offset}", qualifier)
                sections.append(f"{port.signature(name)} {{ return {address}; }}")
            calls = "\n".join(function.call() for function in functions) or "(void)arena, (void)state;"
            if steps := run_steps(interface.plans[routine]):
                sections.append(self._step_function(functions, steps))
                calls = f"for (int step = 0; step < {interface.macro}_STEPS; step++) {name}_step(arena, state, step);"
            head = f"{self._unit.code_attribute} void {name}_{routine}(void *arena, void *state)"
            sections.append(block(head, calls))
        return sections

    def entry_points(self) -> str:
        name, cases, first = self._interface.name, [], 0
        for function in (function for functions in self._functions.values() for function in functions):
            indices = range(first, first + function.action_count)
            labels = " ".join(f"case {index}:" for index in indices)
            cases.append(f"{labels} {function.call(f'index - {first}', f'index + 1 - {first}')} break;")
            first = indices.stop
        body = indent("\n".join(cases))
        return f"""
{ENTRY_POINTS}

void tinyq_reset(void *state) {{ {name}_reset(state); }}

void tinyq_run(void *arena, void *state) {{ {name}_run(arena, state); }}

void tinyq_step(uint32_t index, void *arena, void *state) {{
    switch (index) {{
{body}
    default: (void)arena, (void)state;
    }}
}}
"""

    def _step_function(self, functions: list[StageFunction], steps: list[RunStep]) -> str:
        calls: list[list[str]] = [[] for _ in steps]
        starts, first = [step.actions.start for step in steps], 0
        for function in functions:
            end = first + function.action_count
            for index in range(bisect(starts, first) - 1, bisect(starts, end - 1)):
                own = steps[index].actions
                calls[index].append(function.call(str(max(own.start, first) - first), str(min(own.stop, end) - first)))
            first = end
        cases = [f"case {index}:\n" + indent("\n".join([*own, "break;"])) for index, own in enumerate(calls)]
        switch = "\n".join(["switch (step) {", *cases, "default:\n    (void)arena, (void)state;", "}"])
        head = f"{self._unit.code_attribute} void {self._interface.name}_step(void *arena, void *state, int step)"
        return block(head, switch)

    def _reset_function(self) -> str:
        lines = []
        for tensor, place in self._interface.state_places.items():
            initial = np.frombuffer(np.asarray(tensor.initial, tensor.dtype).tobytes(), np.uint8)
            is_uniform = (initial == initial[0]).all()
            value = str(initial[0]) if is_uniform else f"{self._unit.constant('initial', initial)}[i]"
            lines.append(f"for (size_t i = 0; i < {place.size}; i++) ((uint8_t *)state)[{place.offset} + i] = {value};")
        body = indent("\n".join(lines) or "(void)state;")
        return f"void {self._interface.name}_reset(void *state) {{\n{body}\n}}"
