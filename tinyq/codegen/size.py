"""How much flash a file of generated C will take, without a compiler.

Assembly and tables are counted. The rest is priced by its tokens, with prices fitted by least squares to what GCC 12
makes of it at -O2, and the library routines that it calls are added.
"""

import re
from collections import Counter
from typing import NamedTuple

from tinyq.integers import round_up
from tinyq.targets import ARM, RISCV, Feature, Target

_ASSEMBLY = re.compile(r'__asm__\( /\* about (\d+) bytes \*/(?:\n +".*")*')
_NOT_CODE = re.compile(r"/\*.*?\*/|^#if.*?^#e(?:lse|ndif)$|^#(?:[^\n]*\\\n)*[^\n]*$", re.DOTALL | re.MULTILINE)
_ATTRIBUTE = re.compile(r"__attribute__\(\((\w+)\)\)")
_TABLE = re.compile(r"^static const (\w+) [^=(;]*= \{([^;]*)\};", re.MULTILINE)
_LOCAL_TABLE = re.compile(r" static const [^=]*= \{[^;]*\};")  # those who write one count it
_FUNCTION = re.compile(r"^(\w[^{};(]*?(\w+))\([^{};]*\)\s\{([^\n]*\}$|$.*?^\}$)", re.DOTALL | re.MULTILINE)
_NEVER_INLINED = re.compile(r"noinline|_NAKED|_apart ", re.IGNORECASE)
_CALL = re.compile(r"(\w+)\((?=([^;]*))")
_TOKENS = {
    "operator": re.compile(r" (?:[-+*/%&|^]|<<|>>)=? (?![01]\b)"),
    "field": re.compile(r"(?<!\bat)->"),
    "element": re.compile(r"\w\[|\*\w+\+\+"),
    "branch": re.compile(r" \? |\b(?:if|case)\b|&&|\|\|"),
    "loop": re.compile(r"\b(?:for|while) \((?!.* < 1;)"),
    "literal": re.compile(r"\b(?:\d{4,}|0x\w{3,})"),
}
_WIDE_TYPES = {"float operator": re.compile(r"_f(?:32|64)\("), "long operator": re.compile(r"int64_t")}
_BYTES_A_TOKEN = {
    "operator": 0.9,
    "field": 8.6,
    "element": 5.5,
    "branch": 10.1,
    "loop": 13.9,
    "literal": 8.0,
    "argument": 3.9,
    "float operator": 8.5,
    "long operator": 2.5,
}
_FOLDED = 0.55  # what is left of a function that takes a layer's sizes, once its only caller's are folded into it
_ARMV6_M_GROWTH, _RISCV_GROWTH = 1.06, 1.13


def _arithmetic(bits: int, operator: str) -> re.Pattern[str]:
    return re.compile(rf"_f{bits}\(.* {re.escape(operator)} (?:\w+_f{bits}|t\d+\))")


# What makes the compiler call a routine of libgcc or newlib, and its bytes on ARMv7E-M, ARMv6-M and RV32IMAC.
_FLOAT_ROUTINES = {
    re.compile(r"_f32\("): (0, 210, 500),
    re.compile(r"_f32_(?:less|at_most|equal)\("): (0, 600, 300),
    _arithmetic(32, "+"): (0, 770, 810),
    _arithmetic(32, "-"): (0, 800, 830),
    _arithmetic(32, "*"): (0, 640, 590),
    _arithmetic(32, "/"): (0, 580, 590),
}
_DOUBLE_ROUTINES = {
    re.compile(r"_f64\("): (1100, 640, 800),
    re.compile(r"_f64_(?:less|at_most|equal)\("): (270, 720, 420),
    _arithmetic(64, "+"): (0, 1720, 1700),
    _arithmetic(64, "-"): (0, 1800, 1700),
    _arithmetic(64, "*"): (600, 1420, 1250),
    _arithmetic(64, "/"): (460, 1600, 1450),
}
_MEMSET = {re.compile(r"for \(.* < (?!\d{1,2};)[^;]*; i\+\+\) \S*\[[^]]*\] = (?:\d+|\S*padding);"): (164, 164, 0)}
_ROUTINES_BY_FPU = {"none": _FLOAT_ROUTINES | _DOUBLE_ROUTINES, "single": _DOUBLE_ROUTINES}


class CodeSize(NamedTuple):
    counted: int
    guessed: int
    libraries: int


def code_size(text: str, target: Target) -> CodeSize:
    """What a function takes depends on how often it is called, so the more of a file this is given, the better.

    It is for the FPU that chips with the core usually have.
    """
    text = _ATTRIBUTE.sub(r"\1", _NOT_CODE.sub("", _ASSEMBLY.sub(r"assembly(\1", text)))
    functions = _FUNCTION.findall(_LOCAL_TABLE.sub("", text))
    counted = _table_bytes(text) + sum(round_up(int(size)) for size in re.findall(r"assembly\((\d+)", text))
    tokens = _tokens(functions, Counter(re.findall(r"\w+", text)))
    is_armv6_m = target.architecture is ARM and not target.has(Feature.DSP)
    column = 2 if target.architecture is RISCV else int(is_armv6_m)
    guessed = sum(tokens[kind] * price for kind, price in _BYTES_A_TOKEN.items())
    routines = _MEMSET | _ROUTINES_BY_FPU.get(next(iter(target.flags_by_fpu)), {})
    code = "\n".join(body for _, _, body in functions)
    libraries = sum(sizes[column] for cause, sizes in routines.items() if cause.search(code))
    return CodeSize(counted, round(guessed * (1, _ARMV6_M_GROWTH, _RISCV_GROWTH)[column]), libraries)


def _table_bytes(text: str) -> int:
    total = 0
    for kind, cells in _TABLE.findall(text):
        bits = re.search(r"int(\d+)_t$", kind) or re.search(rf"int(\d+)_t [^{{}}]*\}} {kind};", text)
        total += len(re.findall(r"[\w.]+", cells)) * (int(bits[1]) if bits else 32) // 8
    return total


def _tokens(functions: list[tuple[str, str, str]], mentions: Counter[str]) -> dict[str, float]:
    """Of functions as their head, name and body. One that is inlined counts once for each call."""
    inlined = {
        name
        for head, name, _ in functions
        if "static" in head and not _NEVER_INLINED.search(head) and ("inline" in head or mentions[name] == 2)
    }
    called = {name for _, name, _ in functions} - inlined
    found = dict.fromkeys(_BYTES_A_TOKEN, 0.0)
    for head, name, body in functions:
        own = Counter({kind: len(pattern.findall(body)) for kind, pattern in _TOKENS.items()})
        own["argument"] = sum(rest.count(",") + 1 for callee, rest in _CALL.findall(body) if callee in called)
        for line in body.splitlines():
            if kind := next((kind for kind, pattern in _WIDE_TYPES.items() if pattern.search(line)), None):
                own[kind] += len(_TOKENS["operator"].findall(line))
        takes_sizes = "arena" not in body and (own["field"] or own["argument"])
        is_folded = mentions[name] == 2 and "static" in head and takes_sizes
        weight = _FOLDED if is_folded else mentions[name] - 1 if name in inlined else 1
        for kind, count in own.items():
            found[kind] += count * weight
    return found
