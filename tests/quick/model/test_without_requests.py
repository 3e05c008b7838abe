"""Programs that mark no requests, as arrays: a JVM's heap, and a script that loads and unloads a model."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format.layout import Kind
from leakblame.capture.model import ROW, Process
from leakblame.capture.stacks import Frame
from leakblame.capture.watched import JVM, SAMPLE, Watched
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


def test_garbage_in_the_last_floor_is_not_counted_as_leaked():
    capture, heap = script(100.0), np.zeros(100, JVM)
    heap["time"], heap["pid"], heap["old_collections"] = np.arange(100), 1, np.arange(100) // 5
    heap["old"] = heap["used"] = heap["committed"] = (heap["time"] + 30 * (heap["time"] > 85)) * MIB
    capture.watched.jvm = heap
    (leak,) = [one for one in Analysis(capture).findings if one.kind == "jvm"]
    assert (leak.verdict, leak.rate.per_second) == ("leak", pytest.approx(MIB, rel=0.05))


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


@pytest.mark.parametrize("is_kept", [True, False])
def test_reloads_whose_temporary_copies_differ(is_kept):
    for seed in range(30):
        chance = np.random.default_rng(seed)
        loads = 0.2 + np.cumsum(chance.uniform(0.5, 0.7, 8))
        capture, rows = script(loads[-1] + 2.5), np.zeros((3, 8), ROW)
        rows["scale"], rows["kind"], rows["request"] = 1, Kind.HEAP, -1
        rows["size"] = np.array([np.full(8, 48), np.full(8, 16), chance.choice([70, 85], 8)]) * MIB
        rows["born"] = loads + np.array([[0], [0.12], [0]])
        rows["died"] = loads + np.array([[0.35], [inf if is_kept else 0.35], [0.1]])
        for line in range(3):
            rows["stack"][line] = capture.stacks.child(0, Frame("cycle", "script.py", line + 1, "python"))
        findings = Analysis(replace(capture, rows=rows.ravel())).findings
        assert [(one.verdict, one.site.line) for one in findings if one.verdict != "bounded"] == [("leak", 2)] * is_kept


def worker(seconds, births, cpu_seconds, chance):
    """A script that keeps 20 KB at each of `births`. Its user and system time are each rounded down to a tick."""
    capture, rows, times = script(seconds), np.zeros(len(births), ROW), np.arange(0.01, seconds, 0.1)
    rows["born"], rows["died"], rows["size"], rows["scale"], rows["request"] = births, inf, 20_000, 1, -1
    rows["kind"], rows["stack"] = Kind.HEAP, capture.stacks.child(0, Frame("job", "script.py", 1, "python"))
    samples = capture.watched.samples = np.zeros(len(times), SAMPLE)
    samples["time"], samples["pid"] = times, 1
    samples["cpu"] = 2 * np.floor(50 * cpu_seconds(times) + chance.random())
    return replace(capture, rows=rows)


def with_turnover(capture, until):
    """Blocks of another line come and go until then, which shows that the script is at work."""
    rows = np.repeat(capture.rows[:1], 500)
    rows["born"] = np.linspace(0.01, until - 0.05, len(rows))
    rows["died"], rows["stack"] = rows["born"] + 0.05, capture.stacks.child(0, Frame("job", "script.py", 2, "python"))
    return replace(capture, rows=np.concatenate([capture.rows, rows]))


def of_the_kept_line(capture):
    return [(one.verdict, one.reason) for one in Analysis(capture).findings if one.site and one.site.line == 1]


@pytest.mark.parametrize("while_filling", [0.012, 0.02, 1.0])
def test_a_cache_that_filled_before_lighter_work_and_an_idle_end_is_bounded(while_filling):
    def cpu_seconds(times):
        return np.interp(times, [0, 2.5, 5], np.cumsum([0, 2.5 * while_filling, 0.01]))

    for seed in range(8):
        capture = worker(7.0, np.linspace(0.01, 2.5, 600), cpu_seconds, np.random.default_rng(seed))
        assert of_the_kept_line(with_turnover(capture, 5)) == [("bounded", "filled")], seed


def test_the_rounding_of_a_little_cpu_time_does_not_hide_a_leak():
    for seed in range(60):
        chance = np.random.default_rng(seed)
        times = np.linspace(0.5, 7, 1200)
        births = times[chance.random(len(times)) < np.where(np.arange(len(times)) // 200 % 2, 0.8, 0.2)]
        used = chance.uniform(0.02, 0.2)
        capture = worker(7.0, births, lambda times, used=used: used * times / 7, chance)
        assert of_the_kept_line(capture) == [("leak", "steady")], seed


def stalled(length, before_the_end, catches_up, chance):
    """A steady script of 3 s that loses its core for a moment."""
    births, resumed = np.sort(chance.uniform(0, 3, 2000)), 3 - before_the_end
    is_late = (births > resumed - length) & (births < resumed)
    births = np.where(is_late, resumed, births) if catches_up else births[~is_late]
    return worker(3.01, births, lambda times: 0.03 * times, chance)


@pytest.mark.parametrize("catches_up", [True, False])
@pytest.mark.parametrize("length", [0.1, 0.15, 0.25])
def test_a_stall_just_before_the_end_does_not_hide_a_leak(length, catches_up):
    for before_the_end in (0.03, 0.05, 0.07, 0.1, 0.2):
        capture = stalled(length, before_the_end, catches_up, np.random.default_rng(0))
        assert of_the_kept_line(capture) == [("leak", "steady")], before_the_end


def test_a_slow_moment_at_the_end_does_not_hide_a_leak():
    births = np.concatenate([np.linspace(0, 2.75, 1800), np.linspace(2.83, 3, 45)])
    capture = worker(3.01, births, lambda times: 0.03 * times, np.random.default_rng(0))
    assert of_the_kept_line(capture) == [("leak", "steady")]


def test_blocks_in_flight_at_the_end_do_not_make_a_cache_that_just_filled_a_leak():
    capture = stalled(0.25, 0, False, np.random.default_rng(0))
    passing = np.repeat(capture.rows[:1], 3000)
    passing["born"] = np.linspace(0.01, 3, len(passing))
    passing["died"] = np.where(passing["born"] < 2.97, passing["born"] + 0.04, inf)
    (found,) = of_the_kept_line(replace(capture, rows=np.concatenate([capture.rows, passing])))
    assert found[0] == "undecided"
