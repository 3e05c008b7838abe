"""Weeks of a server, by its own clock, under the real shim and the real compaction."""

import subprocess

from leakblame.capture.compaction.compact import Allowance, compact
from leakblame.capture.compaction.logs import Wanted
from leakblame.capture.format import folder as capture_folder
from leakblame.capture.format.journal import Journal
from leakblame.record.control import Control
from leakblame.record.environment import SHIM, capture_setting
from leakblame.record.maintenance.rolling import Rolling
from leakblame.record.settings import Settings
from leakblame.record.watching.process_files import Images
from support.harness import KIB, MIB, build, started

A_MEBIBYTE_AN_HOUR = round(MIB / (3600 * 3 / 4))
"""Bytes for each embedding."""


def size_of(folder):
    total = 0
    for path in folder.rglob("*"):
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total


def pauses(folder, days, slow=0, late=0, size=32 * MIB, seed=1, compactions=4):
    """Yields `compactions` times a day, while the server waits, a function that compacts its capture."""
    capture_folder.create(folder, 16 * KIB, rolling=size)
    control, images = Control(Settings(folder, 16 * KIB, rolling=size), "none"), Images(folder)
    rolling = Rolling(folder, size, control, images)
    interval, _, rest = capture_setting(folder, 16 * KIB, "none", True).split(":", 2)
    env = {"LD_PRELOAD": SHIM, "LEAKBLAME_CAPTURE": f"{interval}:{seed}:{rest}"}
    command = [build("month.c", "-lm", "-rdynamic"), days, slow, late, compactions]
    with started(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def compact_now():
            images.refresh()
            rolling.follow([server.pid])
            order = rolling.order()
            for name in order["filled"]:
                compact(images.folder / name, now, Allowance(order["dead_rows"], order["detail"]), Wanted([], []))
            rolling.take_in(order)
            rolling.count_room()

        for line in server.stdout:
            now = int(line)
            yield compact_now
            print(file=server.stdin, flush=True)
        assert server.wait() == 0
    Journal(folder).write("finished", time=now + 10**6)


def simulate(folder, days, *leaks, **options):
    """Gives the capture's size before each compaction."""
    sizes = []
    for compact_now in pauses(folder, days, *leaks, **options):
        sizes.append(size_of(folder))
        compact_now()
    return sizes
