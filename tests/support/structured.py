"""Simulated servers with the structure of real ones, on top of those that `generator.draw` makes.

Each use of memory has a holder, and may have a list's table, several lines and recycled objects. A server may have heap
walks, several workers, an idle tail in which a queue drains, and rows that no request owns.
"""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format import layout
from leakblame.capture.format.layout import Fate, Flag, Kind, Link, Role, Shape, WalkFlag
from leakblame.capture.heap_walks import HeapWalk, Hop
from leakblame.capture.model import ROW, Counts
from leakblame.capture.stacks import Frame
from support import simulator
from support.targets import generator
from support.targets.generator import NEVER, Blocks

_MOST_SEARCHED = 300
_LEAKS_LINES = 100


@dataclass
class Use:
    line: int
    blocks: Blocks
    holder: str
    lines: int = 1
    has_a_table: bool = False
    recycled: float = 0.0
    limit: int = -1
    is_drained: bool = False


def _table(use, ends, stack):
    """The rows of a list that grows by an eighth each time that it fills."""
    count = len(ends)
    items = np.cumsum(
        np.bincount(use.blocks.born, minlength=count + 1)
        - np.bincount(np.minimum(use.blocks.died, count), minlength=count + 1)
    )[:-1]
    sizes = np.unique(np.ceil(80 * 1.125 ** np.arange(80)))
    sizes = sizes[sizes <= items.max()]
    rows = np.zeros(len(sizes), ROW)
    rows["request"] = np.searchsorted(np.maximum.accumulate(items), sizes)
    rows["born"] = ends[rows["request"]] - 2.5e-6 + np.arange(len(rows)) * 1e-9
    rows["died"] = np.append(rows["born"][1:], inf)[: len(rows)]
    rows["size"], rows["scale"], rows["stack"], rows["kind"] = 9 * sizes, 1, stack, Kind.HEAP
    return rows


def _rows(chance, server, ends, stacks, use):
    caller = stacks.child(
        stacks.child(0, Frame("serve", "server.py", 50, "python")),
        Frame(f"use_{use.line}", "server.py", use.line + 1, "python"),
    )
    parts = [
        Frame(f"part_{use.line}", "server.py", _LEAKS_LINES * (use.line + 1) + at, "python") for at in range(use.lines)
    ]
    nodes = np.array([stacks.child(caller, part) for part in parts] if use.lines > 1 else [caller])
    rows = simulator.rows_of(chance, server, ends, 0, use.blocks)
    rows["stack"] = nodes[(chance.geometric(min(3 / len(nodes), 0.35), len(rows)) - 1) % len(nodes)]
    rows["born"] -= chance.random(len(rows)) * 4e-7
    # A recycled object has the stack and the request of whoever allocated it first.
    is_recycled = chance.random(len(rows)) < use.recycled
    rows["flags"][is_recycled], rows["kind"][is_recycled] = Flag.RECYCLABLE, Kind.PYTHON
    others = [stacks.child(0, Frame("parse", "server.py", 60 + at, "python")) for at in range(3)]
    rows["stack"][is_recycled] = chance.choice([*others, nodes[0]], is_recycled.sum())
    table = _table(use, ends, stacks.child(caller, Frame("list_resize", "", None, "native", "/bin/python3")))
    return rows, table[: len(table) * use.has_a_table]


def _walk(chance, process, time, uses, parts):
    hops = [
        Hop(0, Link.INDIRECT, Shape.UNNAMED, "", "", "", "", -1, -1),
        Hop(0, Link.UNNAMED, Shape.MODULE, "", "", "server", "server.py", 20, -1),
    ]
    held = []
    for use, (rows, table) in zip(uses, parts, strict=True):
        rows, table = (
            one[(one["process"] == process) & (one["born"] < time) & (one["died"] > time)] for one in (rows, table)
        )
        items, shape = round(rows["scale"].sum()), Shape.CONTAINER if use.limit < 0 else Shape.DEQUE
        hops.append(
            Hop(1, Link.ATTRIBUTE, shape, use.holder, "list" if use.limit < 0 else "deque", "", "", items, use.limit)
        )
        holder = len(hops) - 1
        held += [(born, holder) for born in table["born"]]
        for born in chance.permutation(rows["born"])[:_MOST_SEARCHED]:
            hops.append(Hop(holder, Link.ITEM, Shape.OTHER, "", "bytes", "", "", -1, -1, False, Role.ITEM))
            held.append((born, len(hops) - 1))
    table = np.zeros(len(held), np.dtype(layout.HELD.for_numpy()))
    table["key"], table["hop"] = np.round([born * 1e9 for born, _ in held]), [hop for _, hop in held]
    table["fate"] = Fate.FREED
    return HeapWalk(process, time, WalkFlag.COMPLETE | WalkFlag.HAS_ROLES | WalkFlag.COLLECTOR_IS_ON, -1, hops, table)


def _uses(chance, server, has_walks, idles):
    count = len(server.times)
    uses = [
        Use(line, blocks, f"CACHE_{at}", has_a_table=chance.random() < 0.3)
        for at, (line, _, blocks) in enumerate(server.healthy)
    ]
    steady = Blocks(np.arange(count), np.full(count, NEVER), np.full(count, int(generator.between(chance, 600, 4000))))
    if idles and chance.random() < 0.5:
        uses.append(Use(generator.LINES, steady, "QUEUE", has_a_table=True, is_drained=True))
    if has_walks and chance.random() < 0.2:
        uses.append(Use(generator.LINES + 1, steady, "LIMITED", limit=4 * count))
    if server.leak:
        shape = chance.choice([1, 1, 3, 12, 80]), chance.random() < 0.6, chance.choice([0, 0, 0.3])
        uses.append(Use(server.leak.line, server.leak.blocks, "LEAKED", *shape))
    return uses


def _split_among(workers, capture, chance):
    """Deals the requests to the workers, and gives each request's worker."""
    worker_of, (whole,) = chance.integers(workers, size=len(capture.requests)), capture.processes
    capture.requests["process"], capture.processes, ends = worker_of, [], capture.requests["ended"]
    for worker in range(workers):
        own = capture.requests[worker_of == worker]
        process = replace(whole, pid=worker + 1, requests=len(own), last_request=float(own["ended"][-1]), counts={})
        for label, counts in whole.counts.items():
            is_such = (worker_of == worker) & (capture.requests["label"] == label)
            totals = (
                np.searchsorted(ends[is_such & (capture.requests["outcome"] == outcome)], counts.time, "right") * 1.0
                for outcome in (layout.Outcome.OK, layout.Outcome.ERROR)
            )
            process.counts[label] = Counts(counts.time, *totals, counts.aborted)
        capture.processes.append(process)
    return worker_of


def capture_of(server, seed):
    chance = np.random.default_rng([seed, 1 << 20])
    has_walks, is_marked, workers = chance.random() < 0.7, chance.random() < 0.8, chance.choice([1, 1, 2, 4])
    tail = chance.choice([0, 0, 0.02, 0.3]) * simulator.SECONDS
    capture = simulator.capture_of(replace(server, healthy=[], leak=None))
    ends, uses = capture.requests["ended"].copy(), _uses(chance, server, has_walks, tail)
    capture.end = capture.watched.finished = end = ends[-1] + 0.01 + tail
    capture.processes = [
        replace(capture.processes[0], ended=end, stopping=end, told_to_stop=True, python=0x30B, may_walk=has_walks)
    ]
    worker_of = _split_among(workers, capture, chance)
    parts = [_rows(chance, server, ends, capture.stacks, use) for use in uses]
    for use, (rows, table) in zip(uses, parts, strict=True):
        rows["process"] = worker_of[rows["request"]]
        table["request"] = np.flatnonzero(worker_of == 0)[
            np.searchsorted(np.flatnonzero(worker_of == 0), table["request"]).clip(0, (worker_of == 0).sum() - 1)
        ]
        for one in (rows, table):
            one["born"] = np.round(one["born"] * 1e9) / 1e9
            one["died"][one["died"] == inf] = ends[-1] + tail / 2 if use.is_drained else inf
            one["request"] = one["request"] if is_marked else -1
    capture.rows = np.concatenate([capture.rows, *(one for pair in parts for one in pair)])
    times = (ends[len(ends) // 3], end - 0.005) if has_walks else ()
    capture.walks = [_walk(chance, worker, time, uses, parts) for worker in range(workers) for time in times]
    return capture


def score(seed):
    """What happened to one drawn server, as `simulator.score` gives it."""
    server = generator.draw(seed)
    analysis, leak = Analysis(capture_of(server, seed)), server.leak
    leaks = [one for one in analysis.findings if one.verdict == "leak"]
    found = [one for one in leaks if leak and any(frame.function == f"use_{leak.line}" for frame in one.stack)]
    rate = len(leaks) == len(found) == 1 and found[0].rate.per_request
    is_measured = (
        rate
        and set(found[0].labels) == set(map(simulator.label_name, leak.labels))
        and found[0].rate.attribution == "direct"
    )
    counts = simulator.counted(server, analysis, found, is_measured)
    return counts + Counter(["one finding"] * (len(leaks) == len(found) == 1))


SHARES = simulator.SHARES | {"Leaks found with no other leak beside them": ("one finding", "found")}
