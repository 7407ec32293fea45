"""Reads flatbuffer tables, trusting no offset or length in them."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Array


class DamagedModel(RequestError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the model file is damaged: {cause}. Copy it again in binary mode, or export it again")


class Flatbuffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        # Tables can share one long vector, so without a budget a small file could decode to any size.
        self._budget_bytes = 4 * len(data) + (1 << 20)

    def check(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.data):
            raise DamagedModel(f"it has {len(self.data):,} bytes but refers to byte {position + size:,}")

    def spend(self, size: int) -> None:
        self._budget_bytes -= size
        if self._budget_bytes < 0:
            raise DamagedModel("its tables overlap")

    def number(self, position: int, code: str) -> Any:
        self.check(position, struct.calcsize("<" + code))
        return struct.unpack_from("<" + code, self.data, position)[0]

    def follow(self, position: int) -> int:
        return position + self.number(position, "I")

    def root(self) -> Table:
        return Table(self, self.follow(0))


@dataclass(frozen=True)
class Table:
    """Fields go by their slot, counted from 0 in the schema's order; types go by their `struct` code."""

    file: Flatbuffer
    position: int

    def field(self, slot: int) -> int | None:
        """Where the field lies in the file, unless it was left out."""
        layout = self.position - self.file.number(self.position, "i")
        entry = 4 + 2 * slot
        offset = self.file.number(layout + entry, "H") if entry < self.file.number(layout, "H") else 0
        return self.position + offset if offset else None

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        position = self.field(slot)
        return default if position is None else self.file.number(position, code)

    def table(self, slot: int) -> Table | None:
        position = self.field(slot)
        return None if position is None else Table(self.file, self.file.follow(position))

    def extent(self, slot: int, item_bytes: int) -> tuple[int, int]:
        """Where a vector's first item lies, and how many it has. An absent vector is empty."""
        position = self.field(slot)
        if position is None:
            return 0, 0
        start = self.file.follow(position)
        count = self.file.number(start, "I")
        self.file.check(start + 4, count * item_bytes)
        return start + 4, count

    def count(self, slot: int) -> int:
        """Of a vector of tables, without reading them."""
        return self.extent(slot, 4)[1]

    def vector(self, slot: int, code: str) -> Array:
        dtype = np.dtype("<" + code)
        start, count = self.extent(slot, dtype.itemsize)
        self.file.spend(count * dtype.itemsize)
        return np.frombuffer(self.file.data, dtype, count, start)

    def integers(self, slot: int) -> tuple[int, ...]:
        return tuple(self.vector(slot, "i").tolist())

    def text(self, slot: int) -> str:
        return self.vector(slot, "B").tobytes().decode(errors="replace")

    def tables(self, slot: int) -> list[Table]:
        start, _ = self.extent(slot, 4)
        offsets = self.vector(slot, "I").tolist()
        return [Table(self.file, start + 4 * index + offset) for index, offset in enumerate(offsets)]
