"""`tinyq kernel`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.cli import options
from tinyq.cli.output import print_facts, print_json, print_table, progress_bar
from tinyq.errors import RequestError

if TYPE_CHECKING:
    from tinyq.workflows.kernel import KernelVerdict

_DEVICE_OPTIONS = ("port", "emulate", "toolchain", "cflags")


def _numbers(flag: str, kind: Callable[[str], float], metavar: str, text: str) -> options.Decorator:
    def parse(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[float, ...] | None:
        try:
            return None if value is None else tuple(map(kind, re.split("[,x]" if kind is int else ",", value)))
        except ValueError:
            raise click.BadParameter(f"{value!r} is not of the form {metavar}") from None

    return click.option(flag, metavar=metavar, callback=parse, help=text)


def _integer(flag: str, text: str) -> options.Decorator:
    return click.option(flag, type=int, metavar="N", help=text)


@options.command
@click.argument("kernel_name", metavar="NAME", required=False)
@click.option("--list", "listing", is_flag=True, help="Name the kernels, and the options that each takes.")
@click.option("-o", "--output", type=options.PATH, metavar="DIR", help="The folder to write into.")
@click.option("--verify", is_flag=True, help="Run the C, and compare it with the NumPy function.")
@click.option("--name", help="C function and file name.  [default: NAME]")
@options.target
@options.board
@options.device
@_numbers("--scales", float, "S1,Z1,S2,Z2,SY,ZY", "Fix add_fpreq's scales and zero points, to get integer code.")
@_integer("--unroll", "Elements in a block.  [default: 8]")
@options.choice("--dtype", ("float32", "int8", "int16", "int32"), "The elements' type")
@options.choice("--activation", ("none", "relu", "minmax"), "After the arithmetic")
@_integer("--line-bytes", "The size of a cache line.  [default: 64]")
@_numbers("--shape", int, "HxWxC", "A filter's input; for dense, C or ROWSxC.  [default: 8x8x8; 64]")
@_integer("--filters", "Output channels.  [default: as the input]")
@_numbers("--window", int, "HxW", "A filter's taps.  [default: 3]")
@_numbers("--stride", int, "HxW", "Steps between windows.  [default: 1]")
@_numbers("--dilation", int, "HxW", "Steps between taps.  [default: 1]")
@options.choice("--padding", ("same", "valid"), "As in TensorFlow")
@click.option("--weights", type=options.PATH, metavar="FILE.npz", help="Build in `weights`, `bias` and `scales`.")
@_integer("--input-zero", "The zero point of a filter's input.  [default: 0]")
@_integer("--output-zero", "The zero point of its output.  [default: 0]")
@_integer("--lower", "Its least output.  [default: -128]")
@_integer("--upper", "Its greatest output.  [default: 127]")
@options.as_json
def kernel(
    kernel_name: str | None,
    listing: bool,
    output: Path | None,
    verify: bool,
    target: str | None,
    board: str | None,
    as_json: bool,
    **settings: Any,
) -> int:
    """Write one stand-alone kernel as NAME.c and NAME.h. The NumPy function tinyq.kernels.NAME gives the same bits.

    \b
    Example:
      tinyq kernel --list
      tinyq kernel add_fpreq_mask -o build/add --target cortex-m4 --verify
      tinyq kernel add_fpreq -o build/add --scales 0.039,-128,0.104,4,0.051,-128
    """
    from tinyq.formats.atomic import write_folder
    from tinyq.standalone.catalog import flag, generate
    from tinyq.workflows.kernel import verify_kernel
    from tinyq.workflows.targets import choose_target

    if listing:
        return _list(as_json)
    if kernel_name is None:
        raise RequestError("name a kernel; `tinyq kernel --list` shows them")
    if output is None and not verify:
        raise RequestError("give -o DIR to write the kernel, --verify to test it, or both")
    device = options.given({key: settings.pop(key) for key in _DEVICE_OPTIONS})
    if device and not verify:
        raise RequestError(f"{flag(next(iter(device)))} only matters to a run; add --verify, or leave it out")
    core, _ = choose_target(target, board)
    generated = generate(kernel_name, core, **options.given(settings))
    verdict = None
    if verify:
        with progress_bar("Verifying") as progress:
            verdict = verify_kernel(generated, core, board=board, progress=progress, **device)
    failed = verdict is not None and not verdict.exact
    files = {} if output is None or failed else generated.files(core)
    if output is not None and files:
        write_folder(output, files)
    if as_json:
        summary = {"name": generated.name, "target": core.name, "method": generated.method}
        proof = {"exact": verdict.exact, **vars(verdict)} if verdict else {}
        print_json({**summary, "folder": output, "files": list(files), **proof})
    else:
        facts = [("Kernel", f"{generated.name} for {core}: {generated.method}")]
        facts += [("Wrote", f"{' and '.join(files)} into {output}")] if files else []
        print_facts(facts + (_verdict_facts(verdict) if verdict else []))
    return int(failed)


def _list(as_json: bool) -> int:
    from tinyq.standalone.catalog import KERNELS, flag

    rows = [(name, entry.summary, [*map(flag, entry.settings)]) for name, entry in KERNELS.items()]
    if as_json:
        print_json({"kernels": [dict(zip(("name", "summary", "options"), row, strict=True)) for row in rows]})
    else:
        print_table(("Kernel", "Computes", "Options"), ((name, text, " ".join(flags)) for name, text, flags in rows))
    return 0


def _verdict_facts(verdict: "KernelVerdict") -> list[tuple[str, str]]:
    facts = [("Device", verdict.device.description), ("Compiler", verdict.device.compiler)]
    if verdict.difference:
        return [*facts, ("Differs", str(verdict.difference))]
    label = "measured" if verdict.device.cycles_measured else "estimated"
    costs = {"instructions": verdict.instructions_per_element, f"{label} cycles": verdict.cycles_per_element}
    if speed := ", ".join(f"{count:,.1f} {unit}" for unit, count in costs.items() if count):
        facts.append(("Speed", f"{speed} an element"))
    return [*facts, ("Exact", f"{verdict.elements:,} elements in {verdict.calls:,} calls equal NumPy's")]
