"""Clocks of other namespaces, and requests that share a trace, are read correctly."""

import subprocess

import pytest
from support.harness import Report, attached, descendants, python, run_command, started, wait_for


def in_another_time(seconds):
    return ["unshare", "--time", "--monotonic", seconds, "--boottime", seconds, "--fork", "--kill-child"]


def assert_is_one_leaking_process(folder):
    report = Report(folder)
    leak = report.one("leak", label="POST /embed")
    (process,) = [one for one in report.json["processes"] if one["pid"] == leak["pid"]]
    assert leak["bytes_per_request"] == pytest.approx(400, rel=0.05) and not report.blind_spots()
    assert 0 < process["started"] < report.json["runs"][0]["seconds"] < 100


@pytest.mark.root
@pytest.mark.parametrize(("recorder", "server"), [(0, -5), (0, 86400), (86400, None)])
def test_clocks_of_other_time_namespaces_are_converted(tmp_path, recorder, server):
    command = [*(in_another_time(server) if server else ()), *python("service.py", 2000)]
    with started([*in_another_time(recorder), *run_command(tmp_path, command, "--exact")]) as run:
        assert run.wait() == 0
    assert_is_one_leaking_process(tmp_path)


@pytest.mark.root
@pytest.mark.parametrize("seconds", [-5, 86400])
def test_an_attach_across_time_namespaces(tmp_path, seconds):
    with started([*in_another_time(seconds), *python("churning.py", 30_000)], stdout=subprocess.PIPE) as outer:
        outer.stdout.readline()
        with attached(descendants(outer.pid)[0], tmp_path):
            wait_for(lambda: Report(tmp_path).all("leak", label="POST /embed"), 120)
    assert Report(tmp_path).json["runs"][0]["seconds"] < 200 and Report(tmp_path).capture.rows["born"].min() >= 0


@pytest.mark.parametrize("way", ["http", "marked"])
def test_two_calls_of_one_trace_are_two_requests(record, way):
    report = record(python("fanned_out.py", way), "--exact")
    assert report.json["runs"][0]["requests"] == {"GET /embed": 200, "GET /rerank": 200}
    assert report.one("leak", label="GET /embed")["bytes_per_request"] == pytest.approx(30_000, rel=0.05)
