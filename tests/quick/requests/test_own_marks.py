"""A program's own mark is counted in the place of the task that it is in."""

from support.harness import assert_measures, python


def test_what_a_task_leaks_before_its_own_mark_is_given_for_each_request(record):
    report = record(python("own_marks.py", "in-set-up"))
    assert report.json["runs"][0]["requests"] == {"step": 600}
    assert_measures(report.one("leak", label="step", attribution="statistical"), "bytes_per_request", 50_000, 0.1)


def test_what_it_frees_afterwards_is_no_leak(record):
    record(python("own_marks.py", "healthy")).assert_healthy()
