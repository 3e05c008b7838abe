"""conditions [LOGS]: how often simulated logs of 30 fields get a condition that is not there, and one that is."""

from support import simulated_logs

from .measures import row

_FIRST_SEED = 100_000


def main(scratch, logs="1000"):
    seeds = range(_FIRST_SEED, _FIRST_SEED + int(logs))
    row("", f"of {len(seeds):,} logs")
    row("false: unrelated fields", sum(bool(simulated_logs.by_lot(seed)) for seed in seeds))
    row("false: a leak by size", sum(bool(simulated_logs.by_size(seed)) for seed in seeds))
    for planted in simulated_logs.PLANTED:
        row(f"found: {planted}", sum(simulated_logs.is_found(seed, planted) for seed in seeds))
