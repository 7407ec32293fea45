"""NAME.h."""

import numpy as np

from tinyq.codegen.unit import c_comment, c_type
from tinyq.emit.interface import Interface, Port
from tinyq.payload import ALIGNMENT
from tinyq.plan.steps import run_steps


def declarations(interface: Interface) -> list[str]:
    name, macro = interface.name, interface.macro
    sections = [_port(interface, port) for routine in interface.plans for port in interface.ports(routine)]
    others = "".join(f"\nvoid {name}_{key}(void *arena, void *state);" for key in interface.plans if key != "run")
    sections.append(f"""\
/* Call once before the first run, and again to forget the past. State may be NULL where {macro}_STATE_BYTES is 0. */
void {name}_reset(void *state);

/* Reads the inputs from the arena, which it may overwrite, and leaves the outputs there. */
void {name}_run(void *arena, void *state);{others}

/* Exists where {name}.c is compiled with {macro}_SELF_TEST defined. Runs a built-in input, and returns 0 if every
 * layer gave the expected result. It overwrites the arena and resets the state. */
int {name}_self_test(void *arena, void *state);""")
    if steps := run_steps(interface.plans["run"]):
        sections.append(f"""\
#define {macro}_STEPS {len(steps)}
#define {macro}_LONGEST_STEP_CYCLES {max(step.cycles for step in steps)} /* estimated */

/* Calling steps 0 to {macro}_STEPS - 1 in order equals {name}_run. Leave the arena and the state alone in between. */
void {name}_step(void *arena, void *state, int step);""")
    sizes = f"""\
#define {macro}_ARENA_BYTES {interface.arena_bytes} /* inputs, outputs and scratch; models can share one */
#define {macro}_STATE_BYTES {interface.state_bytes} /* what must persist from run to run */
#define {macro}_ALIGNMENT {ALIGNMENT} /* of both */"""
    return [sizes, *sections]


def _port(interface: Interface, port: Port) -> str:
    tensor, macro = port.tensor, f"{interface.macro}_{port.label.upper()}"
    quantization = tensor.quantization if tensor.dtype.kind != "f" else None
    scale, zero_point = (quantization.scale, quantization.zero_point) if quantization else (1.0, 0)
    values = {
        "BYTES": tensor.nbytes,
        "ELEMENTS": tensor.size,
        "RANK": len(tensor.shape),
        "SHAPE": "{" + ", ".join(map(str, tensor.shape or (1,))) + "}",
        **{f"DIM{axis}": size for axis, size in enumerate(tensor.shape)},
        "SCALE": np.format_float_scientific(np.float32(scale), trim="0") + "f",
        "ZERO_POINT": f"({zero_point})" if zero_point < 0 else zero_point,
    }
    lines = [c_comment(f"{port.label}: {tensor.name[:80]}, {tensor.dtype}{list(tensor.shape)}")]
    lines += [f"#define {macro}_{key} {value}" for key, value in values.items()]
    lines.append(port.signature(interface.name) + ";")
    if port.label.startswith(("input", "output")):
        lines.append(_conversion(interface.name, port, macro))
    return "\n".join(lines)


def _conversion(name: str, port: Port, macro: str) -> str:
    """Inline, so that a program that never calls it links no floating point."""
    element = c_type(port.tensor.dtype)
    if not port.is_input:
        return f"""\
static inline float {name}_dequantize_{port.label}({element} value) {{
    return ((float)value - {macro}_ZERO_POINT) * {macro}_SCALE;
}}"""
    head = f"static inline {element} {name}_quantize_{port.label}(float real)"
    if port.tensor.dtype.kind not in "iu":
        return f"{head} {{ return real; }}"
    limits = port.tensor.dtype.name.upper()
    lowest = "0" if port.tensor.dtype.kind == "u" else f"{limits}_MIN"
    return f"""\
{head} {{
    const float steps = real / {macro}_SCALE;
    if (!(steps > (float){lowest} - {macro}_ZERO_POINT)) return {lowest};
    if (steps >= (float){limits}_MAX - {macro}_ZERO_POINT) return {limits}_MAX;
    return ({element})((int32_t)(steps + (steps < 0 ? -0.49999997f : 0.49999997f)) + {macro}_ZERO_POINT);
}}"""
