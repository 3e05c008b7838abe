"""Whatever happens to the capture, the server carries on, and lost data makes no false leak."""

import os
import shlex
import subprocess
import sys

import pytest
from leakblame.record import file_broker
from support import guest
from support.harness import MIB, Report, build, environment, line_of, python, run_command

MISSING = "could write no more"


def serve(folder, fault, *flags, program="faults.py"):
    """The capture's folder, and what was printed."""
    command = [*map(str, run_command(folder, python(program, fault, folder, *flags), "--exact"))]
    if fault == "read_only" and not os.geteuid():
        command = ["setpriv", "--bounding-set=-dac_override", *command]
    if fault == "disk_full":
        disk = folder.parent
        script = f"mount -t tmpfs -o size=30M none {disk} && {shlex.join(command)} && cp -r {folder} {disk}/../kept"
        command, folder = ["unshare", "--mount", "sh", "-c", script], disk.parent / "kept"
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == (-9 if fault == "recorder_killed" else 0), done.stderr
    assert all(line.startswith("leakblame: recording ") for line in done.stderr.splitlines()), done.stderr
    return folder, done


@pytest.mark.parametrize("leaks", [False, True])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        pytest.param("disk_full", MISSING, marks=pytest.mark.root),
        pytest.param("privileges_dropped", None, marks=pytest.mark.root),
        ("read_only", MISSING),
        ("descriptors_closed", None),
        ("descriptors_exhausted", MISSING),
        ("address_space", MISSING),
        ("file_size", MISSING),
        ("recorder_killed", "The recorder did not finish"),
        ("too_many_in_flight", "had no room for"),
    ],
)
def test_a_fault_half_way(tmp_path, fault, said, leaks):
    (tmp_path / "disk").mkdir()
    folder, done = serve(tmp_path / "disk/capture", fault, *["leak"] * leaks)
    report = Report(folder)
    assert done.stdout == "survived\n"
    # That fault itself takes 20 MB as recording stops, which is reported if the watcher's samples fall around it.
    blind = [spot for spot in report.blind_spots() if (fault, spot) != ("address_space", "unexplained")]
    assert ("has stopped" in done.stderr) == (blind == ["stopped"]) == (said == MISSING)
    assert report.warns(said) if said else not report.json["warnings"]
    assert [leak["site"]["line"] for leak in report.all("leak")] == [line_of("faults.py", "faults")] * leaks, repr(
        report
    )
    if leaks:
        assert report.one("leak")["bytes_per_request"] == pytest.approx(1040, rel=0.05)


@pytest.mark.parametrize("leaks", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param("disk_full", "the disk was full", marks=pytest.mark.root),
        pytest.param("recorder_paused", "the recorder did not answer", marks=pytest.mark.root),
        ("descriptors_exhausted", "no free descriptor"),
    ],
)
def test_recording_resumes_after_a_fault_and_the_gap_makes_no_false_leak(tmp_path, fault, cause, leaks):
    (tmp_path / "disk").mkdir()
    folder, done = serve(tmp_path / "disk/capture", fault, *["leak"] * leaks, program="passing_faults.py")
    report = Report(folder)
    assert report.warns(cause) and "gap" in report.blind_spots() and "stopped" not in report.blind_spots()
    found = [(leak["site"]["line"], leak["bytes_per_request"]) for leak in report.all("leak")]
    assert found == [(line_of("passing_faults.py", "passing"), pytest.approx(10_040, rel=0.05))] * leaks, repr(report)
    if fault == "recorder_paused":
        assert float(done.stdout) < 0.5, "a request waited for the recorder"
    else:
        assert cause in done.stderr and "has resumed" in done.stderr


def test_a_thread_that_waits_for_the_disk_holds_no_other_up(record):
    report = record(["timeout", "-s", "KILL", "60", build("slow_disk.c")], "--exact")
    assert report.done.stdout == "served while the other thread was held\n"
    assert report.one("leak")["bytes_per_request"] == pytest.approx(1000, rel=0.01) and not report.json["warnings"]


@pytest.mark.root
def test_a_worker_with_no_privileges_can_harm_neither_the_recorder_nor_another_process(record):
    report = record(python("hostile.py"), "--exact", "--max-size", "100M")
    assert (
        file_broker.MOST_FILES_A_PROCESS - 2
        <= int(report.done.stdout.removesuffix(" files\n"))
        <= file_broker.MOST_FILES_A_PROCESS
    )
    assert report.one("leak", label="root")["bytes_per_request"] == pytest.approx(3040, rel=0.02)
    assert (
        not report.warns("held up")
        and not report.warns("no more room")
        and report.json["accounting"]["age_seconds"] < 3
    )


@pytest.mark.root
def test_max_size_binds_a_worker_with_no_privileges(record):
    script = "import os; os.setuid(65534); kept = [bytes(999 + n % 2) for n in range(50000)]"
    report = record([sys.executable, "-c", script], "--exact", "--max-size", "4M")
    assert 2 * MIB < sum(path.stat().st_size for path in report.folder.glob("processes/*")) <= 3 * MIB + 100
    assert report.warns("--max-size was reached")


def test_a_deleted_capture_harms_nothing(tmp_path):
    folder, done = serve(tmp_path / "capture", "deleted")
    assert not folder.exists() and done.stdout == "survived\n" and "the capture was removed" in done.stderr


def test_a_clock_step_and_a_reused_pid(tmp_path):
    """In a guest, whose clock and PID counter may be set."""
    native = build("native.c")
    script = f"""(while busybox date -s @$((1000000000 + $(od -An -N2 -tu2 /dev/urandom)))
        do sleep 0.2; done) >/run/dates &
        stepper=$!; {native} malloc 20000 1000; kill $stepper; wait
        for size in 20 30; do echo 4999 >/proc/sys/kernel/ns_last_pid; {native} calloc 100 $size free; done"""
    printed = guest.run(
        tmp_path, [guest.limited("stepped", "max", run_command("/run/stepped", ["sh", "-c", script], "--exact"))]
    )
    assert printed.count("served") == 3, printed
    report = Report(tmp_path / "stepped")
    assert [one["command"][3] for one in report.json["processes"] if one["pid"] == 5000] == ["20", "30"]
    assert [(leak["label"], leak["bytes_per_request"]) for leak in report.all("leak")] == [("malloc", 1000)]
    assert 0 < report.json["runs"][0]["seconds"] < 200
