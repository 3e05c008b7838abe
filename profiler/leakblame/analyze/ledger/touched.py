"""How much of each large heap block is resident."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ..stats.grouping import groups
from ..tables.lifetimes import TIME_TO_TOUCH, Lifetimes
from ..tables.pages import Pages
from .entries import Ledger

_SPANS_PAGES = 16 << 10
"""A block of this size may have pages that were never touched, and that the kernel has not charged."""


def resident_shares(lifetimes: Lifetimes, ledger: Ledger) -> Array:
    """For each row, the share of it that is resident. A heap block that the last snapshot of its process did not
    see is taken to be like those from its stack that it did."""
    capture = lifetimes.capture
    large = np.flatnonzero((lifetimes.kind == Kind.HEAP) & (lifetimes.size >= _SPANS_PAGES))
    shares, known = np.ones(len(lifetimes.index)), np.zeros(len(lifetimes.index), bool)
    newest = {at: entry for entry in ledger.entries for at in entry.processes}
    for rows in groups(lifetimes.process[large], large):
        if entry := newest.get(index := int(lifetimes.process[rows[0]])):
            seen = next(one for one in entry.snapshot.processes if one.pid == capture.processes[index].pid)
            rows = rows[(lifetimes.born[rows] < seen.time - TIME_TO_TOUCH) & (lifetimes.died[rows] > seen.time)]
            pages, address = Pages(seen.pieces), capture.rows["address"][lifetimes.index[rows]]
            resident = pages.mapped(address, lifetimes.size[rows])
            shares[rows], known[rows] = np.minimum(resident / lifetimes.size[rows], 1), True
    stack = np.unique(lifetimes.stack[large], return_inverse=True)[1]
    total, count = np.bincount(stack, (shares * known)[large]), np.bincount(stack, known[large])
    shares[large] = np.where(known[large], shares[large], np.where(count, total / np.maximum(count, 1), 1)[stack])
    return shares
