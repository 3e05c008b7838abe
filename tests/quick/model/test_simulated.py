"""Whole analyses of simulated captures."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.analyze.compare import diff, replicas
from leakblame.analyze.tables.blame import Blame
from leakblame.capture.stacks import Frame, Stacks
from leakblame.report import document
from leakblame.report.fields import fields
from leakblame.sizes import format_size
from support import simulator, structured
from support.targets import generator
from support.targets.generator import NEVER, Blocks, Leak, Server

COUNT = 8000
EVERY = np.arange(COUNT)


def kept(born, size):
    return Blocks(born, np.full(len(born), NEVER), np.broadcast_to(size, len(born)))


def analysis_of(*uses, labels=0 * EVERY, failed=EVERY % 10 == 3, interval=32 << 10, seed=0):
    """All of the uses are on one line."""
    server = Server((EVERY + 1) / COUNT, labels, failed, [(0, "", blocks) for blocks in uses], None, interval)
    return Analysis(simulator.capture_of(server, seed))


def leaks_of(*uses, **options):
    return [fields(one) for one in analysis_of(*uses, **options).findings if one.verdict == "leak"]


def test_drawn_servers_meet_the_targets():
    """A sample of what `tests/benchmark model` judges, with room for its smaller size."""
    counts = sum(map(simulator.score, range(200_000, 200_300)), Counter())
    assert counts["false leak"] <= 1 and counts["false all-clear"] <= 3
    assert counts["healthy undecided"] <= 0.1 * counts["healthy"]
    assert counts["plain leak found"] >= 0.95 * counts["plain leak"] > 50
    assert 0.89 < counts["covered"] / counts["measured"] < 0.99


@pytest.mark.parametrize("kind", generator.HEALTHY)
def test_healthy_memory_on_its_line_hides_no_leak(kind):
    for seed in range(6):
        chance = np.random.default_rng(seed)
        times, labels, failed = generator.traffic(chance, COUNT)
        born = np.flatnonzero(labels == 0)
        leak = Leak(0, [0], False, 0, 0, kept(born, (8 << 20) // len(born)), 0)
        healthy = [(0, kind, generator.healthy_blocks(chance, kind, times, labels))]
        analysis = Analysis(simulator.capture_of(Server(times, labels, failed, healthy, leak, 32 << 10), seed))
        (found,) = [one for one in analysis.findings if one.verdict == "leak"]
        assert found.label == "POST /0"
        assert found.rate.per_request.value == pytest.approx(leak.blocks.size[0], rel=0.5)


def test_unmarked_blocks_that_turn_over_are_no_leak_of_the_label_that_came_last():
    def blamed(blocks, seed):
        server = Server((EVERY + 1) / COUNT, (EVERY >= 5600) * 1, EVERY < 0, [(0, "", blocks)], None, 16 << 10)
        capture = simulator.capture_of(server, seed)
        capture.rows["request"] = -1
        return [one.label for one in Analysis(capture).findings if one.verdict == "leak"]

    early = EVERY[:3000]  # few samples may show no death that falls within the later label's traffic
    born = np.concatenate([early, EVERY[5600:]])
    evicted = Blocks(born, born + 2600, np.full(len(born), 100))
    assert not any(blamed(evicted, seed) for seed in range(10))
    assert blamed(kept(EVERY[5600:], 2000), 0) == ["POST /1"]


def test_one_block_in_fifty_that_is_never_evicted():
    died = np.where(EVERY % 50, np.where(EVERY + 800 < COUNT, EVERY + 800, NEVER), NEVER)
    (leak,) = leaks_of(Blocks(EVERY, died, np.full(COUNT, 50_000)))
    assert leak["bytes_per_request"] == pytest.approx(1000, rel=0.15)


@pytest.mark.parametrize("onset", [0.1, 0.47, 0.7, 0.9])
def test_a_late_leak_has_its_current_rate_and_its_time_of_day(onset):
    (leak,) = leaks_of(kept(EVERY[int(onset * COUNT) :], 20_000))
    assert leak["bytes_per_request"] == pytest.approx(20_000, rel=0.1)
    began = simulator.STARTED_AT + simulator.START + onset * simulator.SECONDS
    assert leak["facts"]["since_at"] == pytest.approx(began, abs=0.01 * simulator.SECONDS)
    assert leak["bytes_per_second"] == pytest.approx(20_000 * COUNT / simulator.SECONDS, rel=0.1)


def test_two_bursts_are_undecided_and_five_are_a_leak_each_with_their_times():
    two = analysis_of(kept(EVERY[(EVERY // 800 == 1) | (EVERY // 800 == 5)], 20_000)).findings[0]
    assert two.verdict == "undecided"
    assert np.allclose(fields(two)["facts"]["bursts"], [[61, 121], [301, 361]], atol=6)
    (five,) = leaks_of(kept(EVERY[EVERY % 1600 < 400], 20_000))
    assert (five["reason"], len(five["facts"]["bursts"])) == ("bursts", 5)


def test_labels_on_one_line_are_two_findings_only_if_their_rates_differ():
    differing = leaks_of(kept(EVERY, np.where(EVERY % 2, 40_000, 2000)), labels=EVERY % 2)
    assert [one["label"] for one in differing] == ["POST /1", "POST /0"]
    assert [one["bytes_per_request"] for one in differing] == pytest.approx([40_000, 2000], rel=0.15)
    (alike,) = leaks_of(kept(EVERY, 10_000), labels=EVERY % 2)
    rates = [one["bytes_per_request"] for one in alike["facts"]["rates"].values()]
    assert rates == pytest.approx([10_000, 10_000], rel=0.1)


def test_each_label_has_its_own_outcome():
    failed = EVERY % 10 < 2
    found = leaks_of(kept(EVERY[failed | (EVERY % 2 == 0)], 10_000), labels=EVERY % 2, failed=failed)
    assert {one["label"]: one["outcome"] for one in found} == {"POST /0": None, "POST /1": "error"}


def test_only_when_it_fails_is_a_matter_of_rates():
    nearly_all = EVERY % 50 > 0
    (same_rate,) = leaks_of(kept(EVERY, 10_000), failed=nearly_all)
    assert same_rate["outcome"] is None
    rare = EVERY % 100 == 0
    (with_crumbs,) = leaks_of(kept(EVERY, np.where(rare, 500_000, 600)), failed=rare)
    assert with_crumbs["outcome"] == "error"
    (both,) = leaks_of(kept(EVERY, np.where(rare, 200_000, 4000)), failed=rare)
    assert both["outcome"] is None
    assert both["facts"]["rates"]["POST /0"]["by_outcome"] == pytest.approx({"ok": 4000, "error": 200_000}, rel=0.15)


def test_a_leak_of_the_size_that_an_all_clear_quotes_is_shown():
    quoted = analysis_of(kept(EVERY[:10], 1000)).coverage.smallest_leak
    shown = [analysis_of(kept(EVERY[::20], round(quoted / 400)), seed=seed) for seed in range(100)]
    missed = [one for one in shown if all(finding.verdict == "bounded" for finding in one.findings)]
    assert all(one.coverage.smallest_leak > quoted for one in missed) and len(missed) <= 5


def test_merged_replicas_have_one_rate_in_words_and_in_figures():
    merged = fields(replicas.merge([analysis_of(kept(EVERY, size), interval=0) for size in (10_000, 30_000)])[0])
    assert merged["bytes_per_request"] == pytest.approx(20_000, rel=0.01)
    assert merged["summary"].startswith(format_size(merged["bytes_per_request"]))


def test_a_worker_is_not_blamed_on_the_stub_that_started_it():
    stacks, node = Stacks(), 0
    library = Frame("embed", "/venv/lib/python3.11/site-packages/engine/core.py", 7, "python", "engine")
    for frame in (
        Frame("<module>", "<string>", 1, "python"),
        Frame("spawn_main", "/usr/lib/python3.11/multiprocessing/spawn.py", 122, "python"),
        library,
    ):
        node = stacks.child(node, frame)
    blame = Blame(stacks)
    assert blame.sites[blame.site_of[node]] == library
    assert blame.sites[blame.site_of[1]].file == "<string>"


@pytest.mark.parametrize("seed", range(40))
def test_no_scrambled_capture_crashes_the_report(seed):
    chance = np.random.default_rng(seed)
    capture = simulator.capture_of(replace(generator.draw(seed), interval=256 << 10))
    rows = capture.rows = capture.rows[chance.random(len(capture.rows)) < chance.choice([0, 0.01, 1])]
    rows["request"][chance.random(len(rows)) < chance.choice([0, 0.6, 1])] = -1
    rows["died"] = np.where(chance.random(len(rows)) < chance.choice([0, 0.5, 1]), capture.end - 0.005, rows["died"])
    capture.requests["ended"][chance.random(len(capture.requests)) < chance.choice([0, 0.01, 1])] = np.inf
    assert json.loads(json.dumps(document.build([Analysis(capture)]), allow_nan=False))["schema"] == 1


def test_servers_with_structure_meet_the_targets():
    counts = sum(map(structured.score, range(300_000, 300_100)), Counter())
    assert counts["false leak"] <= 1 and counts["false all-clear"] <= 1 and counts["healthy undecided"] <= 4
    assert counts["plain leak found"] >= 0.9 * counts["plain leak"] > 15
    assert counts["one finding"] >= 0.8 * counts["found"]


def test_two_runs_of_a_small_leak_are_the_same_and_one_of_thrice_the_rate_is_worse():
    runs = [analysis_of(kept(EVERY, 300), seed=seed) for seed in range(15)]
    changes = [one.change for pair in itertools.permutations(runs, 2) for one in diff.differences(*pair)]
    assert len(changes) == 210 and changes.count("same") >= 208
    assert [one.change for one in diff.differences(runs[0], analysis_of(kept(EVERY, 900)))] == ["worse"]


def test_the_bounds_of_a_leak_that_is_barely_seen_hold_its_rate():
    rates = [leak for seed in range(150) for leak in leaks_of(kept(EVERY, 30), seed=seed)]
    assert len(rates) > 20 and sum(one["bytes_per_request_low"] <= 30 for one in rates) >= 0.93 * len(rates)
