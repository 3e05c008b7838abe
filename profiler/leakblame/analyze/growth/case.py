"""A case: a set of rows that are judged together, with what was measured and noted about them."""

import functools
from dataclasses import dataclass, replace

from ...capture.format.image import Array
from ..stats.grouping import joined
from ..stats.intervals import Estimate
from ..stats.model import Reading, Reason
from ..stats.rates import NO_LABEL, Share
from ..tables.progress import Axis
from .decide import Note, decide

_LABELS_SHARE = 0.95
"""A case's labels are the largest that together have this share of its growth, so that stray rows add none."""


@dataclass(frozen=True, eq=False)
class Case:
    rows: Array
    """Indices into Lifetimes."""
    axis: Axis
    reading: Reading
    shares: tuple[Share, ...] = ()
    """Each label's part of the growth, largest first."""
    is_container: bool = False
    """Whether the rows are the ever larger tables of one list, dict or vector."""
    stack_ends_at: int | None = None
    """The chain of callers at which the case's stack is cut off, when the rows have many sites."""
    along: tuple["Case", ...] = ()
    """Other cases that have the same cause, and are reported in this one's finding."""
    notes: frozenset[Note] = frozenset()

    @functools.cached_property
    def reason(self) -> Reason:
        return decide(self.reading.reason, self.notes)

    @property
    def grew_like_a_leak(self) -> bool:
        """Whether it was measured as a leak, whatever else has been found that could explain it."""
        return self.reading.reason.verdict == "leak"

    @property
    def verdict(self) -> str:
        return self.reason.verdict

    @property
    def growth(self) -> Estimate:
        """Bytes in a whole run, at the current rate."""
        return self.reading.growth or sum((share.growth for share in self.shares), Estimate())

    @property
    def labels(self) -> tuple[int, ...]:
        """The labels that nearly all of the growth comes from."""
        labelled = [share for share in self.shares if share.label != NO_LABEL]
        if not self.shares:
            return self.axis.labels
        wanted, found = _LABELS_SHARE * sum(share.growth.value for share in labelled), []
        for share in labelled:
            if wanted > 0:
                found.append(share.label)
                wanted -= share.growth.value
        return tuple(sorted(found))

    def noting(self, *notes: Note) -> "Case":
        return replace(self, notes=self.notes.union(notes)) if notes else self

    def joined_by(self, *others: "Case") -> "Case":
        return replace(self, along=(*self.along, *others))

    def with_others(self) -> list["Case"]:
        return [self, *(case for other in self.along for case in other.with_others())]

    @property
    def all_rows(self) -> Array:
        return joined([one.rows for one in self.with_others()]) if self.along else self.rows
