"""Reproduces dask/dask#7583."""

import time

import dask
import dask.array as da


def simulate_total(seed):
    state = da.random.RandomState(seed)
    samples = state.uniform(size=(400, 200_000), chunks=(1, 200_000))
    return samples.sum().compute(optimize_graph=False)


def main():
    dask.config.set(scheduler="threads", num_workers=2)
    totals = []
    for seed in range(5):
        time.sleep(0.7)
        totals.append(simulate_total(seed))
        time.sleep(0.7)
    print(sum(totals) / len(totals))


main()
