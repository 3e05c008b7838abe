"""An all-clear says what it covers, and there is none beside a blind spot."""

import pytest
from support.harness import cli, python


def assert_cannot_tell(report, reason, phrase):
    """The JSON, the headline and `check` agree, and it is said first."""
    assert report.blind_spots()[:1] == [reason], report.coverage
    text = report.coverage["blind_spots"][0]["text"]
    shown, checked = cli("report", report.folder).stdout, cli("check", report.folder)
    assert (
        phrase in text and shown.split("\n\n")[1].splitlines()[0] == f"CANNOT TELL  {text}" and "No leak" not in shown
    )
    assert (checked.returncode, checked.stdout.splitlines()[0]) == (3, f"CANNOT TELL: {text}.")


def assert_all_clear(report):
    assert report.blind_spots() == [], report.coverage
    assert "No leak was found" in cli("report", report.folder).stdout, repr(report)
    assert cli("check", report.folder).returncode == 0


def test_an_all_clear_names_its_processes_its_time_and_its_kinds(healthy):
    assert_all_clear(healthy)
    (process,), coverage = healthy.capture.processes, healthy.coverage
    assert (coverage["pids"], coverage["kinds"]) == ([process.pid], ["heap", "python", "mmap", "shm"])
    assert (coverage["start"], coverage["end"]) == pytest.approx((process.first_request, process.stopping), abs=0.001)
    for command in ("report", "check"):
        assert (
            "the heap, Python objects, mappings and shared memory in 1 process, from"
            in cli(command, healthy.folder).stdout
        )


def test_a_worker_that_could_never_make_its_file(record):
    report = record(python("blind.py", "forks_a_worker_with_no_descriptors"))
    assert_cannot_tell(report, "unrecorded", "the heap of python")
    assert report.coverage["unrecorded_pids"] == [report.capture.processes[-1].pid]
    assert "could not make its file" in report.done.stderr
