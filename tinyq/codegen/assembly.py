"""Lines of assembly as a C function that the compiler adds nothing to, whatever its flags."""

from collections.abc import Iterable

from tinyq.codegen.unit import NAKED, SELF, c_comment


def naked_function(summary: str, parameters: Iterable[str], lines: Iterable[str], code_bytes: int) -> str:
    """Text for Unit.define. The lines save registers and return by themselves, and start on a word boundary."""
    declarations = ",\n".join(f"    {parameter} __attribute__((unused))" for parameter in parameters)
    code = "\n".join(f'        "{line}\\n"' for line in lines)
    head = f"{c_comment(summary)}\n{NAKED} static void {SELF}(\n{declarations})"
    return f"{head}\n{{\n    __asm__( /* about {code_bytes} bytes */\n{code});\n}}"
