"""A heap walk at the exit, against what an earlier one saw. The capture and its last walk are real. The earlier walk is
a stand-in, made from the first few blocks of that one."""

from dataclasses import replace

import numpy as np
import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format.layout import Link, Shape, WalkFlag
from leakblame.capture.heap_walks import Hop
from leakblame.report import document
from support.harness import Report, python, record

pytestmark = pytest.mark.xdist_group("late walks")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    command = python("free_list.py", "dropped", 1500)
    return record(tmp_path_factory.mktemp("late") / "capture", command, "--exact").folder


def hop(parent, link, shape, name="", type="", items=-1, scope=""):
    return Hop(parent, link, shape, name, type, scope, "", items, -1)


def leaks(folder, late, early, incomplete=None):
    """The last walk finds the line's blocks under the root `late`. `early` says how the earlier one found each.
    `incomplete` is the walk that did not finish, "early" or "last"."""
    capture = Report(folder).capture
    (last,) = [walk for walk in capture.walks if walk.flags & WalkFlag.AT_THE_END]
    is_dead = np.array([last.hops[last.lineage(at)[0]].shape == Shape.FREE_LIST for at in last.held["hop"].tolist()])
    born = (last.held["key"].astype(np.int64) - capture.manifest.started) / 1e9
    found = np.sort(last.held[is_dead & (born > capture.processes[0].first_request + 0.1)], order="key")
    hops = [
        last.hops[0],
        *(hop(0, Link.INDIRECT, late), hop(1, Link.INDIRECT, Shape.BLOCK)),
        *(hop(0, Link.INDIRECT, Shape.UNNAMED), hop(3, Link.UNNAMED, Shape.BLOCK)),
        hop(0, Link.INDIRECT, Shape.MODULE, scope="app"),
        *(hop(5, Link.ATTRIBUTE, Shape.CONTAINER, "KEPT", "list", 32), hop(6, Link.ITEM, Shape.BLOCK)),
    ]
    ends = {"alike": 2, "stale": 4, "held": 7, "still held": 7}
    found["hop"], first = ends["alike"], found[: len(early)].copy()
    first["hop"] = [ends[how] for how in early]
    stays = np.flatnonzero(np.isin(early, ["stale", "still held"]))
    found["hop"][stays] = first["hop"][stays]
    flags = {
        one: WalkFlag.COMPLETE * (one != incomplete) | last.flags & ~WalkFlag.COMPLETE for one in ("early", "last")
    }
    capture.walks[:] = [
        replace(last, time=last.time / 2, flags=flags["early"] & ~WalkFlag.AT_THE_END, hops=hops, held=first),
        replace(last, flags=flags["last"], hops=hops, held=found),
    ]
    findings = document.build([Analysis(capture)])["findings"]
    return [one["held_by"]["path"] or one["held_by"]["status"] for one in findings if one["verdict"] == "leak"]


@pytest.mark.parametrize("early", [["held"], ["held", "held"], ["held", "alike"]], ids=str)
def test_a_few_borrowed_tuples_do_not_make_a_free_list_a_leak(folder, early):
    assert leaks(folder, Shape.FREE_LIST, early) == []


@pytest.mark.parametrize("early", [["stale"], ["stale", "alike"], ["still held"], ["still held"] * 5], ids=str)
def test_a_stale_pointer_to_an_early_block_does_not_hide_that_the_rest_are_lost(folder, early):
    assert leaks(folder, Shape.LOST, early) == ["lost"]


def test_the_one_block_that_an_incomplete_walk_reached_does_not_hide_that_the_rest_are_lost(folder):
    assert leaks(folder, Shape.LOST, ["alike"] * 20 + ["held"], incomplete="early") == ["lost"]


def test_a_holder_is_still_named_if_the_last_walk_reached_only_its_first_items(folder):
    assert leaks(folder, Shape.LOST, ["still held"] * 5, incomplete="last") == ["app.KEPT[…]"]


@pytest.mark.parametrize(("late", "count"), [(Shape.FREE_LIST, 8), (Shape.LOST, 8), (Shape.LOST, 2)], ids=str)
def test_a_holder_that_shutdown_let_go_of_is_still_named(folder, late, count):
    assert leaks(folder, late, ["held"] * count) == ["app.KEPT[…]"]
