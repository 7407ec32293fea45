"""Every expected failure. A message names the cause and the remedy."""


class Error(Exception):
    """The base of every failure that tinyq expects."""

    exit_status = 2


class RequestError(Error):
    """The request cannot be met: a bad file, an unsupported model, or one that does not fit."""


class ToolError(Error):
    """A compiler, emulator, programmer or board failed."""

    exit_status = 3


class ModelWarning(UserWarning):
    """The model converts, but may not compute what its maker expects."""
