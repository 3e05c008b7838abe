"""Requests that share steps of work, in one process or several."""

import sys

import pytest
from support.harness import assert_measures, line_of, python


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


def test_steps_of_every_size_leave_nothing_of_ours(record):
    assert int(record(python("step_sizes.py")).done.stdout) < 200


def test_labels_that_differ_only_past_the_limit_keep_their_own_counts(record):
    program = "import leakblame\nfor end in 'aab':\n with leakblame.request(label='é' * 100 + end): pass"
    counted = record([sys.executable, "-c", program]).json["runs"][0]["requests"]
    assert list(counted.values()) == [2, 1] and all(label.startswith("é" * 50) for label in counted)
