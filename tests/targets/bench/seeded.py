"""python seeded.py SEED: a server drawn at random. Odd seeds leak. It prints what it planted."""

import collections
import json
import random
import sys
import time

import leakblame

chance = random.Random(int(sys.argv[1]))
leaks = int(sys.argv[1]) % 2
COUNT = chance.randrange(4000, 12_000)
LABELS = [f"POST /{name}" for name in ("embed", "rank", "chat", "ping")[: chance.randrange(2, 5)]]
labels = chance.choices(LABELS, [chance.uniform(1, 4) for _ in LABELS], k=COUNT)


def between(low, high):
    return low * (high / low) ** chance.random()


# A leak of 2 to 64 MiB in all, in 3% to all of one label's requests, in blocks of 200 bytes or more.
guilty, share, total = chance.choice(LABELS), between(0.03, 1), between(2 << 20, 64 << 20)
each = total / (labels.count(guilty) * share)
pieces = max(1, min(int(between(1, 100)), int(each / 200)))
# A cache of 1 to 64 MiB that is full by the middle of the run.
shape, cache_label = chance.choice(["fifo", "lru", "stops", "keys", "cleared", "random"]), chance.choice(LABELS)
capacity = max(8, int(labels.count(cache_label) * chance.uniform(0.02, 0.45)))
entry = int(between(1 << 20, 64 << 20) / capacity)
# Up to 6 things loaded lazily in the first third.
lazy = {int(chance.uniform(0, COUNT / 3)): int(between(1e5, 3e7)) for _ in range(chance.randrange(7))}
pattern = chance.choice(["steady", "bursts", "idle", "ramp"])
BODY = json.dumps([{"text": f"word {at}", "scores": [at / 7] * 4} for at in range(chance.randrange(5, 40))])
KEPT, LOADED, CACHE = [], [], collections.OrderedDict()


def cache(number):
    key = {"keys": chance.randrange(capacity // 4), "lru": chance.randrange(capacity * 20)}.get(shape, number)
    if key in CACHE:
        CACHE.move_to_end(key)
    elif shape != "stops" or len(CACHE) < capacity:
        CACHE[key] = bytes(int(entry * chance.uniform(0.5, 1.5)))
    if len(CACHE) > capacity and shape == "cleared":
        CACHE.clear()
    elif len(CACHE) > capacity:
        del CACHE[chance.choice(list(CACHE)) if shape == "random" else next(iter(CACHE))]


def leak():
    for _ in range(pieces):
        KEPT.append(bytes(int(each / pieces * chance.uniform(0.5, 1.5))))  # planted: seeded


for number, label in enumerate(labels):
    with leakblame.request(f"req-{number}", label):
        json.dumps([{**one, "tokens": one["text"].split()} for one in json.loads(BODY)])
        if number in lazy:
            LOADED.append([bytes(lazy[number] // 50) for _ in range(50)])
        if label == cache_label:
            cache(number)
        if leaks and label == guilty and chance.random() < share:
            leak()
    pause = {
        "steady": (number % 10 == 0) * 0.001,
        "bursts": (chance.random() < 0.003) * 0.05,
        "idle": (chance.random() < 2 / COUNT) * 0.5,
        "ramp": (number % 10 == 0) * 0.003 * (1 - number / COUNT),
    }[pattern]
    if pause:
        time.sleep(pause)
print(
    json.dumps(
        {"label": guilty, "bytes": leaks * round(total), "share": round(share, 2), "cache": shape, "traffic": pattern}
    )
)
