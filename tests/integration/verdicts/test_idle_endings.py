"""A program with no requests runs out of work before the recording ends. That does not show that its growth has."""

import pytest
from support.harness import cli, line_of, python

PLANTED = 2500 * 20_000


def test_a_moment_of_idleness_changes_neither_the_verdict_nor_the_rate(record):
    leak = record(python("draining.py", "keep", 0.25)).one("leak")
    assert (leak["reason"], leak["site"]["line"]) == ("steady", line_of("draining.py", "drained"))
    assert leak["bytes_per_second"] == pytest.approx(PLANTED / 5, rel=0.2)


@pytest.mark.parametrize(("job", "mark"), [("keep", "drained"), ("count", "only a table")])
def test_growth_that_ended_with_the_work_gets_no_all_clear(record, job, mark):
    report = record(python("draining.py", job, 4))
    report.assert_none("leak")
    found = report.one("undecided", reason="idle")
    assert found["site"]["line"] == line_of("draining.py", mark)
    assert found["bytes"] == pytest.approx(PLANTED, rel=0.15)
    assert cli("check", report.folder).returncode == 3


@pytest.mark.parametrize("job", ["fill_and_allocate", "fill_and_compute"])
def test_a_cache_that_filled_while_the_work_went_on_is_bounded(record, job):
    report = record(python("draining.py", job, 2))
    report.assert_healthy()
    assert not report.all("undecided", reason="idle")
    assert report.all("bounded", reason="filled")[0]["bytes"] == pytest.approx(PLANTED / 2, rel=0.15)
