"""--rolling: what is kept of a long run, within a fixed size."""

import itertools
import os
import shlex
import subprocess
from datetime import datetime, timedelta

import numpy as np
import pytest
from leakblame.capture.compaction import archive, folding
from leakblame.capture.format import chunks
from leakblame.capture.format.header import Header
from leakblame.capture.reading import reader
from leakblame.capture.scope import Scope
from support.harness import (
    KIB,
    MIB,
    Report,
    assert_measures,
    assert_refused,
    build,
    cli,
    kill_tree,
    line_of,
    python,
    run_command,
    started,
    wait_for,
)
from support.month import A_MEBIBYTE_AN_HOUR, pauses, simulate, size_of

LATE = 4000
SLOW_LINE, LATE_LINE = line_of("month.c", "slow"), line_of("month.c", "late")
DAYS = 8


def by_line(report):
    return {leak["site"]["line"]: leak for leak in report.all("leak")}


def test_a_slow_leak_and_one_of_ten_minutes_are_found_after_days(tmp_path):
    sizes = simulate(tmp_path, DAYS, A_MEBIBYTE_AN_HOUR, LATE, size=8 * MIB, compactions=8)
    assert max(sizes) < 8 * MIB and sizes[-1] < 1.25 * sizes[len(sizes) // 2]
    report = Report(tmp_path)
    # The size must last from one compaction to the next. After a gap, the late leak would rightly be in doubt.
    assert not report.capture.processes[0].gaps
    slow, late = by_line(report)[SLOW_LINE], by_line(report)[LATE_LINE]
    assert len(report.all("leak")) == 2 and not report.blind_spots()
    assert slow["label"] == late["label"] == "POST /embed"
    assert slow["bytes"] == pytest.approx(DAYS * 24 * MIB, rel=0.05) and "since" not in slow["facts"]
    assert_measures(slow, "bytes_per_request", A_MEBIBYTE_AN_HOUR, 0.05)
    assert_measures(late, "bytes_per_request", LATE, 0.1)
    assert late["facts"]["since"] == pytest.approx(DAYS * 86400 - 600, abs=90)
    assert all(int(id.removeprefix("req-")) % 4 for id in slow["requests"] + late["requests"])
    # 12,000 samples of the slow leak were made, and the size allows for 8,192 live rows.
    assert (report.capture.rows["died"] == np.inf).sum() <= 8192
    assert sum(report.json["runs"][0]["requests"].values()) == pytest.approx(DAYS * 86400, rel=1e-3)


def test_caches_that_turn_over_for_days_are_no_leak_in_the_whole_or_in_a_part(tmp_path):
    simulate(tmp_path, DAYS, size=8 * MIB)
    report = Report(tmp_path)
    report.assert_none("leak", "undecided")
    assert report.json["runs"][0]["thinned"] and report.json["runs"][0]["smallest_leak_bytes"] < 4 * MIB
    # In its last hour, all that went into the day's cache is still there.
    assert not Report(tmp_path, scope=Scope(since=timedelta(hours=1))).all("leak")


def contents(folder):
    """What a kill may not change."""
    capture = reader.read(folder, Scope(name_frames=False))
    assert not capture.warnings
    live = np.sort(capture.rows[capture.rows["died"] == np.inf], order="born")
    named = [capture.request_id(request) for request in live["request"].tolist() if request >= 0]
    stacks = [capture.stacks.path(stack) for stack in live["stack"][::50].tolist()]
    freed = capture.rows[capture.rows["died"] < np.inf]
    assert len(np.unique(capture.rows["born"])) == len(capture.rows)
    return (live["born"].tolist(), named, stacks), (freed["size"] * freed["scale"]).sum()


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("module", "step", "calls"), [(os, "replace", 0), (chunks, "mark_archived", 0), (chunks, "mark_archived", 9)]
)
def test_a_compaction_that_is_cut_short_loses_nothing_and_counts_nothing_twice(
    tmp_path, monkeypatch, module, step, calls
):
    real, left = getattr(module, step), iter(range(calls))

    def until_killed(*arguments):
        if next(left, None) is None:
            raise Killed
        real(*arguments)

    for number, compact in enumerate(pauses(tmp_path, 1, A_MEBIBYTE_AN_HOUR, size=16 * MIB)):
        if number != 1:
            compact()
            continue
        live, freed = contents(tmp_path)
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(module, step, until_killed)
            compact()
        assert contents(tmp_path) == (live, pytest.approx(freed, rel=0.02))
    assert_measures(by_line(Report(tmp_path))[SLOW_LINE], "bytes_per_request", A_MEBIBYTE_AN_HOUR, 0.1)


def test_recording_resumes_after_the_room_ran_out(tmp_path):
    for number, compact in enumerate(pauses(tmp_path, 3, A_MEBIBYTE_AN_HOUR, size=8 * MIB)):
        assert size_of(tmp_path) < 8 * MIB
        if not 1 <= number <= 3:
            compact()
    report = Report(tmp_path)
    assert report.warns("--rolling had no room left") and report.capture.processes[0].complete_until == np.inf
    report.assert_none("leak")  # with no watcher, nothing shows that the growth after the gap replaced nothing
    slow = report.one("undecided", reason="maybe-replacing")
    assert slow["site"]["line"] == SLOW_LINE and 48 * MIB < slow["bytes"] < 70 * MIB


def test_a_damaged_archive_is_a_blind_spot(tmp_path):
    simulate(tmp_path, 0.5)
    (path,) = tmp_path.glob("processes/*.old")
    path.write_bytes(path.read_bytes()[:-100])
    assert archive.load(path.with_suffix("")).is_damaged and "damaged" in Report(tmp_path).blind_spots()


def test_a_real_run_stays_within_its_size_and_opens_after_a_kill(tmp_path):
    command = run_command(tmp_path / "capture", python("churning.py", 3000), "--rolling", "4M", "--sample", "2K")
    folder, sizes = tmp_path / "capture", []

    def has_rolled():
        sizes.append(size_of(folder))
        serials = [archive.load(path.with_suffix("")).serials for path in folder.glob("processes/*.old")]
        is_folded = (folded := folding.load(folder)) and sum(one.processes for one in folded.programs) > 20
        return is_folded and sum(sum(one.values()) for one in serials) * 32 * KIB > 4 * MIB

    with started(command, stderr=subprocess.DEVNULL) as recorder:
        wait_for(has_rolled, 200)
        assert Report(folder).all("leak")
        kill_tree(recorder.pid)
    report = Report(folder)
    leak = report.one("leak")
    assert max(sizes) <= 4 * MIB
    assert (leak["label"], leak["site"]["line"]) == ("POST /embed", line_of("churning.py", "churning"))
    assert_measures(leak, "bytes_per_request", 3000, 0.1)
    report.assert_none("worker-died")


def test_children_and_recycled_workers_are_folded_without_rolling_too(record):
    report = record([build("recycler.c"), 600, 20], "--sample", "1K")
    (folded,) = report.json["runs"][0]["folded"]
    assert len(list(report.folder.glob("processes/*.lb"))) == 601 - folded["processes"] < 300
    assert report.json["runs"][0]["requests"] == {"work": 600 * 20}
    assert len(report.json["processes"]) + folded["processes"] == 601
    assert_measures(report.one("leak"), "bytes_per_request", 5000, 0.1)
    report.assert_none("worker-died")
    assert not report.blind_spots() and "Only counts are kept of" in cli("report", report.folder).stdout


def test_a_part_whose_workers_were_all_folded_gets_no_all_clear(tmp_path):
    """The size has room for them all, as they come faster than they are folded."""
    script = ["sh", "-c", f"{build('recycler.c')} 200 20; cat"]
    with started(run_command(tmp_path, script, "--sample", "1K", "--rolling", "128M"), stdin=-1) as recorder:
        wait_for(lambda: (found := folding.load(tmp_path)) and sum(one.processes for one in found.programs) >= 175)
        recorder.communicate()
    report = Report(tmp_path)
    kept = sorted(one.started for one in report.capture.processes if one.requests)
    assert len(kept) <= 25 and kept[0] < 0.2 * kept[-1] and any(0.3 < one / kept[-1] < 0.7 for one in kept)
    before, after = max(itertools.pairwise(kept), key=lambda pair: pair[1] - pair[0])
    started_at = datetime.fromtimestamp(report.capture.manifest.started_at).astimezone()
    since, until = (started_at + timedelta(seconds=before + (after - before) * share) for share in (0.3, 0.9))
    done = cli("check", report.folder, "--since", since.isoformat(), "--until", until.isoformat())
    assert done.returncode == 3 and "only counts are kept of the workers" in done.stdout


def test_workers_stay_spread_over_a_month_of_folding():
    kept, blank = [], Header(*[0] * len(Header._fields))
    for hour in range(1000, 1720):
        kept.append(folding.Ended([(None, blank._replace(ended=hour * 3600 * 10**9, requests=1))]))
        going = folding.to_fold(kept, 16, np.inf, set())
        kept = [one for one in kept if one not in going]
    hours = [one.time // (3600 * 10**9) - 1000 for one in kept]
    assert len(hours) <= 16 and hours[0] == 0 and hours[-8:] == list(range(712, 720)) and max(np.diff(hours)) < 200


@pytest.mark.needs("pgrep")
def test_a_burst_leaves_room_for_a_later_process(record):
    burst = shlex.join(map(str, python("burst.py")))
    # The recorder is stopped meanwhile, or on a busy machine its compaction could keep up with the burst.
    later = f"{build('recycler.c')} 1 200; kill -CONT $PPID"
    script = f"kill -STOP $PPID; {burst} | (read; {later}; kill $(pgrep -P $$ -o))"
    report = record(["bash", "-c", script], "--sample", "1K", "--rolling", "4M")
    assert any(one.gaps or one.complete_until < np.inf for one in report.capture.processes)
    assert_measures(report.one("leak", label="work"), "bytes_per_request", 5000, 0.1)


def test_a_process_that_reloads_itself_does_not_fill_the_capture(record, tmp_path):
    script = tmp_path / "reload.sh"
    script.write_text("[ $1 = 0 ] && exit; read -t 0.05 <> <(:); exec bash $0 $(($1 - 1))")
    report = record(["bash", script, 60], "--rolling", "16M")
    pid = report.capture.watched.command_pid
    assert len(list(report.folder.glob(f"processes/{pid}-*.lb"))) < 40
    assert not any(program.failed for program in report.capture.folded)


@pytest.mark.parametrize("has_empty_manifest", [False, True])
def test_a_half_made_capture_does_not_keep_the_server_from_starting(tmp_path, has_empty_manifest):
    (tmp_path / "processes").mkdir()
    if has_empty_manifest:
        (tmp_path / "manifest.json").touch()
    assert cli("run", "--no-report", "--rolling", "4M", "-o", tmp_path, "--", "echo", "up").stdout == "up\n"
    assert len(list(tmp_path.glob("earlier/2*/processes"))) == 1


def test_an_earlier_capture_with_a_users_file_is_never_removed(tmp_path):
    for name in ("processes.txt", "processes/a", "processes/a", "processes/a", "processes/a"):
        fill = f"head -c 5M /dev/zero > {tmp_path}/{name}"
        assert cli("run", "--no-report", "--rolling", "4M", "-o", tmp_path, "--", "sh", "-c", fill).returncode == 0
    assert len(list(tmp_path.glob("earlier/*"))) == 2 and list(tmp_path.glob("earlier/*/processes.txt"))


def test_a_restart_into_the_same_folder_keeps_the_earlier_captures(tmp_path):
    for script in (python("service.py", 2000), ["true"], ["true"]):
        done = cli("run", "--no-report", "--sample", "4K", "--rolling", "16M", "-o", tmp_path, "--", *script)
        assert done.returncode == 0
    first, second = sorted((tmp_path / "earlier").iterdir())
    assert str(second) in done.stderr and Report(first).all("leak") and not Report(tmp_path).all("leak")
    assert_refused(cli("run", "-o", tmp_path, "--", "true"), "nothing is overwritten")


@pytest.mark.parametrize(
    ("words", "phrase"), [("--rolling 1M", "from 4M"), ("--rolling 8M --max-size 8M", "Give one of them")]
)
def test_wrong_sizes(tmp_path, words, phrase):
    assert_refused(cli("run", *words.split(), "--", "true", cwd=tmp_path), phrase)
