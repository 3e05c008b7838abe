"""Each step of the model, on arrays with a known answer."""

import numpy as np
import pytest
from leakblame.analyze.stats import model, survival
from leakblame.analyze.stats.intervals import Estimate, z_for
from leakblame.analyze.stats.model import Reason, Sensitivity
from leakblame.analyze.stats.series import Series, segments
from leakblame.analyze.stats.tally import EPOCHS, Sums, Tally, epochs_of

EXACT = Sensitivity(0, z_for(1))
EVEN = (np.arange(10_000) + 0.5) / 10_000


def tally(born, died, weight=1000.0, scale=1.0):
    """`born` and `died` are shares of the run. A death after its end has not happened."""
    weight, scale, died = (np.broadcast_to(one, len(born)).astype(float) for one in (weight, scale, died))
    died = epochs_of(np.where(died > 1, np.inf, died))
    return Tally.of(epochs_of(born), died, np.zeros(len(born), int), weight, scale, np.ones((1, EPOCHS)))


def starts(counts):
    sums = Sums(*[counts.astype(float)] * 3)
    return segments(Series(sums, np.full(EPOCHS, 1 / EPOCHS), np.arange(EPOCHS)))


@pytest.mark.parametrize("one_in", [10, 100])
def test_survival_levels_off_at_the_share_that_never_dies(one_in):
    line = tally(EVEN, np.where(np.arange(len(EVEN)) % one_in, EVEN + 0.1, np.inf))
    assert survival.survival(line)[-1] == pytest.approx(1 / one_in, rel=0.3)
    assert 0.1 < survival.horizon(line) / EPOCHS < 0.16


def test_one_stray_death_of_an_old_block_hides_no_leak():
    born = EVEN[::100]
    assert model.read(tally(born, np.where(born == born[0], 0.99, np.inf)), EXACT).reason == Reason.STEADY


@pytest.mark.parametrize("first", [30, 40, 66, 90])
@pytest.mark.parametrize("pace", [1, 2, 3])
def test_a_few_large_blocks_in_a_row_are_no_leak_unless_they_go_on(first, pace):
    """They are a model's layers. One small block comes much later."""

    def verdict(epochs):
        born, weights = (np.append(epochs, EPOCHS - 6) + 0.5) / EPOCHS, [64 << 20] * len(epochs) + [16 << 10]
        return model.read(tally(born, np.inf, np.array(weights)), EXACT).reason.verdict

    assert verdict(first + pace * np.arange(8)) != "leak"
    assert verdict(np.arange(first, EPOCHS, pace)) == "leak"


def test_a_change_of_rate_is_found_where_it_is_and_seldom_where_there_is_none():
    chance = np.random.default_rng(0)
    assert starts(chance.poisson(np.where(np.arange(EPOCHS) < 90, 2, 20))) == [0, 90]
    assert sum(len(starts(chance.poisson(5, EPOCHS))) > 1 for _ in range(300)) <= 6


def test_tallies_of_parts_add_up_to_that_of_the_whole():
    chance = np.random.default_rng(0)
    born, weight = chance.random(1000), chance.uniform(1e3, 1e6, 1000)
    died = born + chance.exponential(0.3, 1000)
    whole = tally(born, died, weight, 3)
    summed = tally(born[:400], died[:400], weight[:400], 3) + tally(born[400:], died[400:], weight[400:], 3)
    assert np.allclose(summed.lifetimes, whole.lifetimes) and np.allclose(summed.alive.variance, whole.alive.variance)
    assert np.allclose(survival.survival(summed), survival.survival(whole))
    assert model.read(summed, EXACT).reason == model.read(whole, EXACT).reason


def test_blocks_that_are_replaced_by_ever_larger_ones_leak_and_a_longer_timeout_does_not():
    larger = model.read(tally(EVEN, EVEN + 0.02, 1e5 * EVEN), EXACT)
    assert larger.reason == Reason.AMORTIZED
    assert larger.growth.value == pytest.approx(200 * 1e5, rel=0.1)
    assert model.read(tally(EVEN, EVEN * 1.1), EXACT).reason.verdict == "bounded"


@pytest.mark.parametrize("strings", [4, 8, 32])
@pytest.mark.parametrize("freed_at", [0.98, 0.999])
@pytest.mark.parametrize("seed", range(5))
def test_ever_larger_blocks_have_their_rate_and_size_though_the_level_dips(strings, freed_at, seed):
    """A block counts from its request's end, but the one that it replaces is freed earlier. At last all are freed."""
    number = np.arange(int(400 * freed_at))
    early = np.random.default_rng(seed).uniform(0.1, 0.4, len(number))
    born, died = (number + 0.5) / 400, np.minimum((number + 0.5 + strings - early) / 400, freed_at)
    sizes = 50_000 * (number // strings + 1)
    larger = model.read(tally(born, died, sizes), EXACT)
    assert larger.reason == Reason.AMORTIZED
    assert larger.growth.value == pytest.approx(400 * 50_000, rel=0.1)
    assert larger.height == pytest.approx(400 * 50_000, rel=0.1)
    assert model.read(tally(born, died, np.minimum(sizes, sizes[250])), EXACT).reason.verdict == "bounded"


@pytest.mark.parametrize("period", np.linspace(0.105, 0.125, 9))
def test_a_regular_flush_is_not_taken_for_ever_larger_blocks(period):
    """Its period is near an eighth of the run, and one sample of a tiny block stands for thousands."""
    born = np.append(EVEN, 0.3)
    scale = np.append(np.ones(len(EVEN)), 5000)
    flushed = tally(born, np.ceil(born / period) * period, 1e5, scale)
    assert model.read(flushed, EXACT).reason.verdict == "bounded"


def test_blocks_that_slip_between_epochs_do_not_shorten_the_stretch_that_is_measured():
    counts = np.full(EPOCHS, 1000)
    counts[77:79] += [500, -500]
    born = np.repeat(np.arange(EPOCHS) + 0.5, counts) / EPOCHS
    assert len(starts(counts)) > 1
    assert model.read(tally(born, np.inf), EXACT).epochs.tolist() == list(range(EPOCHS))


def test_lifetimes_near_the_runs_own_length_settle_nothing():
    assert model.read(tally(EVEN, EVEN + 0.93), EXACT).reason == Reason.LONG_LIVED


def test_blocks_from_the_first_moments_are_bounded_however_long_they_live():
    born, died = np.zeros(12), np.repeat([0.999, np.inf], [10, 2])
    assert model.read(tally(born, died, 1e5), EXACT).reason.verdict == "bounded"


@pytest.mark.parametrize(("freed", "young"), [(2, EPOCHS), (2000, EPOCHS - survival.SLIVER)])
def test_a_leaks_newest_blocks_count_unless_their_like_were_freed(freed, young):
    passing = np.linspace(0.1, 0.9, freed)
    born, died = np.append(EVEN, passing), np.append(EVEN + np.inf, passing)
    assert model.read(tally(born, died), EXACT).young == young


@pytest.mark.parametrize(("pause", "began"), [(0.04, 0.125), (0.3, 0.75)])
def test_a_stall_is_no_onset_and_a_long_pause_is(pause, began):
    born = EVEN[(EVEN > 0.125) & ((EVEN + pause < 0.75) | (EVEN > 0.75))]
    reading = model.read(tally(born, np.inf), EXACT)
    assert reading.reason == Reason.STEADY and reading.first == reading.since == began * EPOCHS


def test_a_full_cache_whose_traffic_ends_is_no_leak():
    born = EVEN * 0.8
    assert model.read(tally(born, np.where(born < 0.6, born + 0.2, np.inf)), EXACT).reason.verdict != "leak"


def test_a_flush_that_is_late_is_no_leak_until_the_pile_is_unusual():
    def flushed_until(last):
        return model.read(tally(EVEN, np.where(last > EVEN, (EVEN // 0.17 + 1) * 0.17 - 1e-9, np.inf)), EXACT).reason

    assert flushed_until(0.68).verdict != "leak"
    assert flushed_until(0.34) == Reason.STEADY


def test_a_rates_interval_covers_95_in_100():
    counts = np.random.default_rng(0).poisson(30, 4000)
    covered = [low <= 30 <= high for low, high in (Estimate(count, count).bounds() for count in counts)]
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize("seed", range(4))
def test_no_tally_crashes_the_model(seed):
    chance = np.random.default_rng(seed)
    for _ in range(250):
        count, classes = int(chance.choice([0, 1, 2, 5, 30, 500])), int(chance.integers(1, 5))
        born = chance.choice(chance.integers(EPOCHS, size=chance.integers(1, 200)), count)
        died = np.minimum(born + chance.integers(0, chance.choice([1, 10, 300]), count), EPOCHS)
        died[chance.random(count) < chance.random()] = EPOCHS
        weight = chance.choice([0, 1, 1e4, 1e15], count) if chance.random() < 0.5 else np.full(count, 1e6)
        exposure = chance.random((classes, EPOCHS)) * (chance.random((classes, EPOCHS)) < chance.choice([0, 0.1, 1]))
        line = Tally.of(born, died, chance.integers(classes, size=count), weight, chance.uniform(1, 9, count), exposure)
        with np.errstate(divide="raise", invalid="raise"):
            reading = model.read(line, Sensitivity(chance.choice([0, 65536]), 2))
        assert np.isfinite(reading.unseen) and 0 <= reading.since <= EPOCHS
