"""Arguments and options that several commands share. Each is named as the workflows' parameter is."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Sequence
from keyword import iskeyword
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq import options
from tinyq.cli.help import GroupedCommand
from tinyq.cli.output import warn
from tinyq.errors import RequestError
from tinyq.formats.atomic import require_writable
from tinyq.targets import TARGET_NAMES

if TYPE_CHECKING:
    from tinyq.formats.samples import Samples
    from tinyq.model import Model

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path, readable=False)  # the readers and writers give their own messages


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, so that defaults stand in one place: the workflow's signature."""
    return {name: value for name, value in values.items() if value is not None}


def protect(output: Path | None, *sources: Path | None) -> None:
    """Checks an output file before the work starts."""
    if output is None:
        return
    require_writable(output)
    for source in sources:
        if source and output.is_file() and source.exists() and output.samefile(source):
            raise RequestError(f"writing {output} would destroy a file that this command reads; choose another name")


def load_model(path: Path, settings: dict[str, Any]) -> Model:
    """Takes the options that it uses out of `settings`."""
    from tinyq.model import as_model

    return as_model(path, **options.pop_loading(settings))


def read_inputs(model: Model, path: Path) -> Samples:
    data, settings = model.read_samples(path), click.get_current_context().params
    if "inputs" in settings and settings.get("seed") is not None and not settings.get("update"):
        warn(f"--seed has no effect, since the samples come from {path}; leave out one or the other")
    for doubt in data.doubts:
        warn(f"{path}: {doubt}")
    return data


def command(function: Callable[..., Any]) -> click.Command:
    return click.command(cls=GroupedCommand)(function)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def choice(flag: str, values: Sequence[str], text: str, otherwise: str = "") -> Decorator:
    """The first value is the default, unless `otherwise` says what happens without the option."""
    listed = values if otherwise else [f"{values[0]} (default)", *values[1:]]
    text = f"{text}: {', '.join(listed)}." + (f"  [default: {otherwise}]" if otherwise else "")
    name = flag.strip("-").replace("-", "_")
    return click.option(flag, f"{name}_" if iskeyword(name) else name, type=click.Choice(values), help=text)


def _split_flags(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""  # a backslash is part of a path there
    try:
        return tuple(words)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


model = click.argument("model", type=PATH)
optional_inputs = click.argument("inputs", type=PATH, required=False)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

rounding = choice("--rounding", options.ROUNDINGS, "The interpreter whose rounding to match")
io = choice("--io", options.BOUNDARIES, "Inputs and outputs as in the file, or with no conversion from float or uint8")
outputs = click.option("--outputs", metavar="N[,N...]", help="End the model at these layers; `inspect` numbers them.")
layout = choice("--layout", options.LAYOUTS, "An ONNX image's axes as in the file, or channels last")
audio = click.option(
    "--audio", metavar="RECIPE", help="Make features of sound: micro-speech, microwakeword, FILE.toml."
)
loading = together(rounding, io, layout, outputs, audio)

target = choice("--target", TARGET_NAMES, "The core")
target_or_reference = choice("--target", TARGET_NAMES, "Run the C on this core", "the NumPy reference")
board = click.option("--board", metavar="NAME|DIR", help="One of `tinyq boards`, or a folder; sets the target.")
name = click.option("--name", help="C prefix and file name.  [default: MODEL's]")
optimize = choice("--optimize", options.OPTIMIZATIONS, "What to favour")
ram_budget = click.option("--ram-budget", metavar="SIZE", help="The fastest code within this RAM, such as 48K.")
flash_budget = click.option("--flash-budget", metavar="SIZE", help="Likewise for flash, such as 128K.")
step_cycles = click.option(
    "--step-cycles", metavar="N", help="Add NAME_step, to run in pieces of N cycles, such as 200K."
)
reserve_r9 = click.option("--reserve-r9", is_flag=True, default=None, help="For Arm firmware built with -ffixed-r9.")
planning = together(optimize, ram_budget, flash_budget, step_cycles, reserve_r9)

port = click.option("--port", metavar="URL", help="The board's serial port, or any pyserial URL.")
emulate = click.option("--emulate", is_flag=True, default=None, help="Run the board's firmware on an emulator.")
toolchain = choice("--toolchain", options.TOOLCHAINS, "The compiler; zig is the bundled one")
cflags = click.option("--cflags", metavar="FLAGS", callback=_split_flags, help="More compiler flags: --cflags=-Os.")
building = together(toolchain, cflags)
device = together(port, emulate, building)

samples = click.option(
    "--samples", type=click.IntRange(min=1), metavar="N", help="Use the first N of INPUTS, or without them N of noise."
)
seed = click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Seed of the random numbers.")
sampling = together(samples, seed)

update = click.option(
    "--update", metavar="SCHEME", help="Add a training step for: head (the last layer), biases, all, FILE.toml."
)
classes = click.option("--classes", type=click.IntRange(min=2), metavar="N", help="Train a new head of N classes.")
add_classes = click.option(
    "--add-classes", type=click.IntRange(min=1), metavar="N", help="Keep the head's classes, and add N."
)
loss = choice("--loss", options.LOSSES, "What training lowers")
task = together(loss, classes, add_classes)
training = together(update, task)
