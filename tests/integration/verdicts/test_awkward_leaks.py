"""Awkward leaks and their look-alikes, in real processes with no flags. tests/model has their kinds on arrays."""

import signal
import time

import numpy as np
import pytest
from leakblame.analyze.analysis import Analysis
from quick.verdicts.test_awkward_leaks import assert_clear
from support import simulator
from support.harness import assert_measures, cli, line_of, python
from support.targets import generator

PAYLOAD = line_of("awkward.py", "payload")
KILLED = 128 + signal.SIGKILL


@pytest.mark.parametrize("name", ["among_evicted", "among_flushed", "among_collected"])
def test_one_block_in_twenty_that_is_kept_among_those_that_go(record, name):
    leak = record(python("awkward.py", name)).one("leak")
    assert (leak["site"]["line"], leak["label"]) == (PAYLOAD, "POST /a")
    assert_measures(leak, "bytes_per_request", 5000, 0.3)
    assert all(int(id.removeprefix("req-")) % 20 == 0 for id in leak["requests"])
    assert_clear(record(python("awkward.py", name, "healthy")))


def test_a_late_leak_has_its_current_rate_and_the_time_of_day(record):
    report = record(python("awkward.py", "after_a_deploy"))
    leak = report.one("leak")
    assert_measures(leak, "bytes_per_request", 100_000, 0.15)
    assert leak["facts"]["since_at"] == pytest.approx(float(report.done.stdout), abs=0.05 * report.capture.end)
    in_tokyo = time.strftime(
        "%H:%M:%S JST", time.gmtime(report.capture.manifest.started_at + leak["facts"]["since"] + 9 * 3600)
    )
    assert in_tokyo[:5] in cli("report", report.folder, env={"TZ": "JST-9"}).stdout


def test_tuples_that_one_route_keeps_are_not_charged_to_another(record):
    leaks = record(python("awkward.py", "tuples_in_one_route")).all("leak")
    rates = {one["label"]: one["bytes_per_request"] for one in leaks}
    assert rates == pytest.approx({"POST /tuples": 200 * 56, "POST /bytes": 4000}, rel=0.35)


@pytest.mark.parametrize(("ending", "status"), [("killed", KILLED), ("cancelled", 0)])
def test_requests_that_hang_are_counted_and_aged(record, ending, status):
    report = record(python("awkward.py", "waiting_for_ever", ending), status=status)
    leak, served = report.one("leak"), report.analysis.serving.tree_last - report.analysis.serving.tree_first
    assert (leak["label"], leak["outcome"], leak["site"]["line"]) == ("POST /a", "in_flight", PAYLOAD)
    assert_measures(leak, "bytes_per_request", 20_000, 0.2)
    assert leak["facts"]["open_requests"]["count"] == pytest.approx(1000, rel=0.01)
    assert leak["facts"]["open_requests"]["oldest_seconds"] == pytest.approx(served, rel=0.15)
    record(python("awkward.py", "waiting_for_ever", ending, "healthy"), status=status).assert_none("leak")


def test_a_stream_that_stays_open_leaks_by_the_second_under_its_label(record):
    leak = record(python("awkward.py", "open_stream"), status=KILLED).one("leak")
    assert (leak["label"], leak["requests"], leak["bytes_per_request"]) == ("WEBSOCKET /listen", ["call-7"], None)
    assert leak["bytes_per_second"] == pytest.approx(2e7, rel=0.25)
    assert leak["facts"]["open_requests"]["count"] == 1
    assert_clear(record(python("awkward.py", "open_stream", "healthy"), status=KILLED))


def test_a_script_that_is_slowed_down_and_frees_everything_at_exit(record):
    report = record(python("awkward.py", "script"))
    leak = report.one("leak")
    assert leak["site"]["line"] == PAYLOAD
    assert_measures(leak, "bytes", 600 * 100_000, 0.2)
    assert np.isfinite(report.capture.watched.samples["cpu"]).all()
    assert_clear(record(python("awkward.py", "script", "healthy")))


def test_a_teardown_that_takes_a_fifth_of_the_run_hides_no_leak(record):
    leak = record(python("awkward.py", "slow_to_free")).one("leak")
    assert leak["site"]["line"] == PAYLOAD
    assert_measures(leak, "bytes", 600 * 100_000, 0.2)
    record(python("awkward.py", "slow_to_free", "healthy")).assert_none("leak")


def test_what_a_teardown_frees_is_not_also_retention(record):
    report = record(python("awkward.py", "slow_to_exit"))
    report.assert_none("retention")
    leak = report.one("leak")
    assert_measures(leak, "bytes", 1000 * 100_000, 0.2)
    assert "also_kept" not in leak["facts"]


def test_ever_larger_blocks_have_their_size_though_the_last_are_freed(record):
    leak = record(python("awkward.py", "replaced")).one("leak")
    assert leak["site"]["line"] == line_of("awkward.py", "replaced")
    assert leak["bytes"] == pytest.approx(400 * 50_000, rel=0.1)
    assert_clear(record(python("awkward.py", "replaced", "healthy")))


@pytest.mark.parametrize(("what", "mark", "each"), [("descriptors", "descriptor", 600), ("threads", "thread", 200)])
def test_handles_that_pile_up_are_stated_with_their_line(record, what, mark, each):
    """The threads' own memory is a leak too, and they are stated with that."""
    report = record(python("awkward.py", what), *["--sample", "4K"] * (what == "threads"))
    (found,) = [one for one in report.json["findings"] if one["verdict"] != "bounded"]
    facts = found["facts"]
    if what == "threads":
        assert (found["verdict"], found["held_by"]["stored_at"]["line"]) == ("leak", line_of("awkward.py", mark))
        assert each / 2 < facts["also_kept"][what] <= each + 2
    else:
        assert (found["verdict"], found["reason"]) == ("undecided", what)
        assert found["site"]["line"] == line_of("awkward.py", mark)
        assert each / 2 < facts["last_count"] - facts["first_count"] <= each + 2
    healthy = record(python("awkward.py", what, "healthy"))
    assert not healthy.all("undecided", reason=what) and not healthy.all("leak")


def test_descriptors_that_a_leaking_list_keeps_are_stated_with_that_leak(record):
    report = record(python("awkward.py", "descriptors", "listed"), "--exact")
    leak = report.one("leak")
    assert leak["site"]["line"] == line_of("awkward.py", "descriptor") and not report.all("undecided")
    assert 300 < leak["facts"]["also_kept"]["descriptors"] <= 602


def test_a_drawn_server_gets_the_same_answer_for_real_as_simulated(record):
    server = generator.draw(3)
    real = record(python("replay.py", 3)).all("leak")[0]
    simulated = Analysis(simulator.capture_of(server)).findings[0]
    assert (
        real["site"]["line"] == line_of("replay.py", server.leak.line) and simulated.site.line == server.leak.line + 1
    )
    assert real["bytes_per_request"] == pytest.approx(server.leak.rate, rel=0.35)
