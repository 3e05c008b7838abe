"""Python runs a server's signal handlers inside our functions too."""

import json

import pytest
from support.harness import python

PLACES = "before", "after", "label", "route", "headers"


@pytest.mark.parametrize(("cause", "times"), [("signal", 3), ("fault", 0)])
def test_what_a_signal_handler_raises_reaches_the_server(record, interpreter, cause, times):
    """An error of our own, of the same type and in the same place, does not."""
    report = record(python("interrupted_marks.py", cause, interpreter=interpreter))
    assert json.loads(report.done.stdout) == {"raised": dict.fromkeys(PLACES, times), "open": 0}
    assert bool(report.warns("adapter")) == (cause == "fault")
