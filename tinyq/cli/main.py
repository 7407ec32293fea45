"""The `tinyq` command: finds a subcommand, and turns every expected failure into a message and an exit status."""

import errno
import io
import os
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from importlib import import_module

import click

from tinyq.cli.output import print_json, printable, warn
from tinyq.errors import Error, ModelWarning, ToolError

# Each is the function of its own name in the module of its own name, which is imported only when it is called for.
COMMANDS = {
    "demo": "Convert, build, run and verify the packaged example.",
    "quantize": "Make an integer model of a float one.",
    "inspect": "Show a model's layers, RAM and flash, or what blocks it.",
    "convert": "Write a model as C.",
    "run": "Compute a model's outputs, and its accuracy.",
    "verify": "Run the C, and compare every step with the reference.",
    "profile": "Show where time and memory go, layer by layer.",
    "compare": "Compare the reference with a desktop interpreter.",
    "flash": "Build a model and program it into a board.",
    "train": "Fine-tune a model, here or on a device.",
    "kernel": "Write one stand-alone kernel as C.",
    "boards": "List known boards and attached ports.",
    "doctor": "Show which tools are found, and how to get the others.",
}
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
INTERNAL_FAULT = 70  # Python's own status would be 1, which says that outputs differ
_WHICH_TARGET = "A target is a core; docs/boards.md says which to take for each chip."


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"tinyq.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Choose one of {', '.join(COMMANDS)}.")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 done, 1 outputs differ, 2 the request cannot be met, 3 a tool or device failed.",
)
@click.version_option(package_name="tinyq", message="tinyq %(version)s")
def tinyq() -> None:
    """Turn a .tflite or .onnx model into small, fast, bit-exact C for Cortex-M and RISC-V.

    The reference is tinyq's own NumPy code, which computes what the C must. `tinyq COMMAND --help` lists the options.

    \b
    Example:
      tinyq demo
      tinyq convert kws.tflite -o build/kws --target cortex-m4
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may hold letters that the terminal lacks
    signal.signal(signal.SIGTERM, _exit_in_order)
    status = 0
    try:
        status = dispatch(sys.argv[1:])
        sys.stdout.flush()
    except OSError as error:  # of standard output, since dispatch has dealt with any other
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own last flush would complain
        if _is_closed_pipe(error):
            status = PIPE_CLOSED
        elif status != ToolError.exit_status:  # with that status, dispatch has already said what failed
            status = ToolError.exit_status
            _complain(f"cannot write to standard output: {error.strerror}; send it to another place")
    except Exception:
        traceback.print_exc()
        _complain("this is a fault in tinyq itself; please report it with the lines above")
        status = INTERNAL_FAULT
    sys.exit(status)


def _is_closed_pipe(error: OSError) -> bool:
    """Windows calls a write to one an invalid argument. It says so of a bad file name too, but then names the file."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return on_windows or isinstance(error, BrokenPipeError)


def _exit_in_order(number: int, frame: object) -> None:
    """A build system's kill then removes half-written files and ends child processes, as Ctrl-C does."""
    sys.exit(128 + number)


def dispatch(arguments: list[str]) -> int:
    """Runs a command line and returns its exit status. A command returns its own, or nothing for 0."""
    details = {}
    try:
        with warnings.catch_warnings(), tinyq.make_context("tinyq", list(arguments) or ["--help"]) as context:
            warnings.simplefilter("default", ModelWarning)
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return tinyq.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        message, status = error.format_message(), 2
        if isinstance(error, click.BadParameter) and error.param and error.param.name == "target":
            click.echo(_WHICH_TARGET, err=True)
            message += f" {_WHICH_TARGET}"
    except (KeyboardInterrupt, click.Abort):
        message, status = _complain("interrupted"), INTERRUPTED
    except MemoryError:
        message, status = _complain("this computer ran out of memory; try fewer samples or a smaller model"), 2
    except Error as error:
        message, status = _complain(str(error)), error.exit_status
        details = {"blockers": error.blockers} if hasattr(error, "blockers") else {}
    except OSError as error:
        if _is_closed_pipe(error):
            raise
        remedy = "; free some space, or send the output to another place" if error.errno == errno.ENOSPC else ""
        message, status = _complain(f"{error}{remedy}"), ToolError.exit_status
    if "--json" in arguments:
        with suppress(OSError):  # standard output may be the very thing that failed
            print_json({"error": message, "exit_status": status, **details})
    return status


def _complain(message: str) -> str:
    click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
    return message
