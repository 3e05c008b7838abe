"""The causes of a rise that are no leaked block, each with its advice applied or a healthy look-alike."""

import os
import signal
import subprocess
from datetime import timedelta

import numpy as np
import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format import journal
from leakblame.capture.opening import open_capture
from leakblame.capture.scope import WHOLE, Scope
from leakblame.report import metrics
from support.copies import stop_a_copy
from support.harness import (
    MIB,
    Report,
    build,
    cli,
    environment,
    line_of,
    python,
    run_command,
    started,
    wait_for,
)


def check(report, *options):
    return cli("check", report.folder, *options)


def first_of(report):
    report.assert_adds_up()
    return report.json["findings"][0]


def test_the_rise_is_shared_out_and_its_largest_part_comes_first(record):
    report = record(python("rising.py", "cache_and_leak"))
    cache, leak = first_of(report), report.json["findings"][1]
    assert (cache["verdict"], cache["site"]["line"]) == ("bounded", line_of("rising.py", "cache"))
    assert (leak["verdict"], leak["site"]["line"]) == ("leak", line_of("rising.py", "small"))
    rise = report.json["runs"][0]["rise"]
    assert rise["end_bytes"] - rise["start_bytes"] == pytest.approx(96e6, rel=0.07)
    assert (cache["rise_bytes"], leak["rise_bytes"]) == pytest.approx((80e6, 16e6), rel=0.2)
    printed = cli("report", report.folder, env={"COLUMNS": 300}).stdout
    assert printed.splitlines()[1].startswith("Memory rose 9")
    assert (
        printed.index("BOUNDED") < printed.index("rising.KEPT") < printed.index("a lower limit") < printed.index("LEAK")
    )
    allowed = "--max-leak-per-request", "1M"
    assert check(report, *allowed, "--max-rise", "120M").returncode == 0
    failed = check(report, *allowed, "--max-rise", "60M")
    assert failed.returncode == 1 and "memory rose by" in failed.stdout


def test_pages_that_workers_copy_name_the_structure_that_they_read(record):
    report = record(python("preloading.py", "reading"))
    copied = first_of(report)
    assert (copied["reason"], copied["verdict"], len(copied["pids"])) == ("copy-on-write", "undecided", 2)
    assert copied["bytes"] == pytest.approx(2 * 300_000 * 176, rel=0.15)
    assert copied["site"]["line"] == line_of("preloading.py", "products")
    assert "PRODUCTS" in copied["held_by"]["path"] and not copied["facts"]["freeze_would_help"]
    assert copied["bytes"] <= copied["facts"]["full_bytes"] < 1.5 * copied["bytes"]
    assert check(report).returncode == 3 and "No leak was found" not in cli("report", report.folder).stdout


def test_pages_that_a_collection_copies_get_the_advice_to_freeze(record):
    copied = first_of(record(python("preloading.py", "collecting")))
    assert (copied["reason"], copied["verdict"]) == ("copy-on-write", "bounded") and copied["bytes"] > 32 * MIB
    assert copied["facts"]["freeze_would_help"] and "gc.freeze() just before" in copied["advice"]


def test_blocks_that_are_caught_unfilled_do_not_make_copied_pages_seem_to_rise(record):
    """The real capture, as if the later samples had caught ever smaller blocks that were yet to be filled."""
    report = record(python("preloading.py", "collecting"), "--no-holders")
    capture, serving = open_capture(report.folder, None, WHOLE), report.analysis.serving
    samples, middle = capture.watched.samples, (serving.tree_first + serving.tree_last) / 2
    samples["heap"] += np.interp(samples["time"], [middle, serving.tree_last], [16 * MIB, 0], left=0)
    copied = next(one for one in Analysis(capture).findings if one.reason == "copy-on-write")
    assert copied.verdict == "bounded" and copied.bytes > 32 * MIB


def test_copied_pages_are_measured_while_a_heap_walk_shares_them(tmp_path):
    """The parent's copy is there from before the fork to the end, as it can be on a busy machine."""
    command = run_command(tmp_path / "capture", python("preloading.py", "collecting", "held"))
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        copy = wait_for(lambda: stop_a_copy(run.pid))
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "served\n"
        os.kill(copy, signal.SIGKILL)
        assert run.wait(60) == 0
    copied = Report(tmp_path / "capture").one("bounded", reason="copy-on-write")
    assert copied["bytes"] == pytest.approx(2 * 300_000 * 64, rel=0.15)
    assert copied["site"]["line"] == line_of("preloading.py", "lists")


@pytest.mark.parametrize("how", ["packed", "frozen"])
def test_workers_copy_little_once_the_advice_is_taken(record, how):
    report = record(python("preloading.py", how))
    assert sum(one["rise_bytes"] for one in report.json["findings"]) < 12 * MIB
    assert check(report).returncode == 0


def test_a_parent_that_exits_changes_nothing(record):
    rise = record(python("preloading.py", "orphaned")).json["runs"][0]["rise"]
    assert abs(rise["end_bytes"] - rise["start_bytes"]) < 12 * MIB < rise["end_bytes"] / 8


def test_what_a_worker_allocates_in_place_of_what_it_inherited_is_no_copy(record):
    report = record(python("preloading.py", "replacing"))
    assert first_of(report)["verdict"] == "leak"
    assert sum(one["bytes"] for one in report.json["findings"] if one["reason"] == "copy-on-write") < 16 * MIB


@pytest.mark.parametrize(("case", "mark", "count"), [("processes", "fork", 30), ("programs", "program", 40)])
def test_processes_that_requests_leave(record, case, mark, count):
    report = record(python("rising.py", case))
    left = report.one("leak", reason="processes")
    assert (left["label"], left["site"]["line"]) == ("POST /work", line_of("rising.py", mark))
    assert count / 2 < left["facts"]["count"] <= count  # a tree of many processes is sampled only every few seconds
    assert all(int(id.removeprefix("r")) % 2 == 0 for id in left["requests"]) and len(left["requests"]) > count / 3
    if case == "processes":
        assert first_of(report) == left and 2 * MIB < left["bytes_per_request"] < 6 * MIB


@pytest.mark.parametrize("case", [("processes", "fixed"), ("brief_processes",)])
def test_processes_that_end_are_no_leak(record, case):
    assert not record(python("rising.py", *case)).all("leak", reason="processes")


def on_a_tmpfs(folder, *case, before=":"):
    (folder / "memory").mkdir()
    command = run_command(folder / "capture", python("rising.py", *case))
    script = f'mount -t tmpfs -o size=200m none memory && {{ {before} & exec "$@"; }}'
    subprocess.run(["unshare", "-m", "sh", "-c", script, "-", *command], cwd=folder, env=environment(), check=True)
    return Report(folder / "capture")


@pytest.mark.root
def test_files_that_requests_leave_on_a_tmpfs(tmp_path):
    left = first_of(report := on_a_tmpfs(tmp_path, "files"))
    assert (left["verdict"], left["reason"], left["label"]) == ("leak", "files", "POST /work")
    assert left["site"]["line"] == line_of("rising.py", "file") and left["facts"]["mount"] == str(tmp_path / "memory")
    assert left["bytes_per_request"] == pytest.approx(MIB / 2, rel=0.15)
    listings = [entry for entry in journal.read(report.folder) if entry["type"].startswith("tmpfs")]
    assert listings and "private-" not in str(listings)


@pytest.mark.root
@pytest.mark.parametrize("case", [("files", "fixed"), ("same_files",)])
def test_files_that_are_deleted_or_reused_are_no_leak_even_if_a_stranger_fills_the_tmpfs(tmp_path, case):
    stranger = "(for n in $(seq 40); do head -c 1000000 /dev/zero >memory/other-$n; sleep 0.1; done &)"
    assert check(on_a_tmpfs(tmp_path, *case, before=stranger)).returncode == 0


@pytest.mark.parametrize("case", ["no_full_collection", "frozen"])
def test_garbage_that_no_collection_will_reach_is_a_leak(record, case):
    leak = first_of(record(python("rising.py", case)))
    assert (leak["verdict"], leak["held_by"]["status"]) == ("leak", "garbage")
    assert "gc.set_threshold()" in leak["advice"] and "gc.freeze()" in leak["advice"]
    record(python("rising.py", case, "fixed")).assert_none("leak")


def test_a_cache_whose_limit_is_past_the_machines_memory_fails_the_check(record):
    report = record(python("rising.py", "huge_cache"))
    cache = first_of(report)
    assert cache["reason"] == "limited" and cache["facts"]["passes_limit"]
    assert check(report).returncode == 1 and "No leak was found" not in cli("report", report.folder).stdout
    assert check(report, "--ignore", "rising.py").returncode == 0
    assert check(record(python("rising.py", "huge_cache", "fixed"))).returncode == 0


def test_retention_names_the_cache_that_pins_it(record):
    kept = first_of(record(python("rising.py", "pinning_cache")))
    assert (kept["verdict"], kept["site"]["line"]) == ("retention", line_of("rising.py", "pinning"))
    assert kept["bytes"] == pytest.approx(90e6, rel=0.1) and kept["held_by"]["path"] == "rising.KEPT[…]"
    record(python("rising.py", "pinning_cache", "fixed")).assert_none("retention")


def test_a_queue_that_drains_is_no_leak_and_nor_is_its_table(record):
    record(python("rising.py", "queue"), "--exact", status=143).assert_none("leak", "undecided")


def test_a_mapped_file_raises_rss_and_is_harmless(record, tmp_path):
    report = record(python("rising.py", "mapped_file"), cwd=tmp_path)
    mapped = first_of(report)
    assert (mapped["verdict"], mapped["reason"], mapped["rise_bytes"]) == ("bounded", "mapped-file", 0)
    assert mapped["facts"]["files"] == [str(tmp_path / "vectors.bin")]
    assert mapped["bytes"] == pytest.approx(96 * MIB, rel=0.1) and check(report, "--max-rise", "16M").returncode == 0
    assert not record(python("rising.py", "mapped_file", "fixed"), cwd=tmp_path).all("bounded", reason="mapped-file")


def test_growth_in_a_librarys_own_allocator_is_one_finding_at_its_line(record):
    env = {"LIBRARY": build("own_allocator.c", "-shared", "-fPIC", name="libown.so")}
    report = record(python("rising.py", "own_allocator"), env=env)
    assert (leak := first_of(report)) == report.one("leak") and not report.all("undecided")
    assert leak["site"]["line"] == line_of("rising.py", "library") and "libown.so" in leak["advice"]
    assert leak["bytes"] == pytest.approx(400 * (128 + 12) << 10, rel=0.15) and not report.blind_spots()
    record(python("rising.py", "own_allocator", "fixed"), env=env).assert_none("leak", "undecided")


@pytest.mark.parametrize(("how", "verdict"), [("leave", "bounded"), ("stay", "undecided")])
def test_memory_that_follows_open_connections(record, how, verdict):
    report = record(python("connected.py", how))
    found = report.one(verdict, reason="open-connections")
    assert found["site"]["line"] == line_of("connected.py", "buffer") and not report.all("leak")
    assert found["facts"]["connections"] == pytest.approx(300, rel=0.25)
    assert found["facts"]["bytes_per_connection"] == pytest.approx(200_000, rel=0.15)


def test_connections_that_their_clients_have_closed_are_a_leak(record):
    report = record(python("connected.py", "leaking"))
    assert report.one("leak")["site"]["line"] == line_of("connected.py", "buffer")
    assert "open-connections" not in {one["reason"] for one in report.json["findings"]}


def test_a_leak_that_goes_on_once_the_clients_are_all_there_is_not_theirs(record):
    assert record(python("connected.py", "beside")).one("leak")["site"]["line"] == line_of(
        "connected.py", "by the clock"
    )


def test_a_rise_that_keeps_growing_unexplained_gets_no_all_clear(healthy):
    """The real capture, with a rise added to its samples that nothing else in it shows."""
    capture = open_capture(healthy.folder, None, WHOLE)
    analysis, samples = Analysis(capture), capture.watched.samples
    times = np.linspace(*analysis.rise.times[[0, -1]], 20)
    capture.watched.samples = samples = np.repeat(samples[samples["time"] <= times[-1]][-1:], len(times))
    samples["time"], samples["swap"] = times, np.linspace(0, 40 * MIB, len(times))
    grown = Analysis(capture)
    assert not analysis.coverage.blind_spots and [spot.reason for spot in grown.coverage.blind_spots] == ["unexplained"]
    assert grown.coverage.quoted >= grown.rise.unexplained == pytest.approx(40 * MIB, rel=0.1)


def test_the_metrics_have_the_rise_by_cause(record):
    report = record(python("rising.py", "cache_and_leak"))
    lines = metrics.exposition(report.analysis).decode().splitlines()
    series = {line.split()[0]: float(line.split()[1]) for line in lines if line.startswith("leakblame_rise_bytes")}
    assert series['leakblame_rise_bytes{reason="steady",verdict="leak"}'] == report.one("leak")["rise_bytes"]
    assert sum(series.values()) == pytest.approx(report.analysis.rise.bytes, abs=20)


@pytest.mark.parametrize("kept", [0, 4 * MIB])
def test_a_request_in_flight_at_either_end_is_no_part_of_the_rise(record, kept):
    report = record(python("always_in_flight.py", 96 * MIB, kept), "--no-holders")
    rise = report.json["runs"][0]["rise"]
    assert rise["start_bytes"] < 16 * MIB
    assert rise["end_bytes"] - rise["start_bytes"] == pytest.approx(16 * kept, abs=10 * MIB)
    assert [one["verdict"] for one in report.json["findings"] if one["bytes"] > 16 * MIB] == ["leak"] * bool(kept)
    report.assert_adds_up()
    late = Report(report.folder, scope=Scope(since=timedelta(seconds=4))).analysis
    still_to_come = sum(late.capture.requests["began"] > late.rise.times[0])
    assert late.rise.bytes == pytest.approx(still_to_come * kept, abs=10 * MIB)
