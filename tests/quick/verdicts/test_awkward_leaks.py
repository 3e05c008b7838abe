"""Leaks that share a line, and a cache that only looks like one."""

import pytest
from support.harness import MIB, cli, python


def assert_clear(report):
    report.assert_none("leak")
    assert not [one for one in report.all("undecided") if (one["bytes"] or MIB) >= MIB], repr(report)


def test_a_full_cache_whose_traffic_moves_is_bounded(record):
    report = record(python("awkward.py", "cache_changes_route"))
    assert_clear(report)
    assert "could be hidden among blocks" in cli("report", report.folder).stdout


def test_two_routes_through_one_line_each_have_their_rate(record):
    rates = {one["label"]: one["bytes_per_request"] for one in record(python("awkward.py", "two_routes")).all("leak")}
    assert rates == pytest.approx({"POST /large": 60_000, "POST /small": 6000}, rel=0.35)
