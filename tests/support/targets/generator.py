"""Servers drawn at random, as arrays. The simulator feeds them to the analyzer, and `replay.py` runs them.

A server has a few lines. Each line composes healthy uses of memory at random, and one line of every odd seed leaks too.
"""

from dataclasses import dataclass

import numpy as np

LINES = 4
NEVER = 1 << 40
LEAST_LEAKING_REQUESTS = 16
HEALTHY = ("fifo", "ttl", "random", "flush", "timed flush", "fill", "keys", "lazy", "pool", "double", "garbage")


@dataclass
class Blocks:
    born: np.ndarray
    """The number of the request that makes each."""
    died: np.ndarray
    """That of the request that frees it, or NEVER."""
    size: np.ndarray


@dataclass
class Leak:
    line: int
    labels: list
    errors_only: bool
    onset: float
    bursts: int
    blocks: Blocks
    rate: float
    """Bytes for each request with those labels, since the onset."""


@dataclass
class Server:
    times: np.ndarray
    """When each request ends, as a share of the run."""
    labels: np.ndarray
    failed: np.ndarray
    healthy: list
    """The line, kind and blocks of each healthy use."""
    leak: Leak
    interval: int
    """Between samples, for the simulator. 0 records every block."""


def between(chance, low, high):
    return low * (high / low) ** chance.random()


def traffic(chance, count):
    place = np.arange(count) / count
    gaps = {
        "steady": np.ones(count),
        "rising": 1 / (1 + 8 * place),
        "falling": 1 + 4 * place,
        "waves": 1.3 + np.sin(place * chance.uniform(10, 60)),
        "bursts": 1 + 200 * (chance.random(count) < 0.005),
        "idle": 1 + count / 5 * (chance.random(count) < 2 / count),
    }[chance.choice(["steady", "rising", "falling", "waves", "bursts", "idle"])]
    kinds = chance.integers(1, 5)
    mix = np.tile(chance.uniform(1, 4, kinds), (count, 1))
    if kinds > 1 and chance.random() < 0.3:  # the traffic moves
        mix[place > chance.uniform(0.3, 0.8)] = chance.uniform(0.2, 4, kinds)
    labels = (np.cumsum(mix, 1) < chance.random(count)[:, None] * mix.sum(1, keepdims=True)).sum(1)
    return np.cumsum(gaps) / gaps.sum(), labels, chance.random(count) < between(chance, 0.02, 0.3)


def some_labels(chance, labels):
    return sorted(set(labels.tolist())) if chance.random() < 0.3 else [int(chance.choice(labels))]


def _after(born, steps):
    """The request that makes the block so many later."""
    return np.append(born, NEVER)[np.minimum(np.arange(len(born)) + steps, len(born))]


def _timed(times, born, seconds, whole):
    """A lifetime by the clock, cut down until it spans no more than `whole` requests either."""
    while True:
        died = np.searchsorted(times, seconds(times[born]), "right")
        if (died - born).max() <= whole:
            return np.where(died < len(times), died, NEVER)
        times = times * 1.2


def turnover(chance, kind, times, born):
    """When each block of a cache that lets go is freed. No lifetime passes a quarter of the run."""
    share, count = between(chance, 0.01, 0.25), len(times)
    held = max(int(share * len(born)), 2)
    while held > 2 and (np.minimum(_after(born, held), count) - born).max() > count / 4:
        held = int(held * 0.8)
    if kind == "fifo":
        return _after(born, held)
    if kind == "random":
        return _after(born, 1 + np.minimum(chance.exponential(held / 5, len(born)), held - 1).astype(int))
    if kind == "flush":
        return _after(born, held - np.arange(len(born)) % held)
    if kind == "garbage":  # most dies young, and the rest waits for a collection
        return _after(
            born, np.where(chance.random(len(born)) < 0.7, 1 + held // 20, held - np.arange(len(born)) % held)
        )
    if kind == "ttl":
        return _timed(times, born, lambda at: at + share, count / 4)
    return _timed(times, born, lambda at: (at // share + 1) * share, count / 4)


def healthy_blocks(chance, kind, times, labels):
    count, total = len(times), between(chance, 1 << 20, 64 << 20)
    born = np.flatnonzero(
        np.isin(labels, some_labels(chance, labels)) & (chance.random(count) < between(chance, 0.2, 1))
    )
    died = None
    if kind == "fill":
        born = born[: max(np.searchsorted(born, chance.uniform(0.02, 0.5) * count), 1)]
    elif kind == "keys":  # the first sight of each of a fixed set
        born = born[: max(np.searchsorted(born, chance.uniform(0.1, 0.5) * count), 1)]
        born = born[np.sort(np.unique(chance.integers(len(born) // 5 + 1, size=len(born)), return_index=True)[1])]
    elif kind == "lazy":
        born = np.repeat(np.sort(chance.integers(count // 3, size=chance.integers(1, 7))), chance.integers(1, 50))
    elif kind == "pool":  # grows to each new peak of demand
        peaks = np.maximum.accumulate(chance.poisson(between(chance, 4, 100), len(born)) + 1)
        born = np.repeat(born, np.diff(peaks, prepend=0))
    elif kind == "double":
        born = born[:: max(int(len(born) * between(chance, 0.002, 0.06)), 1)]
        died = _after(born, 2)
    else:
        died = turnover(chance, kind, times, born)
    died = np.full(len(born), NEVER) if died is None else died
    most_alive = np.cumsum(
        np.bincount(born, minlength=count + 1) - np.bincount(np.minimum(died, count), minlength=count + 1)
    ).max()
    # The whole run's churn is kept to what a test can allocate.
    size = min(total / max(most_alive, 1), (512 << 20) / len(born))
    return Blocks(born, died, np.maximum(size * chance.uniform(0.5, 1.5, len(born)), 600).astype(int))


def when_it_leaks(chance, count):
    place = np.arange(count) / count
    onset = chance.uniform(0, 0.9) if chance.random() < 0.4 else 0.0
    bursts = int(chance.integers(4, 12)) if onset < 0.5 and chance.random() < 0.2 else 0
    during = place >= onset
    if bursts:
        during &= (place - onset) / (1 - onset) * bursts % 1 < chance.uniform(0.2, 0.6)
    return onset, bursts, during


def plant_leak(chance, labels, failed, healthy):
    """Either blocks of its own, or a share of a cache's that are never let go."""
    count, line = len(labels), int(chance.integers(LINES))
    onset, bursts, during = when_it_leaks(chance, count)
    errors_only = bool(chance.random() < 0.25)
    during &= failed | (not errors_only)
    caches = [blocks for at, _, blocks in healthy if at == line and (blocks.died < NEVER).sum() > 500]
    if caches and chance.random() < 0.6:
        cache, guilty = caches[0], sorted(set(labels[caches[0].born].tolist()))
        lost = during[cache.born] & (chance.random(len(cache.born)) < between(chance, 1 / 50, 1 / 2))
        born, size = cache.born[lost], cache.size[lost]
        cache.born, cache.died, cache.size = cache.born[~lost], cache.died[~lost], cache.size[~lost]
    else:
        guilty = some_labels(chance, labels)
        born = np.flatnonzero(during & np.isin(labels, guilty) & (chance.random(count) < between(chance, 0.1, 1)))
        each = between(chance, 2 << 20, 64 << 20) / max(len(born), 1)
        pieces = int(np.clip(between(chance, 1, 20), 1, min(max(each / 1200, 1), 20_000 / max(len(born), 1) + 1)))
        born = np.repeat(born, pieces)
        size = np.maximum(each / pieces * chance.uniform(0.5, 1.5, len(born)), 600).astype(int)
    if len(set(born.tolist())) < LEAST_LEAKING_REQUESTS:
        return None
    rate = size.sum() / np.isin(labels[int(onset * count) :], guilty).sum()
    return Leak(line, guilty, errors_only, onset, bursts, Blocks(born, np.full(len(born), NEVER), size), rate)


def draw(seed):
    chance = np.random.default_rng(seed)
    times, labels, failed = traffic(chance, int(between(chance, 2000, 20_000)))
    healthy = [
        (line, kind, healthy_blocks(chance, kind, times, labels))
        for line in range(LINES)
        for kind in chance.choice(HEALTHY, chance.choice([0, 1, 1, 2])).tolist()
    ]
    interval = int(chance.choice([0, 16, 32, 64, 128, 256, 512])) << 10
    return Server(
        times, labels, failed, healthy, plant_leak(chance, labels, failed, healthy) if seed % 2 else None, interval
    )
