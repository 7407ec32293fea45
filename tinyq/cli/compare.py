"""`tinyq compare`."""

from pathlib import Path
from typing import Any

from tinyq.cli import options, phrases
from tinyq.cli.output import print_facts, print_json, progress_bar, say
from tinyq.options import ROUNDINGS

_INTERPRETERS = tuple(name for name in ROUNDINGS if name != "fpreq")  # each has a rounding of its name


@options.command
@options.model
@options.optional_inputs
@options.choice("--with", [*_INTERPRETERS, "onnxruntime"], "The interpreter", "tflm, or onnxruntime for ONNX")
@options.rounding
@options.together(options.outputs, options.layout, options.audio)
@options.sampling
@options.as_json
def compare(model: Path, inputs: Path | None, as_json: bool, **settings: Any) -> int:
    """Compare the reference with a desktop interpreter, tensor by tensor, on INPUTS or on seeded noise.

    The exit status is 1 if any tensor differs. Against onnxruntime, integers may differ by 1.

    \b
    Example:
      tinyq compare kws.tflite --with litert --rounding litert
    """
    from tinyq.workflows.compare import compare

    loaded = options.load_model(model, settings)
    data = options.read_inputs(loaded, inputs) if inputs else None
    with progress_bar("Comparing") as progress:
        found = compare(loaded, data, progress=progress, **options.given(settings))
    if as_json:
        print_json({"exact": found.exact, **vars(found)})
        return 1 if found.difference else 0
    samples = phrases.count(found.samples, "sample")
    print_facts([("Interpreter", found.interpreter), ("Rounding", found.rounding)])
    if found.exact:
        say(f"Bit-exact: {phrases.count(found.tensors, 'tensor')} compared, all equal on {samples}.", color="green")
    elif found.nearness and not found.difference:
        near, tensors = found.nearness, phrases.count(found.tensors, "tensor")
        say(f"Within one step: {tensors} compared on {samples}, each layer from the same inputs.", color="green")
        say(f"Elements that differ: {near.differing:,} of {near.compared:,}.")
        say(f"Over the whole model, the outputs differ by at most {near.output_steps:g} of their steps.")
    else:
        say(f"First difference: {found.difference}.", color="red")
        say(f"The outputs differ on {found.differing_outputs:,} of {samples}.")
    for note in found.notes:
        say(note)
    return 1 if found.difference else 0
