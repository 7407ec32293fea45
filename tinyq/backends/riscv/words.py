"""Four bytes to a register."""

from tinyq.backends.riscv.assembler import Assembler

EVEN_BYTES = 0x00FF00FF


def byte_pattern(value: int) -> int:
    """The int32 with that int8 in every byte."""
    return int.from_bytes(value.to_bytes(1, "little", signed=True) * 4, "little", signed=True)


def swap_bytes(code: Assembler, first: str, second: str, even_bytes: str) -> None:
    """Exchanges the odd bytes of the first word with the even bytes of the second."""
    with code.temporary() as difference:
        code.op("srli", difference, first, 8)
        code.op("xor", difference, difference, second)
        code.op("and", difference, difference, even_bytes)
        code.op("xor", second, second, difference)
        code.op("slli", difference, difference, 8)
        code.op("xor", first, first, difference)
