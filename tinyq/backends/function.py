"""What a kernel that cores share needs to know of the assembly that each brings to it."""

from typing import Protocol

from tinyq.codegen.unit import Unit


class Function(Protocol):
    @property
    def flash_bytes(self) -> int: ...

    def cycles(self, **trips: float) -> int:
        """Of one call, given the trips of the loops that depend on its arguments."""

    def define(self, unit: Unit) -> str: ...
