"""Reads a table with a sample in each row, as spreadsheets, pandas and np.savetxt write one."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Array, Tensor

DOUBTS = "tinyq:doubts"
"""The key under which a reader says what it could not be sure of."""

_MISSING = {"", "?", "na", "n/a", "#n/a", "null", "none"}
_LABEL_NAMES = {"label", "labels", "class", "target", "category", "y"}
_INDEX_NAMES = {"", "index", "id", "unnamed: 0", "time", "timestamp"}
# Columns beyond the inputs are taken out in this order. One headed y comes last, since it may be an axis of a sensor.
_NAMED_COLUMNS = (("is_test", {"is_test"}), ("y", _LABEL_NAMES - {"y"}), ("index", _INDEX_NAMES), ("y", {"y"}))


@dataclass(frozen=True)
class _Table:
    header: list[str]  # in lower case; empty where there is none
    cells: Array  # text, (rows, columns)
    lines: list[int]
    decimal_comma: bool

    def numbers(self, columns: Sequence[int]) -> Array:
        values = np.empty((len(self.cells), len(columns)))
        for row, (line, cells) in enumerate(zip(self.lines, self.cells[:, columns].tolist(), strict=True)):
            try:
                values[row] = [float(cell.replace(",", ".") if self.decimal_comma else cell) for cell in cells]
            except ValueError:
                found = next(cell for cell in cells if not _is_number(cell) or ("," in cell and not self.decimal_comma))
                raise _not_a_number(line, found) from None
        return values


def read_csv(path: Path, tensors: Sequence[Tensor]) -> Mapping[str, Array]:
    width = sum(tensor.size for tensor in tensors)
    try:
        table = _parse(path.read_text(encoding="utf-8-sig", errors="backslashreplace"), width)
    except csv.Error as error:
        raise RequestError(f"cannot be read as CSV ({error}); save it again as CSV in UTF-8") from error
    columns, arrays = list(range(table.cells.shape[1])), {}
    for key, names in _NAMED_COLUMNS:
        named = [column for column in columns if table.header and table.header[column] in names]
        if named and len(columns) > width and key not in arrays:
            columns.remove(named[-1])
            arrays[key] = table.cells[:, named[-1]]
    if len(columns) == width + 1 and "y" not in arrays:
        label = _label_column(table, columns)
        columns.remove(label)
        arrays["y"] = table.cells[:, label]
    if len(columns) != width:
        raise RequestError(
            f"expected {width} values in each row, found {len(columns)}{' and a label' * ('y' in arrays)}; "
            "keep only the model's inputs, with a sample in each row, and a column headed `label` if there is one"
        )
    if table.header and all(cell.lstrip("-").isdigit() for cell in (*table.header, *table.cells[0])):
        doubt = "the row 0, 1, 2, ... was taken for a header, as pandas writes one; if it is a sample, add a header"
        arrays[DOUBTS] = np.array([doubt])
    if "y" in arrays:
        arrays["y"] = _labels(table, arrays["y"].tolist())
    for index, tensor in enumerate(tensors):
        own, columns = columns[: tensor.size], columns[tensor.size :]
        arrays[f"input{index}"] = _typed(table, own, tensor)
    return arrays


def _parse(text: str, width: int) -> _Table:
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not any(map(str.isdigit, text)) or not lines or "\0" in text:
        raise RequestError("expected rows of numbers, found none; save it as CSV in UTF-8")
    delimiter = _delimiter(lines, width)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    numbered = [(reader.line_num, _trim(row)) for row in reader]
    rows = {line: row for line, row in numbered if row}
    numeric = [line for line, row in rows.items() if sum(map(_is_number, row)) >= width and not row[0].startswith("#")]
    if not numeric:
        longest = max((sum(map(_is_number, row)) for row in rows.values()), default=0)
        raise RequestError(f"expected {width} values in each row, found {longest}; `tinyq inspect` lists the inputs")
    first = numeric[1] if len(numeric) > 1 and _counts_columns(rows[numeric[0]]) else numeric[0]
    data = {line: row for line, row in rows.items() if line >= first and not row[0].startswith("#")}
    above = [row for line, row in rows.items() if line < first]
    for line, row in rows.items():
        is_sample = line in data or _is_damaged_sample(row, len(data[first]))
        if is_sample and len(row) != len(data[first]):
            raise RequestError(f"line {line} has {len(row)} values, but line {first} has {len(data[first])}")
        if is_sample and line not in data:
            raise _not_a_number(line, next(cell for cell in row if not _is_number(cell)))
    headers = [[name.lstrip("# ").lower() for name in row] for row in above if len(row) == len(data[first])]
    names = max(reversed(headers), key=lambda row: not _LABEL_NAMES.isdisjoint(row), default=[])  # units may follow it
    return _Table(names, np.array(list(data.values()), dtype=object), list(data), delimiter != ",")


def _delimiter(lines: Sequence[str], width: int) -> str:
    """The first that cuts out a row of samples. Commas come after those that leave them free to mark decimals."""
    if width == 1 and not any(mark in lines[0] for mark in "\t;,"):
        return " " if all(map(_is_number, lines[0].split())) else ";"
    probes = [*lines[:20], lines[-1]]
    counts = {
        mark: max(sum(map(_is_number, row)) for row in csv.reader(probes, delimiter=mark, skipinitialspace=True))
        for mark in "\t;|, "
    }
    enough = [mark for mark, count in counts.items() if count >= min(width, 2) and any(mark in line for line in probes)]
    return enough[0] if enough else ","


def _trim(row: list[str]) -> list[str]:
    cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _not_a_number(line: int, cell: str) -> RequestError:
    return RequestError(f"line {line}: expected a number, found {cell[:40]!r}; correct it or remove the row")


def _counts_columns(row: Sequence[str]) -> bool:
    """pandas heads unnamed columns with 0, 1, 2 and so on."""
    numbers = [cell for cell in row if _is_number(cell)]
    return len(numbers) >= (3 if row[0] else 1) and numbers == [str(column) for column in range(len(numbers))]


def _is_damaged_sample(row: Sequence[str], columns: int) -> bool:
    """Titles and the header are dropped from above the data, but a sample with values missing must not be."""
    mostly_numbers = 2 * sum(map(_is_number, row)) > len(row) > 1
    has_no_names = len(row) == columns and all(_is_number(cell) or cell.lower() in _MISSING for cell in row)
    return (mostly_numbers or has_no_names) and not _counts_columns(row)


def _label_column(table: _Table, columns: Sequence[int]) -> int:
    """An unnamed label is first or last. It is taken only where just one of the two can be it."""
    ends = (columns[0], columns[-1])
    found = [end for end in ends if not any(map(_is_number, table.cells[:, end]))]
    if not found:
        values = table.numbers(ends)
        found = [end for end, column in zip(ends, values.T, strict=True) if ((column >= 0) & (column % 1 == 0)).all()]
    could_be_decimal = len(columns) == 2 and not table.header and all(map(str.isdigit, table.cells[:, ends[1]]))
    if len(found) != 1 or could_be_decimal:
        raise RequestError(
            f"expected {len(columns) - 1} values in each row, found {len(columns)}; "
            "if one is the label, add a header row that names its column `label`"
        )
    return found[0]


def _labels(table: _Table, cells: list[str]) -> Array:
    if "" in cells:
        raise RequestError(f"line {table.lines[cells.index('')]} has no label; fill it in or remove the row")
    return np.array([float(cell.replace(",", ".")) for cell in cells] if all(map(_is_number, cells)) else cells)


def _typed(table: _Table, columns: Sequence[int], tensor: Tensor) -> Array:
    """Text has no type. Whole numbers are stored or real values by the range that they fit, or else by spelling."""
    values = table.numbers(columns)
    if tensor.dtype.kind == "f" or not (np.abs(values) < 2**53).all() or (values % 1).any():
        return values
    if tensor.quantization is None:
        return values.astype(np.int64)
    limits = np.iinfo(tensor.dtype)
    fits_stored = limits.min <= values.min() and values.max() <= limits.max
    low, high = (
        (end - tensor.quantization.zero_point) * tensor.quantization.scale for end in (limits.min - 1, limits.max + 1)
    )
    fits_real = low <= values.min() and values.max() <= high
    spelt_whole = all(cell.lstrip("+-").isdigit() for cell in table.cells[:, columns].flat)
    return values.astype(np.int64) if (spelt_whole if fits_stored == fits_real else fits_stored) else values
