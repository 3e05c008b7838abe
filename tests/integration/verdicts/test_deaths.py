"""Workers that die, and those that only end."""

import pytest
from support.harness import MIB, cli, line_of, python


@pytest.mark.parametrize(
    ("fate", "signal", "status"), [("killed", 9, None), ("segfault", 11, None), ("crash", None, 3)]
)
@pytest.mark.parametrize("replaced", [False, True])
def test_a_worker_reaped_by_its_own_parent(record, fate, signal, status, replaced):
    report = record(python("supervisor.py", fate, *["replace"] * replaced))
    died = report.one("worker-died")
    assert (died["pid"], died["requests"], died["label"]) == (int(report.done.stdout), ["doomed-50"], "model")
    facts = died["facts"]
    assert (facts["signal"], facts["exit_code"], bool(facts["replaced_by"])) == (signal, status, replaced)
    assert not facts["oom_killed"]
    assert 20 * MIB < died["bytes"] < 40 * MIB


@pytest.mark.parametrize("fate", ["recycled", "terminated"])
def test_a_worker_that_is_recycled_has_not_died(record, fate):
    record(python("supervisor.py", fate, "replace")).assert_healthy()


def test_a_stuck_request_gets_its_workers_stack(record):
    stuck = record(python("supervisor.py", "stuck")).one("undecided", reason="stuck")
    assert (stuck["requests"], stuck["site"]["line"]) == (["doomed-50"], line_of("supervisor.py", "stuck"))


def test_a_crash_of_the_command_itself_is_mentioned(record):
    report = record(["sh", "-c", "ulimit -c 0; kill -ABRT $$"], status=134)
    assert "The command, sh (" in (said := cli("report", report.folder).stdout) and "killed by SIGABRT after" in said


def test_a_probe_that_the_server_kills_at_start_up_is_no_worker(record):
    record(python("prober.py", "probe")).assert_healthy()
    assert record(python("prober.py", "workers")).one("worker-died")["facts"]["signal"] == 9


def test_a_probe_whose_signal_nobody_saw_is_named_in_a_warning(record):
    report = record(python("prober.py", "unseen"))
    report.assert_healthy()
    assert report.warns("may have crashed")
