"""Plans and generates C with a training step."""

from functools import cache

import numpy as np

from tinyq.formats.scheme import Scheme
from tinyq.graph import Array
from tinyq.model import Model
from tinyq.program import DoesNotFit, Program, build_program
from tinyq.targets import Target
from tinyq.training.autodiff import training_graphs
from tinyq.training.interface import TrainingInterface
from tinyq.training.learner import Learner, Task, trainable_model
from tinyq.training.schedule import DEFAULT_RATE
from tinyq.training.schemes import Update, exact_scheme, largest_scheme


def training_program(
    model: Model,
    update: Update | None,
    task: Task,
    target: Target | str,
    optimize: str,
    ram_budget: int | None,
    name: str,
    ram_limit: int | None = None,
    flash_budget: int | None = None,
    step_cycles: int | None = None,
) -> Program:
    """A RAM budget trims the schemes `biases` and `all` until they fit; a limit only caps the plan."""
    model, trainee = trainable_model(model, task)

    @cache
    def build(scheme: Scheme, flash_budget: int | None) -> Program:
        graphs = training_graphs(trainee, scheme)
        routines, interface = {"run": graphs.run, "train": graphs.train}, TrainingInterface(Learner(model, graphs))
        return build_program(
            name,
            routines,
            target,
            optimize,
            ram_budget,
            model=model,
            extension=interface,
            ram_limit=ram_limit,
            flash_budget=flash_budget,
            step_cycles=step_cycles,
        )

    def fits(scheme: Scheme) -> bool:
        try:
            build(scheme, None)
        except DoesNotFit:
            return False
        return True

    scheme = exact_scheme(trainee, update) if ram_budget is None else largest_scheme(trainee, update, fits)
    return build(scheme, flash_budget)


def learner_of(program: Program) -> Learner:
    assert isinstance(program.extension, TrainingInterface)
    return program.extension.learner


def seeded_training_inputs(program: Program, samples: list[Array], seed: int) -> list[Array]:
    """The inputs of "train": those of "run", and a seeded label or targets and a learning rate for each."""
    random, count = np.random.default_rng(seed), len(samples[0])
    trainee = learner_of(program).graphs.trainee
    shape = (count, *trainee.scores.shape)
    if trainee.takes_labels:
        answers: Array = random.integers(0, trainee.classes, (count, 1), np.int32)
    elif trainee.loss == "binary":
        answers = random.integers(0, 2, shape).astype(np.float32)
    else:
        low, high = trainee.output_range or (-1, 1)
        answers = random.uniform(low, high, shape).astype(np.float32)
    return [*samples, answers, random.uniform(0, DEFAULT_RATE, (count, 1)).astype(np.float32)]
