"""The one place where a measurement and the notes on it become a verdict."""

import enum
from collections.abc import Collection

from ..stats.model import Reason


class Note(enum.Enum):
    """Something that is known about a case, beyond the shape of its growth."""

    FREED_WITH_CONNECTIONS = "freed-with-connections"
    FOLLOWS_CONNECTIONS = "follows-connections"
    GARBAGE = "garbage"
    RELEASED = "released"
    HAS_A_LIMIT = "has-a-limit"
    MAY_REPLACE_UNSEEN = "may-replace-unseen"
    MAY_BE_WARMING = "may-be-warming"
    MAY_BE_GARBAGE = "may-be-garbage"
    MAY_BE_FULL = "may-be-full"
    STATES_A_LIMIT = "states-a-limit"
    FITS_ATTRIBUTE_CACHE = "fits-attribute-cache"
    STOPPED_WITH_THE_WORK = "stopped-with-the-work"
    ITEMS_KEEP_PACE = "items-keep-pace"


_ANY, _GROWING, _A_LEAK = ("leak", "undecided", "bounded"), ("leak", "undecided"), ("leak",)
RULES: tuple[tuple[Note, tuple[str, ...], Reason], ...] = (
    # What explains the growth comes first,
    (Note.FREED_WITH_CONNECTIONS, _ANY, Reason.CONNECTIONS),
    (Note.GARBAGE, _ANY, Reason.GARBAGE),
    (Note.HAS_A_LIMIT, _GROWING, Reason.LIMITED),
    (Note.RELEASED, _GROWING, Reason.RELEASED),
    # and then what only casts doubt.
    (Note.FOLLOWS_CONNECTIONS, _ANY, Reason.STILL_CONNECTED),
    (Note.MAY_REPLACE_UNSEEN, _A_LEAK, Reason.MAYBE_REPLACING),
    (Note.STOPPED_WITH_THE_WORK, _A_LEAK, Reason.IDLE),
    (Note.MAY_BE_WARMING, _A_LEAK, Reason.MAYBE_WARMING),
    (Note.MAY_BE_GARBAGE, _GROWING, Reason.MAYBE_GARBAGE),
    (Note.STATES_A_LIMIT, _A_LEAK, Reason.MAYBE_LIMITED),
    (Note.MAY_BE_FULL, _A_LEAK, Reason.THIN),
    (Note.FITS_ATTRIBUTE_CACHE, _A_LEAK, Reason.MAYBE_NAMES),
    (Note.ITEMS_KEEP_PACE, ("bounded",), Reason.THIN),
)
"""A note, the measured verdicts that it overrules, and what it makes of them. The first that applies decides."""


def decide(measured: Reason, notes: Collection[Note]) -> Reason:
    return next(
        (reason for note, overruled, reason in RULES if note in notes and measured.verdict in overruled), measured
    )
