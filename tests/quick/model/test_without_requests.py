"""Programs that mark no requests, as arrays: a JVM's heap, and a script that loads and unloads a model."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format.layout import Kind
from leakblame.capture.model import ROW, Process
from leakblame.capture.stacks import Frame
from leakblame.capture.watched import JVM, Watched
from leakblame.sizes import MIB
from support import simulator
from support.targets.generator import Server


def script(seconds):
    """A capture of one process that allocates nothing."""
    nothing = simulator.capture_of(Server(np.ones(1), np.zeros(1, int), np.zeros(1, bool), [], None, 0))
    process = Process(1, 0, 0, ["script"], "script", 0.0, recorded=True, ended=seconds, exit_code=0, stopping=seconds)
    return replace(
        nothing, processes=[process], requests=nothing.requests[:0], watched=Watched(finished=seconds), end=seconds
    )


@pytest.mark.parametrize(("is_live", "verdict"), [(True, "leak"), (False, "bounded")])
def test_an_old_generation_that_is_first_collected_late(is_live, verdict):
    capture, heap = script(100.0), np.zeros(100, JVM)
    heap["time"], heap["pid"] = np.arange(100), 1
    heap["old_collections"] = np.maximum(heap["time"] - 92, 0)
    heap["old"] = np.where(is_live | (heap["time"] <= 92), heap["time"], 10) * MIB / 2
    heap["used"] = heap["committed"] = heap["old"]
    capture.watched.jvm = heap
    assert [one.verdict for one in Analysis(capture).findings if one.kind == "jvm"] == [verdict]


@pytest.mark.parametrize("start_up", [0.2, 1.0, 2.0])
@pytest.mark.parametrize("idle", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("is_kept", [True, False])
def test_reloads_between_a_slow_start_and_an_idle_end(start_up, idle, is_kept):
    loads = start_up + 0.6 * np.arange(8)
    capture, rows = script(loads[-1] + 0.6 + idle), np.zeros((2, 8), ROW)
    rows["born"], rows["died"], rows["scale"], rows["kind"], rows["request"] = loads, loads + 0.3, 1, Kind.HEAP, -1
    for line, size in enumerate([90 * MIB, 16 * MIB]):
        rows["size"][line] = size
        rows["stack"][line] = capture.stacks.child(0, Frame("cycle", "script.py", line + 1, "python"))
    if is_kept:
        rows["died"][1] = inf
    findings = Analysis(replace(capture, rows=rows.ravel())).findings
    growing = [(one.verdict, one.site.line) for one in findings if one.verdict != "bounded"]
    assert growing == [("leak", 2)] * is_kept
