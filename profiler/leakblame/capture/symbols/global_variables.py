"""The global variable that lies at an address in a program or library, from its tables of symbols."""

import numpy as np
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

_OBJECT = 1
_SYMBOL = np.dtype([("name", "<u4"), ("info", "u1"), ("other", "u1"), ("at", "<u2"), ("start", "<u8"), ("size", "<u8")])
"""The table is searched as an array. pyelftools takes 50 µs to parse a symbol, and a library may have a million."""


def names_at(elf: ELFFile, addresses: list[int]) -> dict[int, str]:
    """The name of the variable at each address that has one. It searches both the full symbol table and the exported
    names, which a stripped file still has."""
    found: dict[int, str] = {}
    for table in elf.iter_sections():
        if isinstance(table, SymbolTableSection):
            symbols = np.frombuffer(table.data(), _SYMBOL)
            is_variable = symbols["info"] & 15 == _OBJECT
            for address in addresses:
                covers = np.uint64(address) - symbols["start"] < symbols["size"]
                for index in np.flatnonzero(is_variable & covers)[:1].tolist():
                    found.setdefault(address, table.get_symbol(index).name)
    return found
