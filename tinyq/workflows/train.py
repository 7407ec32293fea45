"""`tinyq train`: fine-tune a model in the reference, on an emulated core or on a board."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from tinyq.devices.opener import open_device
from tinyq.errors import ModelWarning, RequestError
from tinyq.formats.atomic import write_file
from tinyq.formats.audio_recipe import RecipeSource
from tinyq.formats.samples import SampleSource
from tinyq.formats.scheme import Scheme
from tinyq.graph import Array, Graph
from tinyq.model import Model, ModelSource, as_model, model_from_bytes
from tinyq.options import OPTIMIZATIONS
from tinyq.program import DoesNotFit, Program
from tinyq.reference import Reference
from tinyq.training.answers import read_answers, samples_by_class, warn_of_gaps, warn_of_saturation
from tinyq.training.autodiff import training_graphs
from tinyq.training.engines import DeviceEngine, Engine, ReferenceEngine
from tinyq.training.learner import Learner, State, Task, trainable_model
from tinyq.training.program import learner_of, training_program
from tinyq.training.resuming import CheckpointFile, read_checkpoint, saved_scheme
from tinyq.training.schedule import DEFAULT_EPOCHS, DEFAULT_RATE, Schedule, make_schedule
from tinyq.training.schemes import Update, exact_scheme
from tinyq.training.trainee import Trainee, ancestors
from tinyq.workflows.convert import size_in_bytes
from tinyq.workflows.held_out import Marks, mark
from tinyq.workflows.targets import choose_target

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    loss: float  # the mean over the steps of it that this call ran
    accuracy: float | None
    mean_squared_error: float | None = None


@dataclass(frozen=True)
class ClassResult:
    number: int
    name: str | None
    training_samples: int
    held_out_samples: int
    accuracy_before: float | None
    accuracy: float | None


@dataclass(frozen=True, eq=False)
class Training:
    """Accuracies and errors are of the held-out samples, as tflite-micro computes the file; None if there are none."""

    model: Model = field(repr=False)  # the tuned one; its `data` is the .tflite file
    scheme: Scheme
    device: str
    ram_bytes: int | None  # of arena and state, where C was planned
    training_samples: int
    held_out_samples: int
    class_names: tuple[str, ...]
    resumed_at_step: int
    epochs: tuple[Epoch, ...]
    accuracy_before: float | None
    accuracy: float | None
    loss: str
    by_class: tuple[ClassResult, ...]
    mean_squared_error_before: float | None
    mean_squared_error: float | None


def checkpoint_path(output: FilePath | None) -> Path | None:
    """None unless the output is, or will be, an ordinary file."""
    if output is None or (Path(output).exists() and not Path(output).is_file()):
        return None
    return Path(f"{os.fspath(output)}.checkpoint")


def train(
    model: ModelSource,
    data: SampleSource,
    output: FilePath | None = None,
    *,
    update: Update | None = None,
    classes: int | None = None,
    add_classes: int | None = None,
    loss: str | None = None,
    epochs: int = DEFAULT_EPOCHS,
    learning_rate: float = DEFAULT_RATE,
    seed: int = 0,
    ram_budget: int | str | None = None,
    io: str | None = None,
    audio: RecipeSource | None = None,
    start_from: FilePath | None = None,
    restart: bool = False,
    target: str | None = None,
    board: str | Path | None = None,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> Training:
    """Trains on samples with labels or targets, one a step, and writes the tuned model to `output`.

    Until it is done, a checkpoint lies beside `output`, and the same call resumes from it unless `restart` is set.
    `update` is "head" by default, or with a `ram_budget` as much as fits. `start_from` is a device's checkpoint.
    """
    source = as_model(model, io=io, audio=audio)
    if board is None and (port is not None or emulate):
        raise RequestError("--port and --emulate need --board; `tinyq boards` lists the choices")
    if output is not None and Path(output).is_dir():
        raise RequestError(f"{output} is a folder; name the .tflite file to write")
    if not (target or board) and (cflags or toolchain != "auto"):
        text = "the NumPy reference trains, so compiler options have no effect; add --target or --board to run the C"
        warnings.warn(text, ModelWarning, stacklevel=2)
    # The host converts a float or uint8 boundary, which spares a device's RAM and its serial line.
    inner, trainee = trainable_model(source, Task(loss, classes, add_classes), io="int8")
    samples = source.read_samples(data)
    if add_classes and 0 < len(samples.class_names) < trainee.classes:  # sorting would give them old classes' numbers
        raise RequestError(
            f"the labels are words, and name {len(samples.class_names)} of the {trainee.classes} classes, so their "
            f"numbers are unknown; label the samples, or name their folders, by number, from "
            f"{trainee.classes - add_classes} on for the new classes"
        )
    answers = read_answers(trainee, samples, source.graph.inputs[0])
    schedule = make_schedule(samples, answers if trainee.takes_labels else None, epochs, learning_rate, seed)
    labelled = [*_inner_inputs(source.graph, inner.graph, samples.inputs), answers]
    held_out = [array[schedule.held_out] for array in labelled]
    checkpoint = start_from or (None if restart else checkpoint_path(output))
    program = _plan(inner, trainee, update, target, board, ram_budget, checkpoint)
    learner = (
        learner_of(program) if program else Learner(inner, training_graphs(trainee, exact_scheme(trainee, update)))
    )

    start = _starting_state(learner, start_from)
    checkpoint_file = CheckpointFile(checkpoint_path(output), learner, start, labelled, schedule)
    state = start if restart else checkpoint_file.resume()
    first_step, history = int(state[learner.graphs.steps][0]), []
    warn_of_gaps(trainee, answers[schedule.training])
    before, after = mark(learner, start, held_out), None
    with ExitStack() as stack:
        engine: Engine = ReferenceEngine(learner.graphs.train, state)
        if program and (target or board):
            device = open_device(
                program.payload,
                board=board,
                port=port,
                emulate=emulate,
                toolchain=toolchain,
                cflags=cflags,
            )
            engine = DeviceEngine(stack.enter_context(device), program, state)
        checkpoint_file.save_if_due(lambda: state)
        for number, mean_loss in _run_epochs(engine, schedule, labelled, first_step, checkpoint_file, progress):
            state = engine.state()
            checkpoint_file.save(state)
            after = mark(learner, state, held_out)
            history.append(Epoch(number, mean_loss, after.accuracy, after.mean_squared_error))
            if on_epoch:
                on_epoch(history[-1])
    after = after or mark(learner, state, held_out)
    tuned = learner.tuned_file(state)
    if output is not None:
        write_file(output, tuned)
    checkpoint_file.remove()
    warn_of_saturation(learner, state)
    return Training(
        model=model_from_bytes(source.name, tuned, rounding=source.rounding, io=source.io, audio=source.audio),
        scheme=learner.graphs.scheme,
        device=engine.description,
        ram_bytes=program.arena_bytes + program.state_bytes if program else None,
        training_samples=len(schedule.training),
        held_out_samples=len(schedule.held_out),
        class_names=samples.class_names,
        resumed_at_step=first_step,
        epochs=tuple(history),
        accuracy_before=before.accuracy,
        accuracy=after.accuracy,
        loss=trainee.loss,
        by_class=_by_class(trainee, samples.class_names, answers, schedule, before, after),
        mean_squared_error_before=before.mean_squared_error,
        mean_squared_error=after.mean_squared_error,
    )


def _plan(
    model: Model,
    trainee: Trainee,
    update: Update | None,
    target: str | None,
    board: str | Path | None,
    ram_budget: int | str | None,
    checkpoint: FilePath | None,
) -> Program | None:
    """The reference needs no plan, unless one has to choose the scheme. A checkpoint's scheme outranks the budget."""
    if target is None and board is None and ram_budget is None:
        return None
    core, found = choose_target(target, board)
    limit = found.ram_bytes if found else None
    budget = None if ram_budget is None else size_in_bytes(ram_budget)
    saved = saved_scheme(Path(checkpoint), model, trainee, update) if checkpoint and budget else None
    plan = partial(training_program, model, saved or update, Task(trainee.loss), core, OPTIMIZATIONS[0])
    try:
        return plan(budget, "model", limit)
    except DoesNotFit as error:
        if saved is None:
            raise
        program = plan(error.smallest_bytes, "model", limit)
        text = f"the layers that {checkpoint} trains need {error.smallest_bytes:,} bytes of RAM, more than the budget"
        warnings.warn(text, ModelWarning, stacklevel=3)
        return program


def _inner_inputs(outer: Graph, inner: Graph, inputs: list[Array]) -> list[Array]:
    by_index = {tensor.file_index: tensor for tensor in (*outer.inputs, *outer.producers)}
    wanted = tuple(by_index[tensor.file_index] for tensor in inner.inputs)
    conversions = tuple(node for tensor in wanted for node in ancestors(outer.nodes, tensor))
    return Reference(Graph(conversions, outer.inputs, wanted)).run(inputs) if conversions else inputs


def _starting_state(learner: Learner, start_from: FilePath | None) -> State:
    initial = learner.initial_state()
    if start_from is None:
        return initial
    checkpoint = read_checkpoint(
        Path(start_from), learner, "give the model, --update, --loss and the classes that it came from"
    )
    return learner.unpack(checkpoint.state) | {learner.graphs.steps: initial[learner.graphs.steps]}


def _run_epochs(
    engine: Engine,
    schedule: Schedule,
    labelled: list[Array],
    first_step: int,
    checkpoint_file: CheckpointFile,
    progress: Callable[[int, int], None] | None,
) -> Iterator[tuple[int, float]]:
    """Each epoch's number and mean loss, as it ends."""
    length = len(schedule.training)
    for epoch in range(first_step // length, schedule.epochs):
        order, losses = schedule.order(epoch), []
        for step in range(max(first_step, epoch * length), (epoch + 1) * length):
            index = order[step % length]
            rate = np.array([schedule.rate(step)], np.float32)
            losses.append(engine.step([*(array[index : index + 1] for array in labelled), rate]))
            checkpoint_file.save_if_due(engine.state)
            if progress:
                progress(step + 1, schedule.steps)
        yield epoch + 1, sum(losses) / len(losses)


def _by_class(
    trainee: Trainee, names: Sequence[str], answers: Array, schedule: Schedule, before: Marks, after: Marks
) -> tuple[ClassResult, ...]:
    """Empty for outputs that are no classes: real values, or the pixels of a mask."""
    if trainee.loss == "mse" or trainee.scores.size != (trainee.scores.shape or (1,))[-1]:
        return ()
    counts = (samples_by_class(trainee, answers[part]).tolist() for part in (schedule.training, schedule.held_out))
    rows: Iterator[Any] = zip_longest(names, *counts, before.by_class, after.by_class)
    return tuple(ClassResult(number, *row) for number, row in enumerate(rows))
