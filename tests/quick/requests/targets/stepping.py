"""python stepping.py WHEN [apart]: continuous batching, where a step leaks for some of the requests that are in it.

With `apart`, the steps are run by another process, which knows only the IDs.
"""

import multiprocessing
import random
import sys

import leakblame

KEPT = []
WHEN, REQUESTS, SLOTS = sys.argv[1], 1500, 8


def run_step(members):
    with leakblame.batch(id for id, _, _ in members):
        scratch = bytearray(200_000)
        for id, is_first, is_last in members:
            kind = id.partition("-")[0]
            due = {"chat": True, "aborted": is_last, "odd": is_first}.get(kind)
            if kind == WHEN and due:
                KEPT.append(bytearray(100_000))  # planted: step
        if WHEN == "always":
            KEPT.append(bytearray(100_000))  # planted: any step
    return len(scratch)


def work(pipe):
    for members in iter(pipe.recv, None):
        pipe.send(run_step(members))


def serve(run):
    chance, running, begun = random.Random(1), {}, 0
    while running or begun < REQUESTS:
        while len(running) < SLOTS and begun < REQUESTS:
            kind = chance.choices(["plain", "chat", "aborted", "odd"], [7, 1, 1, 1])[0]
            marked = leakblame.request(f"{kind}-{begun}", "chat" if kind == "chat" else "complete").__enter__()
            running[f"{kind}-{begun}"] = marked, 0, chance.randint(2, 20)
            begun += 1
        run([(id, done == 0, done == steps - 1) for id, (_, done, steps) in running.items()])
        for id, (marked, done, steps) in list(running.items()):
            running[id] = marked, done + 1, steps
            if done + 1 == steps:
                if id.startswith("aborted"):
                    marked.abort()
                running.pop(id)[0].__exit__(None)


if __name__ == "__main__" and "apart" in sys.argv:
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(theirs,))
    worker.start()
    serve(lambda members: ours.send(members) or ours.recv())
    ours.send(None)
    worker.join()
elif __name__ == "__main__":
    serve(run_step)
