"""An all-clear says what it covers, and there is none beside a blind spot."""

import json
import subprocess
import sys

import pytest
from quick.verdicts.test_coverage import assert_all_clear, assert_cannot_tell
from support.harness import MIB, Report, attached, build, cli, line_of, python, run_command, started, wait_for


@pytest.mark.parametrize(
    "name",
    [
        "survives_then_leaks",
        "survives_then_leaks_until_stopped",
        "frees_its_leak_in_shutdown",
        "dumps_its_state_in_shutdown",
        "keeps_its_dump_in_shutdown",
    ],
)
def test_a_stop_signal_ends_serving_only_if_an_exit_follows(record, name):
    report = record(python("blind.py", name))
    leak = report.one("leak")
    assert leak["site"]["line"] == line_of("blind.py", "blind")
    assert leak["bytes"] == pytest.approx(300 * 200_000, rel=0.1)
    assert report.json["accounting"]["parts"]["heap"] > 40 * MIB
    assert cli("check", report.folder).returncode == 1


def test_a_server_that_crashed_at_start_up_gets_no_all_clear(record, page, tmp_path):
    crashed = record(python("blind.py", "crashes"), status=1)
    assert_cannot_tell(crashed, "crashed", "exited with status 1")
    cli("report", crashed.folder, "--html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.inner_text("#findings article").startswith("CANNOT TELL") and "No leak" not in page.inner_text("body")
    assert not page.errors
    assert_all_clear(record(python("blind.py", "ends")))


def test_a_crash_behind_a_shell_that_exits_0_is_a_crash_too(record):
    report = record(["sh", "-c", "sh -c 'sleep 3; exit 1' | cat"])
    assert_cannot_tell(report, "crashed", "exited with status 1")


def test_a_helper_that_fails_is_no_crash_of_the_server(record):
    assert record(python("blind.py", "has_a_helper_that_fails")).blind_spots() == []


def test_a_full_capture_is_announced_at_once_and_gets_no_all_clear(tmp_path):
    command = run_command(
        tmp_path, python("blind.py", "leaks_after_the_capture_is_full"), "--exact", "--max-size", "1M"
    )
    with started(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert "has stopped, as --max-size was reached" in run.stderr.readline()
        run.communicate("\n")
    report = Report(tmp_path)
    assert_cannot_tell(report, "stopped", "--max-size")
    parts = report.json["accounting"]["parts"]
    assert (
        parts["unrecorded_heap"] + report.json["accounting"]["unexplained_bytes"] > 50 * MIB > 10 * parts["allocator"]
    )
    report.assert_none("retention", "leak")


@pytest.mark.parametrize("name", ["maps_by_raw_calls", "fills_its_own_arena", "fills_one_large_block"])
def test_resident_memory_that_grew_with_nothing_to_explain_it(record, name):
    report = record(python("blind.py", name))
    assert_cannot_tell(report, "unexplained", "that nothing recorded explains")
    assert 25 * MIB < report.one("undecided", reason="unseen")["bytes"] < 65 * MIB


def test_an_arena_that_filled_early_is_no_blind_spot(record):
    assert record(python("blind.py", "has_filled_its_own_arena")).blind_spots() == []


def test_a_recorded_shell_is_no_cover_for_the_server_that_it_becomes(record):
    report = record(["sh", "-c", f"exec {build('idle.c', '-static')} 3"])
    assert_cannot_tell(report, "unrecorded", "the heap of idle")


def test_a_small_helper_that_is_not_recorded_is_named(record):
    report = record(["sh", "-c", f'{build("idle.c", "-static")} 4 & exec "$@"', "sh", *python("blind.py", "ends")])
    assert_all_clear(report)
    (helper,) = report.coverage["unrecorded_pids"]
    assert f"does not cover the heap of process {helper}" in cli("report", report.folder).stdout


def test_an_attach_that_left_the_workers_out(tmp_path):
    script = "import os, sys; os.fork() or print(flush=True); sys.stdin.read()"
    with started([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as master:
        master.stdout.readline()
        with attached(master.pid, tmp_path):
            wait_for(lambda: Report(tmp_path).capture.end > 3)
    assert_cannot_tell(Report(tmp_path), "unrecorded", "--tree")


def test_a_leak_beside_a_blind_spot_fails_and_says_that_it_is_incomplete(record):
    report = record(python("workloads.py", "small_objects", 20_000), "--sample", "1K", "--max-size", "2M")
    assert cli("report", report.folder).stdout.split("\n\n")[1].startswith("INCOMPLETE  recording of")
    assert cli("check", report.folder).returncode == 1


def test_a_fix_is_not_proved_by_a_run_with_a_blind_spot(record):
    before, after = record(python("blind.py", "survives_then_leaks")), record(python("blind.py", "crashes"), status=1)
    (change,) = json.loads(cli("diff", before.folder, after.folder, "--json").stdout)["changes"]
    assert change["change"] == "undecided" and "exited with status 1" in change["note"]


BROKEN = "from leakblame.analyze.stats import model; del model.read; from leakblame.cli.main import main; main()"


def test_a_crash_of_our_own_exits_2(leaky):
    done = subprocess.run([sys.executable, "-c", BROKEN, "check", leaky.folder], capture_output=True, text=True)
    (said,) = done.stderr.splitlines()
    assert done.returncode == 2 and "leakblame itself failed, with AttributeError" in said


def test_a_reader_that_goes_away_does_not_fail_the_gate(healthy):
    with started([sys.executable, "-m", "leakblame", "check", healthy.folder], stdout=subprocess.PIPE) as check:
        check.stdout.close()
        assert check.wait() == 0


@pytest.mark.parametrize("encoding", ["latin-1", "ascii"])
def test_a_terminal_that_lacks_some_characters(leaky, encoding):
    done = cli("report", leaky.folder, env={"PYTHONIOENCODING": encoding})
    assert done.returncode == 0 and "worst requests: req-" in done.stdout
