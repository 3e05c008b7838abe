"""LEAKBLAME_SEED, on which the tests' repeatability rests, and the adaptive interval that it turns off."""

from math import inf

from support.harness import KIB, assert_measures, build


def sampled_requests(report):
    """Those whose leaked block was sampled. Whether a freed block is logged depends on how long it lived."""
    rows = report.capture.rows
    kept = rows[(rows["request"] >= 0) & (rows["died"] == inf)]
    return report.capture.requests["id"][kept["request"]].tolist()


def test_a_seed_gives_the_same_samples_every_time_and_another_seed_others(record):
    first, again, other = (
        record([build("native.c"), "malloc", 5000, 1000], env={"LEAKBLAME_SEED": seed}) for seed in (5, 5, 6)
    )
    assert len(sampled_requests(first)) > 200
    assert sampled_requests(first) == sampled_requests(again) != sampled_requests(other)


def test_the_interval_follows_the_clock_only_without_a_seed(record):
    """It allocates as fast as it can, so the interval must grow. Blocks of 1 MiB are recorded at any interval."""
    busy = [build("busy.c")]
    seeded, adaptive = record(busy), record(busy, env={"LEAKBLAME_SEED": ""})
    assert seeded.capture.processes[0].interval == 16 * KIB
    assert adaptive.capture.processes[0].interval > 64 * KIB
    assert_measures(adaptive.one("leak"), "bytes_per_request", 1024 * KIB, 0.01)
