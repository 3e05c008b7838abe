"""Rows with no main holder, of which some were garbage while serving and others only at shutdown."""

from types import SimpleNamespace

import pytest
from leakblame.analyze.evidence import HeldBy
from leakblame.analyze.growth.inspectors.garbage import _is_garbage_more_than_anything
from leakblame.analyze.holders.describing import unknown

HOLDERS = [HeldBy(status="garbage"), unknown("shut-down"), HeldBy(status="held", path="app.KEPT[…]")]


@pytest.mark.parametrize(
    ("shares", "may_be_garbage"),
    [((0.3, 0.45, 0.25), True), ((0.25, 0.45, 0.3), False), ((0.05, 0.95, 0), False), ((0, 1, 0), False)],
)
def test_only_what_was_found_while_serving_decides(shares, may_be_garbage):
    """The table of holders is a stand-in. What `main` keeps is garbage at shutdown too, and must stay a leak."""
    largest_first = sorted(enumerate(shares), key=lambda one: -one[1])
    holders = SimpleNamespace(
        shares=lambda rows: {number: share for number, share in largest_first if share},
        number_of=HOLDERS.index,
        held_by=HOLDERS.__getitem__,
    )
    assert _is_garbage_more_than_anything(SimpleNamespace(holders=holders), None) == may_be_garbage
