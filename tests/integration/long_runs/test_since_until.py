"""Reading less than a whole capture: --since and --until, and a limit on rows."""

import json
import time
from datetime import timedelta

import pytest
from leakblame.capture.scope import Scope, parse_moment
from support.harness import Report, assert_measures, assert_refused, build, cli, line_of, shim_alone, started
from support.month import simulate

LATE = 4000


@pytest.fixture(scope="module")
def hours(tmp_path_factory):
    """Three hours, with a leak in the last ten minutes."""
    simulate(folder := tmp_path_factory.mktemp("hours"), 1 / 8, 0, LATE)
    return folder


def reported(*words):
    done = cli("report", "--json", *words, env={"TZ": "Asia/Kolkata"})
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    return document["runs"][0], [one for one in document["findings"] if one["verdict"] == "leak"]


def test_a_part_has_its_own_requests_and_leaks(hours):
    whole, _ = reported(hours)
    late, leaks = reported(hours, "--since", "8m")
    (leak,) = [one for one in leaks if one["site"]["line"] == line_of("month.c", "late")]
    assert late["since"] == pytest.approx(10800 - 480, abs=2) and late["coverage"]["start"] == late["since"]
    assert_measures(leak, "bytes_per_request", LATE, 0.1)
    assert leak["requests_seen"] == late["requests"]["POST /embed"]
    early, leaks = reported(hours, "--until", "8m")
    assert early["seconds"] == early["until"] == late["since"]
    assert sum(early["requests"].values()) + sum(late["requests"].values()) == pytest.approx(
        sum(whole["requests"].values()), abs=2
    )
    _, leaks = reported(hours, "--until", "11m")
    assert line_of("month.c", "late") not in [one["site"]["line"] for one in leaks]


def test_a_date_means_the_same_however_it_is_written(hours):
    at = reported(hours)[0]["started_at"] // 60 * 60 + 3600
    local, utc = (time.strftime("%Y-%m-%d %H:%M", time.gmtime(at + offset)) for offset in (19800, 0))
    spellings = local, f"{utc.replace(' ', 'T')}:00Z", f"{utc}:00 UTC"
    starts = {reported(hours, "--since", text)[0]["since"] for text in spellings}
    assert len(starts) == 1 and 3540 <= starts.pop() <= 3600


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5H", "5400 s", "90 minutes ago", " 1 hour 30 min "])
def test_ages(text):
    assert parse_moment(text) == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--since 12", "is not a time"),
        ("--since 03/04/2026", "is not a time"),
        ("--since 1m --until 2m", "--since is not before --until"),
        ("--until 2001-01-01", "The capture runs from"),
        ("--since 2999-01-01", "nothing was recorded"),
    ],
)
def test_times_that_make_no_sense(hours, words, phrase):
    assert_refused(cli("check", hours, *words.split()), phrase)


def test_check_judges_a_part(record):
    report = record([build("recycler.c"), 8, 300, 4], "--sample", "1K")
    assert_measures(report.one("leak"), "bytes_per_request", 5000, 0.05)  # earlier workers do not water it down
    before = report.capture.end - report.capture.processes[4].ended
    assert cli("check", report.folder).returncode == 1
    assert cli("check", report.folder, "--until", f"{before:.6f}s").returncode == 0


@pytest.mark.parametrize("most_rows", [2000, 5000])
def test_with_fewer_rows_the_verdicts_are_the_same(leaky, healthy, most_rows):
    thin, whole = Report(leaky.folder, scope=Scope(most_rows=most_rows)), leaky.one("leak")
    assert thin.capture.is_thinned and len(thin.capture.rows) <= 1.1 * most_rows < len(leaky.capture.rows)
    leak = thin.one("leak")
    assert (leak["site"], leak["label"], leak["outcome"]) == (whole["site"], whole["label"], whole["outcome"])
    assert leak["bytes"] == pytest.approx(whole["bytes"], rel=0.1)
    assert leak["requests"] and all(id.endswith("0") for id in leak["requests"])
    Report(healthy.folder, scope=Scope(most_rows=most_rows)).assert_healthy()


def test_processes_that_no_recorder_folded_are_folded_as_they_are_read(tmp_path):
    with started([build("recycler.c"), 450, 15], shim_alone(tmp_path, 1024)) as program:
        assert program.wait() == 0
    report = Report(tmp_path, scope=Scope(most_rows=100_000))
    assert len(report.capture.processes) < 100 and report.json["runs"][0]["requests"] == {"work": 450 * 15}
    assert_measures(report.one("leak"), "bytes_per_request", 5000, 0.1)
    assert len(Report(tmp_path).capture.processes) == 451
