"""What `--target` and `--board` come to together."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tinyq.targets import DEFAULT_TARGET, Target, find_target

if TYPE_CHECKING:
    from tinyq.devices.board.catalog import Board


def choose_target(target: str | None, board: str | os.PathLike[str] | None) -> tuple[Target, Board | None]:
    """A board implies its target, and must be able to run any other that is named."""
    if board is None:
        return find_target(target or DEFAULT_TARGET), None
    from tinyq.devices.board.catalog import find_board

    found = find_board(board)
    core = find_target(target or found.target)
    found.require_target(core)
    return core, found
