"""python loader_loops.py CASE: loops over a PyTorch DataLoader, with no marks unless the case is about them."""

import sys
import time

import torch

KEPT = []


class Clips(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, at):
        if at == 1000 and "broken" in sys.argv:
            raise OSError("no such clip")
        return torch.ones(4000)


def batches(count, **options):
    return torch.utils.data.DataLoader(Clips(4 * count), batch_size=4, **options)


def keep(loader):
    for batch in loader:
        KEPT.append(batch.numpy().copy())  # planted: batch
        time.sleep(0.001)


def leaky():
    peeked = iter(batches(5))
    next(peeked)
    keep(batches(300))
    keep(batches(300))


def waiting():
    for at, batch in enumerate(batches(700)):
        if at in (5, 699):
            print(at, flush=True)
            input()
        KEPT.append(batch.numpy().copy())
        time.sleep(0.001)


def broken():
    for at, batch in enumerate(batches(500, num_workers=1)):
        if at == 199:
            break
        last = batch * 2
    try:
        for batch in batches(500):
            last = batch * 2
    except OSError:
        del last


def served():
    import leakblame

    keep(batches(300))
    for number in range(300):
        with leakblame.request(f"req-{number}", "POST /score"):
            sum(batch.sum() for batch in batches(2))
            time.sleep(0.002)


def uploaded():
    import leakblame

    keep(batches(600))
    with leakblame.request("results", "upload"):
        time.sleep(0.01)


def marked():
    import leakblame

    for number, batch in enumerate(batches(600)):
        with leakblame.request(f"step-{number}", "step"):
            KEPT.append(batch)
            time.sleep(0.001)


globals()[sys.argv[1]]()
