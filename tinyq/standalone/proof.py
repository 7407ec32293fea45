"""Makes a kernel's trial calls on a device, and compares all the memory that each could touch."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.codegen.unit import indent
from tinyq.devices.device import Cost, Device
from tinyq.graph import Array
from tinyq.payload import ENTRY_POINTS, Payload, Place, Region
from tinyq.standalone.export import EntryPoint, Standalone, Trial
from tinyq.targets import Target

# The arena starts with a word for the return value and one for each argument; a pointer is an offset, or 0 for null.
_HEADER_BYTES = 64
_GUARD_BYTES = 32

_ENTRY = """\
#include "kernel/{name}.c"

{entry_points}

typedef union {{ int32_t integer; float real; }} tinyq_word;

void tinyq_reset(void *state) {{ (void)state; }}

/* Tells where the arena is, so that buffers can be placed against cache lines. */
void tinyq_run(void *arena, void *state) {{
    (void)state;
    ((tinyq_word *)arena)->integer = (int32_t)((uintptr_t)arena % {alignment});
}}

/* Each call is through a volatile pointer, so that the function runs as it would in a file of its own. */
void tinyq_step(uint32_t index, void *arena, void *state) {{
    tinyq_word *const words = (tinyq_word *)arena;
    (void)state;
{calls}
}}
"""


@dataclass(frozen=True)
class Difference:
    call: int
    where: str
    expected: float
    found: float

    def __str__(self) -> str:
        return f"call {self.call}, {self.where}: expected {self.expected}, found {self.found}"


def _call(index: int, function: EntryPoint) -> str:
    arguments = []
    for word, parameter in enumerate(function.parameters, start=1):
        kind, star, _ = parameter.rpartition("*")
        value = f"words[{word}].{'real' if parameter.startswith('float ') and not star else 'integer'}"
        address = f"{value} ? ({kind}*)(void *)((uint8_t *)arena + {value}) : NULL"
        arguments.append(address if star else f"({parameter.rpartition(' ')[0]}){value}")
    pointer = f"int (*volatile call)({', '.join(function.parameters)}) = {function.name};"
    call = "words[0].integer = call(\n{});".format(indent(",\n".join(arguments)))
    return f"if (index == {index}) {{\n{indent(pointer)}\n{indent(call)}\n}}"


def _buffers(trial: Trial) -> list[Array]:
    return list({id(argument): argument for argument in trial.arguments if isinstance(argument, np.ndarray)}.values())


def trial_payload(kernel: Standalone, target: Target, trials: Sequence[Trial]) -> Payload:
    calls = "\n".join(_call(index, function) for index, function in enumerate(kernel.functions))
    entry = _ENTRY.format(
        name=kernel.name, entry_points=ENTRY_POINTS, alignment=kernel.trial_alignment, calls=indent(calls)
    )
    margin = _GUARD_BYTES + kernel.trial_alignment
    largest = max(sum(buffer.nbytes + margin for buffer in _buffers(trial)) for trial in trials)
    files = {f"kernel/{name}": text for name, text in kernel.files(target).items()}  # NAME may be "entry"
    return Payload(
        target, {**files, "entry.c": entry}, _HEADER_BYTES + largest + _GUARD_BYTES, 0, len(kernel.functions)
    )


class TrialRunner:
    def __init__(self, kernel: Standalone, device: Device) -> None:
        self._kernel, self._device = kernel, device
        device.run()
        self._arena_address = int.from_bytes(device.read(Place(Region.ARENA, 0, 4)), "little")

    def attempt(self, number: int, trial: Trial) -> tuple[Difference | None, Cost]:
        parameters = self._kernel.functions[trial.function].parameters
        offsets, end = {}, _HEADER_BYTES
        for buffer in _buffers(trial):
            start = end + _GUARD_BYTES
            start += (trial.skew_bytes - self._arena_address - start) % self._kernel.trial_alignment
            offsets[id(buffer)], end = start, start + buffer.nbytes
        image = bytearray(np.random.default_rng(number).bytes(end + _GUARD_BYTES))
        buffers: dict[str, tuple[int, Array]] = {}
        for word, (parameter, argument) in enumerate(zip(parameters, trial.arguments, strict=True), start=1):
            if isinstance(argument, np.ndarray):
                offset = offsets[id(argument)]
                buffers[parameter.rpartition("*")[2]] = offset, argument
                image[offset : offset + argument.nbytes] = argument.tobytes()
                struct.pack_into("<i", image, 4 * word, offset)
            else:
                is_float = parameter.startswith("float ") and "*" not in parameter
                struct.pack_into("<f" if is_float else "<i", image, 4 * word, 0 if argument is None else argument)
        place = Place(Region.ARENA, 0, len(image))
        self._device.write(place, bytes(image))
        cost = self._device.step(range(trial.function, trial.function + 1))

        struct.pack_into("<i", image, 0, trial.returns)
        for name, result in trial.results.items():
            offset, _ = buffers[name]
            image[offset : offset + result.nbytes] = result.tobytes()
        if self._device.checksum(place) == zlib.crc32(image):
            return None, cost
        buffers = {"the return value": (0, np.zeros((), np.int32)), **{n: buffers[n] for n in trial.results}, **buffers}
        return _first_difference(number, image, bytearray(self._device.read(place)), buffers), cost


def _first_difference(
    number: int, expected: bytearray, found: bytearray, buffers: dict[str, tuple[int, Array]]
) -> Difference | None:
    for name, (offset, like) in buffers.items():
        wanted, got = (np.frombuffer(image, like.dtype, like.size, offset) for image in (expected, found))
        bits = f"u{like.itemsize}"
        both_nan = (wanted != wanted) & (got != got)  # cores disagree on a NaN's bits, so all count as one
        wrong = np.flatnonzero((wanted.view(bits) != got.view(bits)) & ~both_nan)
        if len(wrong) and name != "scratch":
            where = f"{name}[{wrong[0]}]" if like.ndim else name
            return Difference(number, where, wanted[wrong[0]].item(), got[wrong[0]].item())
        got[:] = wanted
    for offset in np.flatnonzero(np.frombuffer(expected, np.uint8) != np.frombuffer(found, np.uint8)).tolist():
        name, (start, _) = max((item for item in buffers.items() if item[1][0] <= offset), key=lambda item: item[1][0])
        return Difference(
            number, f"a guard byte {offset - start} bytes on from {name}", expected[offset], found[offset]
        )
    return None
