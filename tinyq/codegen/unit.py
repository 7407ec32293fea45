"""Collects the definitions of one C file, each once."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SELF = "$self"
"""Stands for a definition's own name in its text, since the name is only chosen once the text is known to be new."""
NAKED = "$naked"
"""Stands for the attributes of a function that is all assembly."""

_NAKED_MACRO = f"""
/* For a function that is all assembly. Stack canaries, tracing and coverage would put code before it that overwrites
 * its arguments, so they are turned off. Its text may be longer than ISO C requires of a string. */
#if defined(__clang__) ? __clang_major__ >= 13 : __GNUC__ >= 11
#define {SELF}_UNTOUCHED no_stack_protector, no_profile_instrument_function
#elif defined(__clang__)
#define {SELF}_UNTOUCHED no_stack_protector
#else
#define {SELF}_UNTOUCHED optimize("no-stack-protector"), no_profile_instrument_function
#endif
#define {SELF} \\
    __extension__ __attribute__((naked, noinline, used, aligned(4), no_instrument_function, {SELF}_UNTOUCHED))"""

_FUNCTION_HEAD = re.compile(rf"\bstatic (?=[^;={{}}\n]*{re.escape(SELF)}\w*\()")
_LINE_WIDTH = 120
_C_TYPES = {"float32": "float", "float64": "double", "bool": "int"}


def c_type(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name
    return _C_TYPES.get(name, f"{name}_t")


def c_pointer(dtype: DTypeLike, address: str, qualifier: str = "") -> str:
    """A byte address as a pointer to a type. Going through void says that it is aligned, for -Wcast-align."""
    through = f"({qualifier}void *)" if np.dtype(dtype).itemsize > 1 else ""
    return f"({qualifier}{c_type(dtype)} *){through}({address})"


def c_literal(value: Any, dtype: DTypeLike) -> str:
    """Floats are hexadecimal, which no compiler can round differently.

    A double is written as a long double, since -fsingle-precision-constant narrows a literal that has no suffix.
    """
    dtype = np.dtype(dtype)
    if dtype.kind == "f" and not np.isfinite(value):  # as in an attention mask; INFINITY would need math.h
        return f"({np.nan_to_num(np.sign(value))}f / 0.0f)"
    if dtype.kind == "f":
        digits = re.sub(r"\.?0*p", "p", float(value).hex())
        return f"{digits}f" if dtype.itemsize == 4 else f"(double){digits}L"
    number = int(value)
    if dtype.kind == "i" and dtype.itemsize >= 4 and number == -(1 << 8 * dtype.itemsize - 1):
        return f"INT{8 * dtype.itemsize}_MIN"
    return f"{number}{ {'uint32': 'u', 'int64': 'LL', 'uint64': 'ULL'}.get(dtype.name, '') }"


def c_comment(text: str) -> str:
    """Users' names end up in comments, so only characters that cannot end, splice or nest one are kept."""
    return "/* " + re.sub(r"[^A-Za-z0-9 _.,:;()\[\]<>=+#%'/-]", "_", text) + " */"


def indent(text: str, levels: int = 1) -> str:
    return textwrap.indent(text, "    " * levels)


def initializer(items: Iterable[str]) -> str:
    """Comma-separated items, as indented lines of about the usual width."""
    cells = list(items)
    per_line = max(1, (_LINE_WIDTH - 4) // (max(map(len, cells)) + 2))
    return "\n".join("    " + ", ".join(cells[i : i + per_line]) + "," for i in range(0, len(cells), per_line))


def _cells(array: NDArray[Any]) -> Iterable[str]:
    values = array.ravel().tolist()
    if array.dtype == np.uint32:  # packed fields, which read better in hexadecimal
        return (f"0x{value:08x}" for value in values)
    if array.dtype.kind in "iu" and array.dtype.itemsize <= 4 and array.min() > -(2**31):
        return map(str, values)
    return (c_literal(value, array.dtype) for value in values)


@dataclass(frozen=True, eq=False)
class _Table:
    """Spelled out only when the text is wanted, since a search for a plan that fits only sizes its tries."""

    head: str
    array: NDArray[Any]

    def __str__(self) -> str:
        return f"{self.head} = {{\n{initializer(_cells(self.array))}\n}};"


class Unit:
    """Equal text or equal data is defined once, so layers and bands share code and weights without arranging to."""

    def __init__(self, prefix: str, *, has_long_multiply: bool = True) -> None:
        self.prefix = prefix
        self.has_long_multiply = has_long_multiply
        self.code_attribute = f"{prefix.upper()}_CODE_ATTRIBUTE"
        self.weights_attribute = f"{prefix.upper()}_WEIGHTS_ATTRIBUTE"
        self.constant_bytes = 0
        self.constant_types: dict[str, str] = {}  # of each constant array's elements, by its name
        self.code: list[str] = []  # the definitions, but for the constants
        self._names: dict[object, str] = {}
        self._hints: Counter[str] = Counter()
        self._definitions: list[str | _Table] = []

    def define(self, hint: str, text: str) -> str:
        """Adds a static function, type or macro that calls itself SELF, and returns its name.

        A function gets the attribute with which users place code.
        """
        if text not in self._names:
            name = self._names[text] = self._new_name(hint)
            placed = _FUNCTION_HEAD.sub(f"{self.code_attribute} static ", text.strip("\n"))
            if NAKED in text:
                placed = placed.replace(NAKED, self.define("NAKED", _NAKED_MACRO))
            self.code.append(placed.replace(SELF, name))
            self._definitions.append(self.code[-1])
        return self._names[text]

    def constant(self, hint: str, array: NDArray[Any], *, word_aligned: bool = False) -> str:
        """Adds a flat constant array and returns its name. `word_aligned` needs GCC or clang."""
        key = (array.dtype.name, array.tobytes(), word_aligned)
        if key not in self._names:
            name = self._names[key] = self._new_name(hint)
            self.constant_bytes += array.nbytes
            self.constant_types[name] = c_type(array.dtype)
            attribute = " __attribute__((aligned(4)))" if word_aligned else ""
            head = f"{self.weights_attribute} static const {c_type(array.dtype)} {name}[{array.size}]{attribute}"
            self._definitions.append(_Table(head, array.copy()))
        return self._names[key]

    @property
    def has_assembly(self) -> bool:
        return _NAKED_MACRO in self._names

    def text(self) -> str:
        defaults = "\n".join(f"#ifndef {a}\n#define {a}\n#endif" for a in (self.weights_attribute, self.code_attribute))
        placement = f"/* Define these to place the constants or the code in a section of your own. */\n{defaults}"
        return "\n\n".join([placement, *map(str, self._definitions)]) + "\n"

    def _new_name(self, hint: str) -> str:
        self._hints[hint] += 1
        repeat = self._hints[hint]
        return f"{self.prefix}_{hint}" + (f"_v{repeat}" if repeat > 1 else "")
