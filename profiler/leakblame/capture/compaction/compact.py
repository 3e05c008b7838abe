"""Moves the full chunks of a running process's logs into its archive, and hands them back to the shim.

The archive is replaced atomically, and lists the chunks that it includes. Only after that are those chunks marked as
free for reuse. So a kill at any moment leaves every record in the file or the archive, and a reader counts none twice.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..format import chunks, header
from ..format.chunks import LOGS, Chunk
from ..format.image import EVENT, REQUEST, ROW, Array, joined
from ..format.image_file import ImageFile, texts_in
from ..format.layout import Table, TextType
from . import archive, references, rows
from .archive import DTYPES, Archive
from .logs import Wanted, thin_events, thin_ticks

_ROWS_AT_ONCE = 30_000
"""How many rows are held in memory between thinnings, in addition to those that are kept. However large a backlog
compaction has, it must fit in `headroom.LEAST`."""


class Allowance(NamedTuple):
    dead_rows: int
    detail: float
    """How many ticks and events to keep, as a share of the usual number. It is at most 1."""


def _texts(log: Array, frames: Array, inodes: Array) -> Array:
    """The log of texts, without duplicates and without the names of frames and segments that are no longer used."""
    wanted: dict[int, set[int]] = {TextType.FRAME: set(frames.tolist()), TextType.SEGMENT: set(inodes.tolist())}
    kept = {text: record for text, record in texts_in(log.tobytes()) if text.key in wanted.get(text.type, [text.key])}
    return np.frombuffer(b"".join(kept.values()), "u1")


def _full_chunks(file: ImageFile, table: Table) -> list[Chunk]:
    """The table's full chunks that are not yet archived, in order.

    The process may begin a chunk in a part of the file that was already scanned. The list stops before such a missed
    chunk, because the archive records only the last serial number that it includes.
    """
    first = file.archived.serials.get(table, 0) + 1
    return [chunk for serial, chunk in enumerate(file.chunks_of(table)[:-1], first) if chunk.serial == serial]


def _next_archive(file: ImageFile, forgotten: int, now: int, allowance: Allowance, wanted: Wanted) -> Archive:
    """Builds a new archive from the old one and the full chunks.

    The slots of live records are read before the logs. A record only ever moves from a slot to a log, so in this order
    none is missed.
    """
    old, full = file.archived, {table: _full_chunks(file, table) for table in LOGS}

    def log(table: Table) -> Iterator[Array]:
        yield old.tables.get(table, np.zeros(0, DTYPES[table]))
        yield from (file.records_in(chunk, DTYPES[table]) for chunk in full[table])

    def whole(table: Table) -> Array:
        return joined(list(log(table)), DTYPES[table])

    def newer(table: Table) -> Array:
        later = file.chunks_of(table)[len(full[table]) :]
        return joined([file.records_in(chunk, DTYPES[table]) for chunk in later], DTYPES[table])

    live, in_slots = file.records(Table.LIVE_ROWS, ROW), file.records(Table.LIVE_REQUESTS, REQUEST)
    file.refresh()
    at_peaks = [parts for _, parts in file.peaks()]
    thinner = rows.Thinner(allowance.dead_rows, now, serving_until=0, batch=_ROWS_AT_ONCE)
    for part in log(Table.DEAD_ROWS):
        thinner.add(part)
    dead = thinner.rows()
    events = thin_events(whole(Table.EVENTS), wanted, allowance.detail)
    all_events = joined([events, newer(Table.EVENTS)], EVENT)
    users = live[live["id"] != 0], dead, newer(Table.DEAD_ROWS), all_events, *at_peaks
    handles, stacks = (np.concatenate([table[name] for table in users]) for name in ("request", "stack"))
    other_steps = joined([in_slots, newer(Table.ENDED_REQUESTS)], REQUEST)
    # A step that is still in its slot may yet get a row.
    handles = np.append(handles, in_slots["handle"])
    nodes, newer_nodes = whole(Table.NODES), newer(Table.NODES)
    is_forgotten = nodes["id"] <= forgotten
    stacks = np.concatenate([stacks, newer_nodes["parent"]])
    nodes = joined([references.nodes_behind(stacks, nodes[is_forgotten]), nodes[~is_forgotten]], nodes.dtype)
    tables = {
        Table.DEAD_ROWS: dead,
        Table.ENDED_REQUESTS: references.requests_behind(handles, lambda: log(Table.ENDED_REQUESTS), other_steps),
        Table.NODES: nodes,
        Table.TICKS: thin_ticks(whole(Table.TICKS), allowance.detail),
        Table.EVENTS: events,
        Table.TEXTS: _texts(whole(Table.TEXTS), np.append(nodes["frame"], newer_nodes["frame"]), all_events["b"]),
    }
    serials = {int(table): full[table][-1].serial if full[table] else old.serials.get(table, 0) for table in LOGS}
    return Archive(serials, tables, old.is_thinned or thinner.has_thinned)


def compact(path: Path, now: int, allowance: Allowance, wanted: Wanted) -> None:
    with open(path, "r+b", buffering=0) as opened:
        fd = opened.fileno()
        found, old = header.parse(os.pread(fd, header.BYTES, 0)), archive.load(path)
        if not found or old.is_damaged:
            return
        file = ImageFile(fd, found.first_chunk, old)
        new = _next_archive(file, found.forgotten, now, allowance, wanted)
        archive.save(path, new)
        # Never mark a chunk twice: the shim may reuse a marked one at any moment, and its new records would be lost.
        for chunk in chunks.walk(fd, found.first_chunk):
            if new.has(chunk) and not chunk.is_archived:
                chunks.mark_archived(fd, chunk)
