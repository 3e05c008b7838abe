"""The estimate from samples, against a total that is known."""

import subprocess

import numpy as np
import pytest
from leakblame.analyze.stats import intervals
from leakblame.capture.format import folder
from leakblame.capture.reading import reader
from leakblame.capture.scope import Scope
from leakblame.record.environment import SHIM
from support.harness import build, environment

SEEDS = 300


def _estimate(path, seed, count, size, interval):
    folder.create(path, interval)
    setting = {"LD_PRELOAD": SHIM, "LEAKBLAME_CAPTURE": f"{interval}:{seed}:0::{path}"}
    subprocess.run(
        [build("native.c"), "malloc", str(count), str(size)], env=environment(setting), check=True, stdout=-3
    )
    rows = reader.read(path, Scope(name_frames=False)).rows
    rows = rows[(rows["died"] == np.inf) & (rows["request"] >= 0)]
    weights = rows["size"] * rows["scale"]
    variances = weights**2 * (1 - 1 / rows["scale"])
    return weights.sum(), *intervals.bounds(weights.sum(), variances.sum(), np.sqrt(variances.max(initial=0)))


@pytest.mark.parametrize(("count", "size"), [(2000, 300), (2000, 3000), (40, 100_000)])
def test_estimates_are_unbiased_and_their_bounds_cover_the_truth(tmp_path, count, size):
    found = np.array([_estimate(tmp_path / str(seed), seed, count, size, 65536) for seed in range(1, SEEDS + 1)])
    truth, (estimates, lows, highs) = count * size, found.T
    assert estimates.std() > 0
    assert abs(estimates.mean() - truth) < 3.5 * estimates.std() / np.sqrt(SEEDS)
    assert 0.92 <= ((lows <= truth) & (truth <= highs)).mean() <= 0.995
