"""Requests that share steps of work, in one process or several."""

import sys

import leakblame
import pytest
from support.harness import assert_measures, build, line_of, python


@pytest.mark.parametrize("where", ["together", "apart"])
@pytest.mark.parametrize(
    ("kind", "label", "outcome"),
    [("chat", "chat", None), ("aborted", "complete", "aborted"), ("odd", "complete", None)],
)
def test_the_guilty_are_told_from_their_company(record, kind, label, outcome, where):
    report = record(python("stepping.py", kind, where), "--sample", "16K")
    leak, counted = report.one("leak"), report.json["runs"][0]["requests"]
    assert (leak["label"], leak["outcome"], leak["attribution"]) == (label, outcome, "batch")
    assert leak["site"]["line"] == line_of("stepping.py", "step")
    assert sum(counted.values()) == 1500
    assert leak["requests_seen"] == pytest.approx(counted[label], abs=8)
    assert len(leak["requests"]) >= 50
    assert sum(not id.startswith(kind) for id in leak["requests"]) <= 2, leak["requests"]
    assert_measures(leak, "bytes_per_request", 1_100_000 if kind == "chat" else 100_000 / 9, 0.2)


def test_a_leak_of_every_step_is_no_requests(record):
    leak = record(python("stepping.py", "always"), "--sample", "16K").one("leak")
    assert (leak["requests"], leak["outcome"]) == ([], None)
    assert leak["site"]["line"] == line_of("stepping.py", "any step")


@pytest.mark.parametrize("where", ["together", "apart"])
def test_steps_that_keep_nothing(record, where):
    record(python("stepping.py", "never", where)).assert_healthy()


def test_steps_of_every_size_leave_nothing_of_ours(record):
    assert int(record(python("step_sizes.py")).done.stdout) < 200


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


def test_labels_that_differ_only_past_the_limit_keep_their_own_counts(record):
    program = "import leakblame\nfor end in 'aab':\n with leakblame.request(label='é' * 100 + end): pass"
    counted = record([sys.executable, "-c", program]).json["runs"][0]["requests"]
    assert list(counted.values()) == [2, 1] and all(label.startswith("é" * 50) for label in counted)
