"""Pieces of C text that every generator shares."""

import re
import textwrap
from collections.abc import Iterable, Mapping

from tinyq.codegen.unit import indent

LINE_WIDTH = 112


def wrapped(text: str, after: str = ",") -> str:
    """Breaks a long line, but only where a space follows `after`."""
    joined = re.sub(f"(?<!{re.escape(after)}) ", "\N{NO-BREAK SPACE}", text)
    lines = textwrap.fill(joined, LINE_WIDTH, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False)
    return lines.replace("\N{NO-BREAK SPACE}", " ")


def block(head: str, body: str) -> str:
    return f"{head} {{\n{indent(body.strip())}\n}}".lstrip()


def loop(head: str, body: str) -> str:
    return block(f"for ({head})", body)


def loops(counts: Mapping[str, object], body: str) -> str:
    """Nested loops from zero, outermost first."""
    for index, count in reversed(list(counts.items())):
        body = loop(f"int32_t {index} = 0; {index} < {count}; {index}++", body)
    return body


def either(condition: str, then: str, otherwise: str) -> str:
    return f"{block(f'if ({condition})', then)} {block('else', otherwise)}"


def at(pointer: str, offset: int) -> str:
    return f"{pointer} + {offset}" if offset else pointer


def stepped(pointer: str, strides: Iterable[int]) -> str:
    """A pointer inside loops that count in i0, i1 and so on, each of which moves it by its stride."""
    return " + ".join([pointer, *(f"i{k} * {stride}" for k, stride in enumerate(strides) if stride)])


def times(term: str, factor: int | str) -> str:
    """A term for `plus`, which is empty if the factor is zero."""
    return "" if factor == 0 else term if factor == 1 else f"{term} * {factor}"


def plus(*terms: int | str) -> str:
    """Leaves out the terms that add nothing."""
    return " + ".join(str(term) for term in terms if term).replace("+ -", "- ") or "0"
