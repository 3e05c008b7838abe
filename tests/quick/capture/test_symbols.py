"""Naming native addresses, in the real subprocess."""

import os
import sys

from leakblame.capture.symbols import native
from leakblame.capture.symbols.native import _ask_symbolizer


def test_a_symbolizer_that_hangs_keeps_the_answers_that_it_had_given(monkeypatch):
    """The subprocess is a STAND-IN that answers one job and then hangs."""
    program = ["sh", "-c", "echo '[{}, {}]'; exec sleep 60"]
    monkeypatch.setattr(native, "python_command", lambda *_: program)
    monkeypatch.setattr(native, "_PATIENCE", 2)
    assert _ask_symbolizer([[], []], float("inf")) == [[{}, {}]]


def test_a_file_that_is_missing_or_another_build_or_no_program_gets_no_names():
    jobs = [[path, "00", [4096], []] for path in ("/missing", os.path.realpath(sys.executable), __file__)]
    assert _ask_symbolizer(jobs, float("inf")) == [None] * 3
