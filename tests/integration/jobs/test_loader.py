"""Each batch of a PyTorch DataLoader is a request, where no other is open."""

import subprocess

from support import environments
from support.harness import Report, assert_measures, attached, line_of, python, record, started

LABEL = "DataLoader(Clips)"


def loop(case):
    return python("loader_loops.py", case, interpreter=environments.server("torchserve"))


def test_a_leak_is_given_for_each_batch_although_an_earlier_iterator_was_set_aside(tmp_path):
    report = record(tmp_path, loop("leaky"))
    leak = report.one("leak")
    assert report.json["runs"][0]["requests"] == {LABEL: 601}
    assert (leak["label"], leak["site"]["line"]) == (LABEL, line_of("loader_loops.py", "batch"))
    assert leak["requests"][0].startswith("batch-")
    assert_measures(leak, "bytes_per_request", 64_000, 0.1)


def test_an_attach_reaches_a_loop_that_is_running(tmp_path):
    with started(loop("waiting"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == "5\n"
        with attached(program.pid, tmp_path):
            print(file=program.stdin, flush=True)
            assert program.stdout.readline() == "699\n"
        print(file=program.stdin, flush=True)
        assert program.wait(60) == 0
    leak = Report(tmp_path).one("leak", label=LABEL)
    assert_measures(leak, "bytes_per_request", 64_000, 0.1)


def test_a_break_ends_its_batch_and_a_failed_fetch_is_an_error(tmp_path):
    report = record(tmp_path, loop("broken"))
    report.assert_healthy()
    ((counts,),) = [one.counts.values() for one in report.capture.processes if one.counts]
    assert (counts.ok[-1], counts.error[-1]) == (450, 1)
    assert report.capture.requests["outcome"].all()


def test_a_servers_loops_at_start_up_and_in_its_requests_are_no_requests(tmp_path):
    report = record(tmp_path, loop("served"))
    report.assert_healthy()
    run = report.json["runs"][0]
    assert run["requests"] == {"POST /score": 300}
    assert run["rise"]["end_bytes"] - run["rise"]["start_bytes"] < 300 * 64_000 / 2


def test_a_loop_that_marks_its_own_steps_is_counted_once(tmp_path):
    report = record(tmp_path, loop("marked"))
    assert report.json["runs"][0]["requests"] == {"step": 600}
    assert_measures(report.one("leak", label="step"), "bytes_per_request", 64_000, 0.1)


def test_one_request_after_a_batch_job_does_not_make_it_start_up(tmp_path):
    assert record(tmp_path, loop("uploaded")).one("leak")["label"] == LABEL
