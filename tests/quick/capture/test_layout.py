"""The Python side of the format is generated from preload/core/format.h."""

import runpy
from pathlib import Path

import pytest
from leakblame.capture.format import layout
from support.harness import ROOT


def test_layout_py_is_what_the_header_generates():
    generator = runpy.run_path(ROOT / "preload/core/generate_layout.py")
    assert Path(layout.__file__).read_text() == generator["generate"](), "run preload/core/generate_layout.py"


def test_fields_are_read_and_written_at_the_compilers_offsets():
    record = bytearray(layout.CHUNK.size)
    data, offset = layout.CHUNK.packed(used=7, serial=9)
    record[offset : offset + len(data)] = data
    assert record[8:16] == b"\7\0\0\0\x09\0\0\0"
    assert layout.CHUNK.reader("table", "serial").unpack(record) == (0, 9)
    with pytest.raises(AssertionError, match="serial does not follow"):
        layout.CHUNK.packed(table=1, serial=9)
