"""Captures that were cut off or damaged."""

import random
import shutil
import subprocess
import sys
import time

import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format.layout import FORMAT
from leakblame.capture.reading import reader
from leakblame.capture.scope import Scope
from quick.capture.test_damage import SAMPLES
from support.harness import build, environment, shim_alone, target


@pytest.fixture
def sample(tmp_path):
    shutil.unpack_archive(SAMPLES / f"format-{FORMAT}.tar.xz", tmp_path / "sample")
    return tmp_path / "sample"


def test_sigkill_at_200_seeded_moments(folders):
    """The shim alone is started, so that the moments fall in its own start-up and work."""
    program, chance, leaks = build("native.c"), random.Random(1), 0
    for trial in range(200):
        env = shim_alone(folder := next(folders), 1)
        healthy = ["free"] * (trial % 2)
        with subprocess.Popen([program, "realloc", "100000000", "1000", *healthy], env=environment(env)) as process:
            time.sleep(chance.random() ** 2 / 50)
            process.kill()
        found = [
            one for one in Analysis(reader.read(folder, Scope(name_frames=False))).findings if one.verdict == "leak"
        ]
        assert [leak.rate.per_request.value for leak in found] in ([], [pytest.approx(1000, rel=0.1)] * (not healthy))
        leaks += len(found)
        shutil.rmtree(folder)
    assert leaks > 20


def fuzz(capture, count):
    """The numbers of reports and of refusals."""
    command = [sys.executable, target("fuzz_reader.py"), capture, "0", str(count)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[done.stderr.rfind("seed ") :]
    return map(int, done.stdout.split())


def test_fuzzed_files_give_a_report_or_a_clear_error(sample):
    reports, refusals = fuzz(sample, 300)
    assert reports > 150 and refusals > 0


def test_fuzzed_peaks_give_a_report(record):
    recorded = record([build("hungry.c"), "request"], "--no-holders")
    assert recorded.json["peaks"][0]["cause"] == "request"
    assert next(fuzz(recorded.folder, 40)) > 20
