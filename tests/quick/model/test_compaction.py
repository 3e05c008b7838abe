"""Thinning rows, ticks, stacks and the journal, on arrays."""

import json

import numpy as np
import pytest
from leakblame.capture import watched
from leakblame.capture.compaction import journal_entries, logs, references, rows
from leakblame.capture.format import journal
from leakblame.capture.format.image import EVENT, NODE, ROW, TICK
from leakblame.capture.format.layout import Event

SECOND, DAY = 10**9, 86400 * 10**9


def weights(table):
    return table["size"] * table["scale"].astype(float)


def some_rows(random, count=20_000):
    table = np.zeros(count, ROW)
    table["stack"], table["size"] = np.minimum(random.geometric(0.5, count), 12), random.integers(16, 50_000, count)
    table["born"], table["scale"] = random.integers(1, 30 * DAY, count), 1 + random.random(count)
    life = (random.lognormal(2, 2, count) * SECOND).astype(np.uint64)
    table["died"] = np.where(random.random(count) < 0.7, table["born"] + life, 0)
    return table


def test_rows_that_are_thinned_again_and_again_keep_every_sum_on_average():
    ratios = []
    for seed in range(40):
        kept = whole = some_rows(np.random.default_rng(seed))
        for most in (8000, 3000, 1000):
            kept = rows.thin(kept, most, 31 * DAY)
        assert 990 <= len(kept) <= 1002
        cells = [
            (table["stack"] % 4 * 2 + (table["died"] > 0)) * 3 + table["born"] // (10 * DAY) for table in (kept, whole)
        ]
        sums = [
            np.bincount(cell.astype(int), weights(table), 24) for cell, table in zip(cells, (kept, whole), strict=True)
        ]
        ratios.append(sums[0] / sums[1])
    assert np.mean(ratios, 0) == pytest.approx(1, abs=0.06) and np.mean(ratios) == pytest.approx(1, abs=0.01)


def test_a_small_line_and_the_recent_past_keep_more_of_their_rows():
    whole = some_rows(np.random.default_rng(0))
    whole["died"] = 0
    kept = rows.thin(whole, 2000, 30 * DAY)

    def share(is_meant):
        return is_meant(kept).sum() / is_meant(whole).sum()

    assert share(lambda table: table["stack"] >= 9) > 4 * share(lambda table: table["stack"] == 1)
    assert share(lambda table: table["born"] > 29.9 * DAY) > 4 * share(lambda table: table["born"] < 10 * DAY)


def test_ticks_stay_exact_and_follow_a_burst():
    times = np.append(np.arange(1, 20_000) * 100 * SECOND, 10 * DAY + np.arange(1, 1000) * SECOND // 100)
    ticks = np.zeros(len(times), TICK)
    ticks["time"], ticks["label"] = np.sort(times), 1 + np.arange(len(times)) % 3
    ticks["ok"] = np.cumsum(np.where(np.diff(ticks["time"], prepend=0) < SECOND, 100, 1))
    kept = logs.thin_ticks(logs.thin_ticks(ticks))
    assert len(kept) < len(ticks) / 3
    for tick in kept[::50]:
        assert tick["ok"] == ticks["ok"][(ticks["label"] == tick["label"]) & (ticks["time"] <= tick["time"])][-1]
    assert ((kept["time"] > 10 * DAY) & (kept["time"] < 10 * DAY + 10 * SECOND)).sum() > 300


def test_a_segment_that_is_still_there_keeps_its_events():
    events = np.zeros(60_000, EVENT)
    events["time"], events["b"] = np.arange(len(events)), np.arange(len(events)) // 3
    events["type"] = np.tile([Event.SHM_OPENED, Event.SHM_SIZED, Event.SHM_UNLINKED], len(events) // 3)
    kept = logs.thin_events(events, logs.Wanted([7], []))
    assert 7 in kept["b"] and len(kept) < 5000 and set(np.bincount(kept["b"].astype(int))) == {0, 3}


def test_a_stack_that_was_logged_many_times_is_kept_once():
    nodes = np.array([(id, id - 1 if id % 10 != 1 else 0, (id - 1) % 10) for id in range(1, 1001)], NODE)
    kept = references.nodes_behind(np.arange(10, 1001, 10), nodes)
    by_id = {id: (parent, frame) for id, parent, frame in kept.tolist()}

    def path(id):
        return [*path(by_id[id][0]), by_id[id][1]] if id else []

    assert len(kept) == 9 + 100 and {tuple(path(id)) for id in range(10, 1001, 10)} == {tuple(range(10))}


def a_day(day):
    """A sample and a child every five minutes, and on day 3 an OOM kill."""
    for step in range(288):
        time = day * DAY + step * 300 * SECOND + 1
        cgroup = {"use": time, "oom_kills": int(time > 3.5 * DAY)}
        yield {"type": "sample", "time": time, "processes": [[1, *[0] * 11]], "cgroup": cgroup, "shm": None, "jvm": {}}
        yield {"type": "process", "time": time, "pid": 100 + step, "ppid": 1, "ticks": time, "name": "sh"}
        yield {"type": "ended", "time": time + SECOND, "pid": 100 + step, "status": 0}
        inode = day * 288 + step
        changed = [[1, inode, "name", 4096, 4096, True, [1], False]]
        gone = [[1, inode - 1]] if inode % 500 != 1 else []
        yield {
            "type": "segments",
            "time": time + SECOND,
            "changed": changed,
            "gone": gone,
            "final": False,
            "partial": False,
        }


def test_a_months_journal_stays_small_and_keeps_what_matters(tmp_path):
    path, kept, sizes = tmp_path / journal.NAME, [{"type": "launched", "time": 0, "pid": 1}], []
    for day in range(30):
        path.write_text("\n".join(map(json.dumps, [*kept, *a_day(day)])))
        kept = list(journal_entries.thinned(tmp_path, 0, (day + 1) * DAY, 1, [f"105-{1500 * SECOND}.lb"]))
        sizes.append(len(kept))
    seen = watched.parse(kept, 0)
    assert max(sizes) < 1.2 * sizes[10] and not seen.warnings and seen.command_pid == 1
    assert np.diff(seen.cgroup["time"]).max() < 86400 / 4 and seen.cgroup["time"][-1] > 30 * 86400 - 301
    (rise,) = np.flatnonzero(np.diff(seen.cgroup["oom_kills"]))
    assert np.diff(seen.cgroup["time"])[rise] == pytest.approx(300)
    assert [one.pid for one in seen.sightings] == [105]
    made, gone = set(seen.inodes()), {inode for scan in seen.scans for _, inode in scan.gone}
    assert made - gone == {*range(0, 30 * 288, 500), 30 * 288 - 1}
