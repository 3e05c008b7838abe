"""Real OOM kills at a 128 MiB cgroup v2 limit."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from leakblame.analyze.ledger.entries import Ledger
from leakblame.capture.format import journal
from leakblame.capture.heap_walks import HeapWalk
from leakblame.capture.opening import open_capture
from leakblame.capture.scope import WHOLE
from support import guest, pages
from support.harness import MIB, Report, build, functions, run_command

pytestmark = [pytest.mark.xdist_group("guest"), pytest.mark.timeout(600)]
CASES = {
    "start-up": False,
    "leak": False,
    "drip": False,
    "request": False,
    "modest": False,
    "crowded": False,
    "reserved": False,
    "whole-start-up": True,
    "whole-leak": True,
    "whole-workers": True,
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("guest"), build("hungry.c")
    lines = [
        guest.limited(name, "128M", run_command(f"/run/{name}", [program, name.removeprefix("whole-")]), whole)
        for name, whole in CASES.items()
    ]
    printed = guest.run(folder, lines)
    assert all((folder / name).exists() for name in CASES), printed
    return {name: Report(folder / name) for name in CASES}


@pytest.mark.parametrize("name", ["start-up", "whole-start-up"])
def test_a_limit_too_low_to_start(reports, name):
    limit = reports[name].one("limit")
    assert (limit["reason"], limit["bytes"], limit["facts"]["limit_bytes"]) == ("start-up", 256 * MIB, 128 * MIB)
    assert functions(limit) == ["main", "take"]
    assert 256 * MIB < limit["facts"]["least_limit_bytes"] <= 384 * MIB
    assert ("recorder was killed too" in " ".join(limit["details"])) == CASES[name]


def test_the_limit_is_named_whatever_the_recorder_saw_last(reports, folders):
    """The real capture, with each journal that the recorder could have left."""
    whole = reports["whole-start-up"]
    entries = list(journal.read(whole.folder))
    samples = [at for at, entry in enumerate(entries) if entry["type"] == "sample"]
    readings = [at for at, entry in enumerate(entries) if entry["type"] in ("sample", "cgroup")]
    pid, first, last = whole.one("limit")["pid"], entries[samples[0]], entries[samples[-1]]
    late = whole.capture.manifest.started + round(whole.capture.end * 1e9) + 1000
    allocated = whole.capture.manifest.started + round(whole.capture.rows["born"].max() * 1e9) + 1000
    stamp = max(allocated, first["time"] + 1000)  # a block that is absent for seconds is taken to lie untouched
    read_early = first | {"time": stamp, "processes": [[pid, 100_000, 0, 0, 0, 0, 1, 3, 0, 0, 0]]}
    kill_counted = first | {"time": late, "cgroup": first["cgroup"] | {"oom_kills": 1}}
    death_seen = {"type": "ended", "time": max(late, last["time"]) + 1000, "pid": pid, "status": 9}
    still_dying = [first, kill_counted, kill_counted | {"time": late + 4_000_000_000}]
    cases = [entries[: at + 1] for at in readings] + [
        still_dying,
        [first, read_early],
        [first, kill_counted],
        [*entries, death_seen],
    ]
    for case in cases:
        shutil.copytree(whole.folder, folder := next(folders))
        (folder / journal.NAME).write_text("\n".join(map(json.dumps, case)))
        assert Report(folder).one("limit")["bytes"] == 256 * MIB


def test_a_kill_by_signal_is_not_blamed_on_an_untouched_block(reports):
    assert reports["reserved"].warns("did not finish") and reports["reserved"].capture.rows["size"].max() == 256 * MIB
    reports["reserved"].assert_none("limit")


@pytest.mark.parametrize("name", ["leak", "whole-leak"])
def test_a_leak_that_reached_the_limit(reports, name):
    assert reports[name].one("limit")["reason"] == "leak"
    assert reports[name].one("leak")["bytes_per_request"] == pytest.approx(MIB, rel=0.05)


def test_a_kill_by_a_leak_of_small_blocks_shows_no_block_from_start_up(reports):
    limit = reports["drip"].one("limit")
    assert (limit["reason"], limit["stack"]) == ("leak", []) and reports["leak"].one("limit")["stack"]


def test_no_walk_is_made_that_could_bring_it_near_the_limit(reports):
    report = reports["crowded"]
    report.assert_none("limit")
    assert report.one("leak")["held_by"]["reason"] == "near-limit" and not list(report.folder.rglob("*.look*"))


@pytest.mark.parametrize("most_snapshots", [None, 1])
def test_the_page_of_a_kill_marks_it_and_the_limit(reports, page, tmp_path, most_snapshots):
    """On a slow machine the recorder can afford only one snapshot."""
    shutil.copytree(reports["leak"].folder, folder := tmp_path / "capture")
    entries = list(journal.read(folder))
    measured = next(entry["time"] for entry in entries if entry["type"] == "residency")
    kept = [entry for entry in entries if entry["type"] == "snapshot" and entry["time"] >= measured][:most_snapshots]
    (folder / journal.NAME).write_text(
        "\n".join(json.dumps(entry) for entry in entries if entry["type"] != "snapshot" or entry in kept)
    )
    pages.assert_agrees_and_fits(page, folder, tmp_path / "page.html")
    marks = page.locator("#charts .mark-name").all_text_contents()
    assert "limit, 128 MiB" in marks and "OOM kill" in marks


@pytest.mark.needs("matplotlib", "pandas")
def test_a_plot_of_a_time_before_the_last_breakdown_has_no_later_totals(reports):
    before = reports["leak"].open().filter(end=reports["leak"].analysis.ledger.last.time - 0.001)
    assert "total" not in [line.get_label() for line in before.plot_ledger().lines]


def test_one_huge_request(reports):
    limit = reports["request"].one("limit")
    assert (limit["reason"], limit["requests"], limit["bytes"]) == ("request", ["req-100"], 200 * MIB)
    reports["request"].assert_none("leak")
    peak = reports["request"].json["peaks"][0]
    assert (peak["ran_out"], peak["bytes"], peak["requests"][0]["id"]) == (True, 128 * MIB, "req-100")


def test_a_request_in_each_of_several_workers(reports):
    limit = reports["whole-workers"].one("limit")
    assert limit["reason"] == "concurrency" and "Limit how many requests" in limit["advice"]
    assert len(limit["requests"]) >= 3 and all(id.startswith("worker-") for id in limit["requests"])
    reports["whole-workers"].assert_none("leak")


def test_a_server_that_fits_is_accounted_for_by_its_cgroup(reports):
    report = reports["modest"]
    report.assert_healthy()
    report.assert_explained()
    assert (report.json["accounting"]["source"], report.json["accounting"]["limit_bytes"]) == ("cgroup", 128 * MIB)
    mark = report.json["runs"][0]["high_water"]
    assert 73 * MIB < report.json["peaks"][0]["bytes"] <= mark["bytes"] <= mark["cgroup_bytes"] + MIB


@pytest.mark.parametrize(("taken", "gained", "unexplained"), [(32, 32, 0), (-32, -32, 0), (32, 0, 32), (0, 32, 0)])
def test_what_changed_before_the_cgroup_was_read_is_not_unexplained(reports, tmp_path, taken, gained, unexplained):
    """The real capture, as if the cgroup had been read a moment later. `gained` is the part that the processes took."""
    shutil.copytree(reports["modest"].folder, folder := tmp_path / "capture")
    entries = list(journal.read(folder))
    for entry in (entry for entry in entries if entry["type"] == "snapshot" and entry["cgroup"]):
        entry["cgroup"]["use"] = reports["modest"].analysis.ledger.last.charged + taken * MIB
        entry["gained"] = gained * MIB
    (folder / journal.NAME).write_text("\n".join(map(json.dumps, entries)))
    assert Report(folder).json["accounting"]["unexplained_bytes"] == pytest.approx(unexplained * MIB, abs=8 * MIB)


@pytest.mark.parametrize(("ended_before", "unexplained"), [(-1, 0), (1, 32)])
def test_a_heap_walks_copy_is_not_unexplained(reports, ended_before, unexplained):
    """The real capture, with 32 MiB more in the cgroup at the last snapshot, and a walk that ended around then."""
    capture, last = open_capture(reports["modest"].folder, None, WHOLE), reports["modest"].analysis.ledger.last
    (snapshot,) = [one for one in capture.watched.snapshots if one.time == last.time]
    snapshot.cgroup["use"] += 32 * MIB
    walk = HeapWalk(0, last.time - 0.01, 0, 0, [], np.zeros(0), seconds=0.01 - 0.005 * ended_before)
    ledger = Ledger(replace(capture, walks=[walk]), reports["modest"].analysis.serving)
    assert ledger.last.parts["unexplained"] == pytest.approx(unexplained * MIB, abs=8 * MIB)
