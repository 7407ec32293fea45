"""What a program can depend on, as words under headings. Nothing here is private, so any version can be asked."""

import inspect
import re
import shutil
from pathlib import Path

import click

import tinyq
from tests.support.product import command
from tinyq import example
from tinyq.cli import main


def python_functions():
    for module in (tinyq, tinyq.kernels):
        for name in dir(module):
            if not name.startswith("_") and inspect.isfunction(function := getattr(module, name)):
                parameters = inspect.signature(function).parameters.values()
                yield f"{module.__name__}.{name}", [_parameter(*pair) for pair in enumerate(parameters)]


def _parameter(position, parameter):
    if parameter.kind is parameter.VAR_KEYWORD:
        return "**"
    place = f"{position}:" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
    default = "tflm" if parameter.name == "with_" else parameter.default  # None there means tflm for a .tflite file
    return place + parameter.name + ("" if default is parameter.empty else f"={default!r}")


def commands():
    context = click.Context(main.tinyq)
    for name in main.tinyq.list_commands(context):
        words = []
        for position, option in enumerate(main.tinyq.get_command(context, name).params):
            names = [f"{position}:{option.name}"] if isinstance(option, click.Argument) else option.opts
            words += [word + "!" * option.required for word in names]
            words += [f"{names[-1]}={choice}" for choice in getattr(option.type, "choices", ())]
        yield f"tinyq {name}", words


def results_of(line):
    """Runs a command in the current folder: its status, its keys and their types, its files, and its headers' names."""
    examples = [Path(shutil.copy(path, path.name)) for path in (example.MODEL, example.SAMPLES)]
    outcome = command(*line.split(), "--json")
    files = sorted(path for path in Path().rglob("*") if path.is_file() and path not in examples)
    declared = [name for path in files if path.suffix == ".h" for name in _declarations(path.read_text())]
    words = [f"status={outcome.status}", *_keys(outcome.json, ""), *(path.as_posix() for path in files), *declared]
    return list(dict.fromkeys(words))


def _keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif value is not None:
        yield f"{path}:{type(value).__name__}"


def _declarations(header):
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    yield from re.findall(r"^#define (\w+)", code, re.MULTILINE)
    for signature in re.findall(r"^(\w[^=;(){}\n]*\([^()]*\))(?:;| \{)", code, re.MULTILINE):
        yield " ".join(signature.split())
