"""Reads and writes the fields of a C structure by name, from the layouts in layout.py."""

import struct
from typing import Any, NamedTuple

_CODES = {"u1": "B", "u2": "H", "u4": "I", "u8": "Q", "i4": "i", "i8": "q", "f4": "f"}


class Field(NamedTuple):
    offset: int
    type: str
    """The field's type in numpy's notation, such as `u4`, or `S88` for text."""
    items: int = 1

    @property
    def code(self) -> str:
        """The field's type in the notation of the `struct` module."""
        return f"{self.type[1:]}s" if self.type.startswith("S") else f"{self.items}{_CODES[self.type]}"


class Layout(NamedTuple):
    size: int
    fields: dict[str, Field]

    def offset(self, name: str) -> int:
        return self.fields[name].offset

    def reader(self, *names: str) -> struct.Struct:
        """A `Struct` that unpacks the named fields from a whole record. They must be named in the record's order."""
        codes = "<"
        for name in names:
            codes += f"{self.offset(name) - struct.calcsize(codes)}x{self.fields[name].code}"
        return struct.Struct(f"{codes}{self.size - struct.calcsize(codes)}x")

    def packed(self, **values: float | bytes) -> tuple[bytes, int]:
        """The bytes of these fields, which must be neighbours and in order, and the offset to write them at."""
        start, codes = self.offset(next(iter(values))), "<"
        for name in values:
            assert self.offset(name) == start + struct.calcsize(codes), f"{name} does not follow the field before it"
            codes += self.fields[name].code
        return struct.pack(codes, *values.values()), start

    def for_numpy(self) -> Any:
        """The argument for `numpy.dtype`. The recorder imports this file, and must not load numpy."""
        return {
            "names": list(self.fields),
            "formats": [f"<{field.type}" for field in self.fields.values()],
            "offsets": [field.offset for field in self.fields.values()],
            "itemsize": self.size,
        }
