"""What was live at a peak, and which kind it was."""

import json
from datetime import datetime

import pytest
from support.harness import MIB, build, cli, line_of, python

SIZE = 64 * MIB
BLOCK, SMALL, GROWN, MAPPED = (line_of("spiking.py", mark) for mark in ("block", "small", "grown", "mapped"))


@pytest.fixture
def run(record):
    return lambda name, *options, size=SIZE: record(python("spiking.py", name, size), "--no-holders", *options)


def highest(report, cause, extra=SIZE, phase="serving"):
    peak = report.json["peaks"][0]
    assert (peak["kind"], peak["phase"], peak["cause"], peak["is_notable"]) == ("host", phase, cause, True), peak[
        "details"
    ]
    assert peak["extra_bytes"] == pytest.approx(extra, rel=0.1)
    assert not report.json["runs"][0]["high_water"]["unexplained_bytes"]
    return peak


@pytest.mark.parametrize(
    ("name", "line"),
    [("block", BLOCK), ("small", SMALL), ("growing", GROWN), ("mapping", MAPPED), ("child", BLOCK), ("killed", BLOCK)],
)
def test_one_request_is_named_with_its_line(run, name, line):
    report = run(name)
    peak = highest(report, "request")
    first = peak["requests"][0]
    assert (first["id"], first["label"], first["site"]["line"], peak["in_flight"]) == (
        "HUGE",
        "POST /classify",
        line,
        1,
    )
    assert first["bytes"] == pytest.approx(SIZE, rel=0.1) and peak["sites"][0]["site"]["line"] == line
    assert peak["bytes"] - report.json["runs"][0]["rise"]["start_bytes"] == pytest.approx(SIZE, rel=0.1)
    assert report.json["request_peaks"][0]["max_bytes"] == pytest.approx(SIZE, rel=0.1)
    assert "unexplained" not in report.blind_spots()
    report.assert_none("leak")


def test_the_largest_of_several_in_flight_is_first(run):
    peak = highest(run("beside_others"), "request", SIZE * 19 / 16)
    assert [one["id"][:5] for one in peak["requests"]] == ["HUGE", "other", "other", "other"]
    assert peak["in_flight"] == 4 and peak["requests"][1]["bytes"] == pytest.approx(SIZE / 16, rel=0.1)


@pytest.mark.parametrize(
    ("name", "count"), [("at_once", 8), ("workers", 4), ("batch", 4), ("killed_beside_another", 2)]
)
def test_many_requests_at_once_are_not_blamed_on_one(run, name, count):
    peak = highest(run(name), "concurrency")
    assert sorted(one["id"] for one in peak["requests"]) == [f"HUGE-{number}" for number in range(count)]
    assert [one["bytes"] for one in peak["requests"]] == pytest.approx([SIZE / count] * count, rel=0.15)
    assert peak["in_flight"] == count and "Limit how many requests" in peak["advice"]
    assert len({one["pid"] for one in peak["requests"]}) == (1 if name in ("at_once", "batch") else count)


@pytest.mark.parametrize(
    ("name", "cause", "line"),
    [
        ("backlog", "backlog", BLOCK),
        ("producer", "backlog", BLOCK),
        ("job", "job", SMALL),
        ("reload", "load", BLOCK),
        ("garbage", "garbage", BLOCK),
    ],
)
def test_the_kinds_that_no_request_in_flight_holds(run, name, cause, line):
    peak = highest(run(name), cause)
    assert max(peak["sites"], key=lambda one: one["extra_bytes"])["site"]["line"] == line


def test_a_short_lived_helper_is_named(run):
    report = run("helper")
    peak = highest(report, "job")
    assert peak["processes"][0]["pid"] != report.json["runs"][0]["pid"] and peak["processes"][0]["measured"]


def test_start_ups_peak_is_kept_apart(run):
    report = run("start_up")
    peak = highest(report, "load", phase="start-up")
    assert peak["stack"][-1]["line"] == line_of("spiking.py", "checkpoint")
    assert not [one for one in report.json["peaks"] if one["phase"] == "serving" and one["is_notable"]]


def test_the_highest_separate_peaks_are_kept_in_order(run):
    peaks = [one for one in run("several", size=2 * SIZE).json["peaks"] if one["phase"] == "serving"]
    assert [one["requests"][0]["id"] for one in peaks] == ["HUGE-8", "HUGE-7", "HUGE-6", "HUGE-5"]


def test_what_is_mapped_and_never_touched_is_no_peak(run):
    report = run("untouched")
    peak = highest(report, "request")
    assert peak["requests"][0]["id"] == "HUGE" and peak["bytes"] < 1.5 * SIZE
    assert all(one["max_bytes"] < MIB for one in report.json["request_peaks"] if one["label"] == "POST /sparse")


@pytest.mark.parametrize(("name", "mark"), [("filled_later", "filled"), ("beside_a_fall", "half")])
def test_a_block_is_measured_once_it_has_been_filled(run, name, mark):
    first = highest(run(name), "request")["requests"][0]
    assert (first["site"]["line"], first["bytes"]) == (line_of("spiking.py", mark), pytest.approx(SIZE, rel=0.05))


def test_a_peak_on_the_line_of_a_later_leak_is_still_a_peak(run):
    assert highest(run("before_a_leak"), "request", 2 * SIZE)["requests"][0]["id"] == "HUGE"


def test_a_part_of_the_run_whose_peak_was_displaced_does_not_pass(run):
    report = run("early_and_late")
    since = datetime.fromtimestamp(float(report.done.stdout)).isoformat()
    done = cli("check", report.folder, "--since", since, "--max-peak", SIZE)
    assert done.returncode in (1, 3) and "peak" in done.stdout.splitlines()[0]


@pytest.mark.parametrize("call", ["openat", "pread64"])
def test_a_process_with_its_own_seccomp_filter_is_not_killed_at_a_peak(record, call):
    report = record([build("sandboxed.c"), call], "--no-holders")
    assert report.json["peaks"][0]["bytes"] == pytest.approx(SIZE, rel=0.1)


def test_the_kernels_mark_tells_of_a_peak_that_no_row_shows(run):
    report = run("unrecorded")
    peak, mark = report.json["peaks"][0], report.json["runs"][0]["high_water"]
    assert mark["bytes"] - report.json["runs"][0]["rise"]["start_bytes"] == pytest.approx(SIZE, rel=0.1)
    # A sample may have caught it.
    assert report.warns("VmHWM") or (peak["cause"] == "unrecorded" and not peak["requests"])
    assert cli("check", report.folder, "--max-peak", SIZE).returncode in (1, 3)
    assert json.loads(cli("size", report.folder, "--json").stdout)["cannot_tell"] == "unrecorded"


@pytest.mark.parametrize("name", ["steady", "leak", "cache"])
def test_memory_that_stays_is_no_peak(run, name):
    report = run(name)
    assert report.json["peaks"] and not any(one["is_notable"] for one in report.json["peaks"])
    assert not report.warns("VmHWM")


@pytest.mark.parametrize(("how", "planted"), [("steady", []), ("burst", [96 * MIB])])
def test_a_cache_of_sparse_mappings_is_no_part_of_a_peak(record, how, planted):
    peaks = record(python("sparse_cache.py", how)).json["peaks"]
    extra = [one["extra_bytes"] for one in peaks if one["is_notable"]]
    assert extra == pytest.approx(planted, rel=0.15)
