"""Requests that share steps of work."""

import leakblame
import pytest
from support.harness import build, line_of, python


def test_a_leak_of_every_step_is_no_requests(record):
    leak = record(python("stepping.py", "always"), "--sample", "16K").one("leak")
    assert (leak["requests"], leak["outcome"]) == ([], None)
    assert leak["site"]["line"] == line_of("stepping.py", "any step")


@pytest.mark.parametrize("where", ["together", "apart"])
def test_steps_that_keep_nothing(record, where):
    record(python("stepping.py", "never", where)).assert_healthy()


def test_from_c_with_ids_alone(record):
    report = record([build("stepping.c")], "--exact")
    leak = report.one("leak")
    assert (leak["label"], leak["site"]["line"]) == ("batch", line_of("stepping.c", "step"))
    assert report.json["runs"][0]["requests"] == {"batch": 2000}
    assert {int(id.removeprefix("req-")) % 7 for id in leak["requests"]} == {0}
    assert len(leak["requests"]) >= 50


def test_a_batch_does_nothing_unrecorded():
    with pytest.raises(KeyError), leakblame.batch(["a", 2, None]):
        raise KeyError
