"""Facts that several commands state, so that each is always worded one way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tinyq.cli.output import size
from tinyq.targets import TARGETS

if TYPE_CHECKING:
    from tinyq.devices.device import DeviceInfo
    from tinyq.formats.scheme import Scheme
    from tinyq.program import Program
    from tinyq.workflows.inspect import Fit, Inspection
    from tinyq.workflows.profile import Estimate, Profile
    from tinyq.workflows.verify import Verdict

Facts = list[tuple[str, str]]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shape(lengths: Sequence[int] | None) -> str:
    return "" if lengths is None else "x".join(map(str, lengths)) or "scalar"


def short_name(name: str, width: int = 32) -> str:
    """Converters join the paths of fused operations with semicolons. The end of the first path says the most."""
    first = "/".join(name.split(";")[0].split("/")[-2:])
    return first if len(first) <= width else "..." + first[3 - width :]


def layer_range(indices: Sequence[int]) -> str:
    return f"layer {indices[0]}" if min(indices) == max(indices) else f"layers {min(indices)} to {max(indices)}"


def accuracy(share: float, samples: int) -> str:
    return f"{share:.1%} ({round(share * samples):,} of {count(samples, 'sample')})"


def milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:,.3f}"


def part(share: float | None) -> str:
    """Blank for none, and never rounded to none or all."""
    return "" if not share else "100%" if share == 1 else "<1%" if share < 0.01 else f"{min(share, 0.99):.0%}"


def device(info: DeviceInfo) -> Facts:
    facts = [("Device", info.description), ("Compiler", info.compiler)]
    if info.clock_hz:
        facts.append(("Clock", f"{info.clock_hz / 1e6:g} MHz"))
    return [*facts, ("Caches", info.caches)] if info.caches else facts


def time(instructions: int | None, cycles: int | None, info: DeviceInfo, label: str = "One run") -> Facts:
    parts = [] if instructions is None else [count(instructions, "instruction")]
    if cycles is not None:
        duration = f" ({cycles / info.clock_hz * 1e3:,.2f} ms)" if info.clock_hz else ""
        parts.append(f"{cycles:,} {'measured' if info.cycles_measured else 'estimated'} cycles{duration}")
    return [(label, ", ".join(parts))] if parts else []


def memory(
    program: Program | Inspection,
    stack_bytes: int | None = None,
    built_bytes: int | None = None,
    tested_stack_bytes: int | None = None,
) -> Facts:
    arena, state = program.arena_bytes, program.state_bytes
    parts = f"arena {arena:,} + state {state:,}" if state else "inputs, outputs and scratch"
    if stack_bytes is not None:
        stack = f"{size(stack_bytes)}, on top of that RAM"
    elif TARGETS[program.target].is_host:
        stack = "not counted; it depends on the core that the C is built for"
    else:
        known = f", and under {size(tested_stack_bytes)} in every test" if tested_stack_bytes else ""
        stack = f"on top of that RAM{known}; `tinyq inspect --measure` gives this model's"
    steps = (
        f"{program.steps:,}, the longest of {program.longest_step_cycles:,} cycles (estimated)" if program.steps else ""
    )
    return [
        ("RAM", f"{size(arena + state)} ({parts})"),
        ("Stack", stack),
        ("Flash", size(built_bytes) if built_bytes else f"{size(program.flash_bytes)} (estimated)"),
        *([("Steps", steps)] if steps else []),
    ]


def estimate(basis: Estimate | None) -> Facts:
    if basis is None:
        return []
    return [
        ("Estimate", f"for {basis.chip}, with code and weights in {basis.memory}"),
        ("Calibration", basis.calibration),
    ]


def profile(found: Profile) -> Facts:
    label = "One step" if found.trains else "One run"
    uncounted = [(label, "not counted on this device; use a target of the built-in emulator, or a real board")]
    notes = estimate(found.estimate)
    if found.cycles is None and found.instructions is not None:
        notes.append(("Estimate", "none, since tinyq has no model of the cycles of this core with this memory"))
    if found.cycles_per_second:
        share = f", {found.cycles_per_second / hz:.1%} of the time" if (hz := found.device.clock_hz) else ""
        hop = f"; a hop without the model takes {found.hop_cycles:,}" if found.hop_cycles else ""
        notes.insert(0, ("Listening", f"{found.cycles_per_second:,} cycles for a second of sound{share}{hop}"))
        if hz and found.cycles_per_second > hz:
            notes.insert(1, ("Too slow", "sound would be lost; use a faster chip, or a recipe with more stride_hops"))
    if found.cycles and (waits := found.flash_wait_cycles) is not None:
        notes.insert(0, ("Flash waits", f"{waits:,} of those cycles ({waits / found.cycles:.1%})"))
    return [
        *device(found.device),
        *trains(found.trains),
        *(time(found.instructions, found.cycles, found.device, label) or uncounted),
        *notes,
        *time(found.run_instructions, found.run_cycles, found.device),
        *memory(found.program, found.stack_bytes, found.device.flash_bytes),
    ]


def verdict(result: Verdict) -> str:
    if result.mismatch:
        return f"MISMATCH: {result.mismatch}"
    return f"bit-exact: every step equals the reference, on {count(result.samples, 'sample')}"


def fit(program: Program | Inspection, board: Fit) -> str:
    shares = (
        f"{(program.arena_bytes + program.state_bytes) / board.ram_bytes:.0%} of {size(board.ram_bytes)} of free RAM, "
        f"{program.flash_bytes / board.flash_bytes:.0%} of {size(board.flash_bytes)} of free flash"
    )
    return f"fits {board.name}: {shares}" if board.fits else f"does not fit {board.name}: {shares}; {board.remedy}"


def program_fields(program: Program) -> dict[str, object]:
    keys = "name", "target", "arena_bytes", "state_bytes", "flash_bytes", "steps", "longest_step_cycles"
    return {key: getattr(program, key) for key in keys}


def trains(scheme: Scheme | None) -> Facts:
    return [] if scheme is None else [("Trains", str(scheme))]
