"""Each request's own peak, and the limit that follows from it."""

import json

import numpy as np
import pytest
from leakblame.analyze.stats.denoising import denoise
from leakblame.analyze.stats.sums import rarely_exceeded
from leakblame.report import sizing
from support import harness
from support.harness import KIB, MIB, assert_refused, cli, line_of, python

SIZE = 64 * MIB


def own(report, label):
    (found,) = [one for one in report.json["request_peaks"] if one["label"] == label]
    return found


def test_it_is_related_to_the_size_of_the_body(record):
    report = record(python("spiking.py", "by_body"), "--no-holders")
    found = own(report, "POST /image")
    assert (found["times_body"], found["max_body_bytes"], found["count"]) == (pytest.approx(40, rel=0.03), 119_500, 200)
    assert [found["p50_bytes"], found["max_bytes"]] == pytest.approx([40 * 70_000, 40 * 119_500], rel=0.06)
    assert own(report, "POST /classify")["times_body"] is None


def test_the_largest_of_many_noisy_sums_is_not_believed(record):
    report = record(python("spiking.py", "alike"), "--no-holders", "--sample", "64K")
    found = own(report, "POST /alike")
    assert report.capture.peaks.cells["most_bytes"].max() > 1.6 * MIB
    assert [found["p50_bytes"], found["p99_bytes"]] == pytest.approx([MIB, MIB], rel=0.2) and found[
        "max_bytes"
    ] < 1.4 * MIB


def test_a_block_that_is_never_touched_does_not_hide_a_real_one(record):
    found = own(record(python("spiking.py", "read_up_to"), "--no-holders"), "POST /read")
    assert found["p50_bytes"] == pytest.approx(SIZE / 8, rel=0.05)


def test_size_allows_a_helper_process_for_each_request(record):
    report = record(python("spiking.py", "helpers"), "--no-holders")
    assert report.json["peaks"][0]["cause"] == "helpers"
    assert 16 * SIZE < sizing.answer(report.analysis, concurrency=16)["limit_bytes"] < 24 * SIZE


def test_a_shared_step_counts_as_a_step(record):
    found = record(python("spiking.py", "batch"), "--no-holders").json["request_peaks"][0]
    assert (found["label"], found["unit"], found["count"], found["max_members"]) == ("generate", "step", 1, 4)
    assert found["max_bytes"] == pytest.approx(SIZE, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_denoising_keeps_a_rare_large_request_and_drops_the_noise(seed):
    interval, random = 512 * KIB, np.random.default_rng(seed)
    truth = np.append(np.full(20_000, 8 * MIB), np.full(20, 64 * MIB))
    sums, counts = np.unique(random.poisson(truth / interval) * float(interval), return_counts=True)
    found = denoise(sums, np.full(len(sums), interval), counts.astype(float))
    assert sums[sums < 32 * MIB].max() > 16 * MIB
    assert [found.quantile(0.5), found.quantile(0.99)] == pytest.approx([8 * MIB] * 2, rel=0.15)
    assert found.each[-1] == pytest.approx(64 * MIB, rel=0.2)


@pytest.mark.parametrize("count", [1, 4, 50, 1000])
def test_the_bound_on_a_sum_holds_and_is_not_far_above(count):
    values, weights = np.array([1.0, 3, 40]), np.array([0.8, 0.19, 0.01])
    sums = np.random.default_rng(count).multinomial(count, weights, 100_000) @ values
    exact = np.quantile(sums, 0.999)
    assert exact <= rarely_exceeded(values, weights, count, 1e-3) <= 1.2 * exact + values.max()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Eight requests of 8 MiB each were in flight at once."""
    return harness.record(
        tmp_path_factory.mktemp("loaded") / "capture", python("spiking.py", "at_once"), "--no-holders"
    )


@pytest.mark.xdist_group("loaded")
def test_size_gives_a_limit_and_the_concurrency_that_fits_it(loaded):
    done = cli("size", loaded.folder, "--concurrency", 16, "--json")
    answer, start = json.loads(done.stdout), loaded.json["runs"][0]["rise"]["start_bytes"]
    assert done.returncode == 0 and loaded.json["peaks"][0]["bytes"] < answer["limit_bytes"] < 1.3 * (start + 2 * SIZE)
    said = cli("size", loaded.folder, "--limit", answer["limit_bytes"]).stdout
    assert "carries 16 requests at once" in said and "margin of 15%" in said
    assert "is too little" in cli("size", loaded.folder, "--limit", "4Mi").stdout
    assert_refused(cli("size", loaded.folder, "--limit", "1G", "--concurrency", 2), "Give one of them")
    assert_refused(cli("size", loaded.folder, "--concurrency", 0), "from 1")


def test_size_gives_no_answer_for_a_leak_or_a_backlog(leaky, record):
    backlog = record(python("spiking.py", "backlog"), "--no-holders")
    for report, why in ((leaky, "leak"), (backlog, "backlog")):
        done = cli("size", report.folder, "--concurrency", 8, "--json")
        answer = json.loads(done.stdout)
        assert (done.returncode, answer["cannot_tell"], answer["limit_bytes"], answer["concurrency"]) == (
            3,
            why,
            None,
            None,
        )


@pytest.mark.xdist_group("loaded")
def test_the_peak_is_in_every_command(loaded, healthy, tmp_path):
    printed = cli("report", loaded.folder).stdout
    assert printed.split("\n\n")[1].startswith("PEAK  ") and "8 requests at once took 64" in printed
    assert "8 requests at once took 64" in cli("top", loaded.folder, env={"COLUMNS": 200}).stdout
    over, under = (cli("check", loaded.folder, "--max-peak", size) for size in (SIZE, 2 * SIZE))
    assert (over.returncode, "request HUGE-" in over.stdout, under.returncode != 1) == (1, True, True)
    assert "peak" not in under.stdout
    cli("flamegraph", loaded.folder, "--peak", "--request", "HUGE-3", "-o", tmp_path / "peak.svg")
    assert f"one_block (spiking.py:{line_of('spiking.py', 'block')}): 8.0 MiB" in (tmp_path / "peak.svg").read_text()
    assert_refused(
        cli("flamegraph", loaded.folder, "--peak", "--kind", "device", "-o", tmp_path / "x.svg"), "no peak on a GPU"
    )
    for before, after, change in ((healthy, loaded, "worse"), (loaded, loaded, "same")):
        changes = json.loads(cli("diff", before.folder, after.folder, "--json").stdout)["peaks"]
        assert [one["change"] for one in changes if one["of"] == "serving"] == [change]
