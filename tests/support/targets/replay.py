"""python replay.py SEED: runs the server that generator.py draws, with real blocks and requests."""

import json
import sys
import time

import generator
import leakblame

SECONDS = 1.5
BODY = json.dumps([{"text": f"word {at}", "scores": [at / 7] * 4} for at in range(10)])


def first(size):
    return bytes(size)  # planted: 0


def second(size):
    return bytes(size)  # planted: 1


def third(size):
    return bytes(size)  # planted: 2


def fourth(size):
    return bytes(size)  # planted: 3


server = generator.draw(int(sys.argv[1]))
uses = [(line, blocks) for line, _, blocks in server.healthy]
if server.leak:
    uses.append((server.leak.line, server.leak.blocks))
# The whole plan is laid out first, so that serving allocates nothing else that lasts.
makes, frees, slots = [[] for _ in server.times], [[] for _ in server.times], []
for line, blocks in uses:
    for born, died, size in zip(blocks.born.tolist(), blocks.died.tolist(), blocks.size.tolist()):
        makes[born].append((len(slots), (first, second, third, fourth)[line], size - sys.getsizeof(b"")))
        if died < generator.NEVER:
            frees[died].append(len(slots))
        slots.append(None)
requests = list(zip(server.times.tolist(), server.labels.tolist(), server.failed.tolist()))

start = time.monotonic()
for number, (due, label, fails) in enumerate(requests):
    try:
        with leakblame.request(f"req-{number}", f"POST /{label}"):
            json.dumps([{**one, "tokens": one["text"].split()} for one in json.loads(BODY)])
            for slot, make, size in makes[number]:
                slots[slot] = make(size)
            for slot in frees[number]:
                slots[slot] = None
            if fails:
                raise ValueError
    except ValueError:
        pass
    if (wait := start + SECONDS * due - time.monotonic()) > 0.002:
        time.sleep(wait)
