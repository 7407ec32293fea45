"""How much flash a file of generated C will take, without a compiler.

Assembly and tables are counted. The rest is priced by its tokens, with prices fitted to what GCC makes of it at -O2.
"""

import re
from collections import Counter
from typing import NamedTuple

from tinyq.integers import round_up
from tinyq.targets import ARM, Feature, Target

_ASSEMBLY = re.compile(r'__asm__\( /\* about (\d+) bytes \*/(?:\n +".*")*')
_NOT_CODE = re.compile(r"/\*.*?\*/|^#(?:[^\n]*\\\n)*[^\n]*$", re.DOTALL | re.MULTILINE)
_TABLE = re.compile(r"^static const (\w+) [^=(;]*= \{([^;]*)\};", re.MULTILINE)
_LOCAL_TABLE = re.compile(r" static const [^=]*= \{[^;]*\};")  # those who write one count it
_FUNCTION = re.compile(r"^(\w[^{};(]*?(\w+))\([^{};]*\)\s\{([^\n]*\}$|$.*?^\}$)", re.DOTALL | re.MULTILINE)
_TOKENS = {
    "operator": re.compile(r" (?:[-+*/%&|^]|<<|>>)=? (?![01]\b)"),
    "field": re.compile(r"(?<!\bat)->"),
    "branch": re.compile(r" \? |\b(?:if|case)\b|&&|\|\|"),
    "loop": re.compile(r"\b(?:for|while) \((?!.* < 1;)"),
    "literal": re.compile(r"\b(?:\d{4,}|0x\w{3,})"),
}
_BYTES_A_TOKEN = {
    "operator": 4.2,
    "field": 12.6,
    "branch": 7.6,
    "loop": 22.7,
    "literal": 8.5,
    "call": 4.6,
    "int64_t": 3.2,
}
_ARMV6_M_GROWTH = 1.36
# Of libgcc's floating point, for the FPU that chips with each core usually have.
_ARM_DOUBLES = {"double": 1960, "double division": 500}
_NO_FPU = {"float": 2300, "float division": 580, "double": 6550, "double division": 1600}


class CodeSize(NamedTuple):
    counted: int
    guessed: int
    libraries: int


def code_size(text: str, target: Target) -> CodeSize:
    """What a function takes depends on how often it is called, so the more of a file this is given, the better."""
    found = _census(text)
    guessed = sum(found[kind] * price for kind, price in _BYTES_A_TOKEN.items())
    guessed *= _ARMV6_M_GROWTH if target.architecture is ARM and not target.has(Feature.DSP) else 1
    library = {"none": _NO_FPU, "single": _ARM_DOUBLES}.get(next(iter(target.flags_by_fpu)), {})
    return CodeSize(
        found["exact"], round(guessed), sum(size for name, size in library.items() if found[f"uses {name}"])
    )


def _census(text: str) -> Counter[str]:
    found: Counter[str] = Counter()
    text = _NOT_CODE.sub("", _ASSEMBLY.sub(r"assembly(\1", text))
    for kind, cells in _TABLE.findall(text):
        bits = re.search(r"int(\d+)_t$", kind) or re.search(rf"int(\d+)_t [^{{}}]*\}} {kind};", text)
        found["exact"] += len(re.findall(r"[\w.]+", cells)) * (int(bits[1]) if bits else 32) // 8
    mentions, functions = Counter(re.findall(r"\w+", text)), _FUNCTION.findall(_LOCAL_TABLE.sub("", text))
    names = {name for _, name, _ in functions}
    for head, name, body in functions:
        if size := re.search(r"assembly\((\d+)", body):
            found["exact"] += round_up(int(size[1]))
            continue
        own = Counter({kind: len(pattern.findall(body)) for kind, pattern in _TOKENS.items()})
        own["call"] = sum(called in names for called in re.findall(r"(\w+)\(", body))
        if mentions[name] == 2 and "static" in head and "NOINLINE" not in head:  # its one caller's numbers fold into it
            own["field"] = own["operator"] = 0
        found += own
    for line in (line for _, _, body in functions for line in body.splitlines()):
        if kind := next((kind for kind in ("double", "float", "int64_t") if kind in line), None):
            found[kind] += len(_TOKENS["operator"].findall(line))
            found[f"uses {kind}"] = 1
            found[f"uses {kind} division"] |= " / " in line
    return found
