"""Whatever happens to the capture, the server carries on, and lost data makes no false leak."""

import os
import shlex
import subprocess

import guest
import pytest
from harness import Report, build, environment, line_of, python, run_command

MISSING = "could write no more"


def serve(folder, fault, *flags):
    command = [*map(str, run_command(folder, python("faults.py", fault, folder, *flags), "--exact"))]
    if fault == "read_only" and not os.geteuid():
        command = ["setpriv", "--bounding-set=-dac_override", *command]
    if fault == "disk_full":
        disk = folder.parent
        script = f"mount -t tmpfs -o size=30M none {disk} && {shlex.join(command)} && cp -r {folder} {disk}/../kept"
        command, folder = ["unshare", "--mount", "sh", "-c", script], disk.parent / "kept"
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert (done.stdout, done.stderr, done.returncode) == ("survived\n", "", -9 if fault == "recorder_killed" else 0)
    return folder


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
    report = Report(serve(tmp_path / "disk/capture", fault, *["leak"] * leaks))
    assert report.warns(said) if said else not report.json["warnings"]
    assert [leak["site"]["line"] for leak in report.all("leak")] == [line_of("faults.py", "faults")] * leaks, repr(
        report
    )
    if leaks:
        assert report.one("leak")["bytes_per_request"] == pytest.approx(1040, rel=0.05)


def test_a_deleted_capture_harms_nothing(tmp_path):
    assert not serve(tmp_path / "capture", "deleted").exists()


def test_a_clock_step_and_a_reused_pid(tmp_path):
    """In a guest, whose clock and PID counter may be set."""
    native = build("native.c")
    script = f"""(while busybox date -s @$((1000000000 + $(od -An -N2 -tu2 /dev/urandom)))
        do sleep 0.2; done) >/run/dates &
        stepper=$!; {native} malloc 20000 1000; kill $stepper; wait
        for size in 2000 3000; do echo 4999 >/proc/sys/kernel/ns_last_pid; {native} calloc 100 $size free; done"""
    printed = guest.run(
        tmp_path, [guest.limited("stepped", "max", run_command("/run/stepped", ["sh", "-c", script], "--exact"))]
    )
    assert printed.count("served") == 3, printed
    report = Report(tmp_path / "stepped")
    assert [one["command"][3] for one in report.json["processes"] if one["pid"] == 5000] == ["2000", "3000"]
    assert [(leak["label"], leak["bytes_per_request"]) for leak in report.all("leak")] == [("malloc", 1000)]
    assert 0 < report.json["runs"][0]["seconds"] < 200
