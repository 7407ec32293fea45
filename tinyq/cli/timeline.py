"""A model's scores over the course of one clip."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tinyq.cli.output import print_table, say
from tinyq.integers import ceil_div

if TYPE_CHECKING:
    from tinyq.graph import Array

_MOST_LINES, _MOST_SCORES, _BAR_WIDTH = 50, 12, 20


def print_timeline(seconds: Array, outputs: Array) -> None:
    """Of real values. A long clip is cut into stretches, and each shows the run that has its highest score."""
    scores = outputs.reshape(len(outputs), -1)
    length, peaks = ceil_div(len(scores), _MOST_LINES), scores.max(axis=1)
    shown = [first + int(peaks[first : first + length].argmax()) for first in range(0, len(scores), length)]
    columns = {">Seconds": [f"{seconds[run]:.2f}" for run in shown]}
    if scores.shape[1] == 1:
        columns[">Score"] = [f"{peaks[run]:.3f}" for run in shown]
        columns[""] = ["#" * round(_BAR_WIDTH * peaks[run]) if 0 <= peaks[run] <= 1 else "" for run in shown]
    else:
        columns[">Class"] = [str(scores[run].argmax()) for run in shown]
        more = " ..." * (scores.shape[1] > _MOST_SCORES)
        columns["Scores"] = [" ".join(f"{x:.2f}" for x in scores[run, :_MOST_SCORES]) + more for run in shown]
    print_table(list(columns), zip(*columns.values(), strict=True))
    say()
    if length > 1:
        say(f"Each line is the highest-scoring of {length} runs; -o OUT.npz saves them all.")
