"""Reads what a loader needs from an ELF file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


@dataclass(frozen=True)
class Section:
    name: str
    address: int  # where the running program finds it
    load_address: int  # where it is stored; start-up code copies it if that differs
    size: int
    data: bytes  # empty for a section that starts as zeros
    writable: bool


@dataclass(frozen=True)
class Image:
    entry: int
    sections: tuple[Section, ...]  # those that occupy memory
    symbols: Mapping[str, int]  # a Thumb function's address is odd
    functions: Mapping[str, range]

    @property
    def flash_bytes(self) -> int:
        return sum(len(section.data) for section in self.sections)

    @property
    def shipped_bytes(self) -> int:
        """Without what lets a device run a payload piece by piece."""
        return self.flash_bytes - len(self.functions.get("tinyq_step", ()))

    @property
    def ram_bytes(self) -> int:
        return sum(section.size for section in self.sections if section.writable)

    def function_at(self, address: int) -> str | None:
        return next((name for name, span in self.functions.items() if address in span), None)


def read_image(path: Path) -> Image:
    with path.open("rb") as file:
        elf = ELFFile(file)
        segments = list(elf.iter_segments("PT_LOAD"))
        sections = []
        for section in elf.iter_sections():
            address, size, flags = section["sh_addr"], section["sh_size"], section["sh_flags"]
            if flags & SH_FLAGS.SHF_ALLOC and size:
                moved = next((s["p_paddr"] - s["p_vaddr"] for s in segments if s.section_in_segment(section)), 0)
                data = b"" if section["sh_type"] == "SHT_NOBITS" else section.data()
                writable = bool(flags & SH_FLAGS.SHF_WRITE)
                sections.append(Section(section.name, address, address + moved, size, data, writable))
        symbols, functions = {}, {}
        for table in elf.iter_sections("SHT_SYMTAB"):
            for symbol in table.iter_symbols():  # type: ignore[attr-defined]
                symbols[symbol.name] = symbol["st_value"]
                if symbol["st_info"]["type"] == "STT_FUNC":
                    start = symbol["st_value"] & ~1
                    functions[symbol.name] = range(start, start + symbol["st_size"])
        return Image(elf["e_entry"], tuple(sections), symbols, functions)
