"""How much of a capture is read, and in how much memory."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from ..errors import LeakblameError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AGE_PART = r"(\d{1,9}(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?) ?"

Moment = datetime | timedelta
"""A date or an age. An age counts back from the end of the capture, which is now while it is being recorded."""


@dataclass(frozen=True)
class Scope:
    since: Moment | None = None
    until: Moment | None = None
    most_rows: float = inf
    """The most rows that are read. With more, rows are thinned and processes that have ended are folded."""
    name_frames: bool = True
    """Whether native frames are named from their files.
    Otherwise they have only the names that the capture has kept."""
    bytes_for_names: float = inf
    """The most memory that reading a library's symbols may take."""
    log_label: str | None = None
    """The field of a request log to use as each request's label."""

    @property
    def is_a_part(self) -> bool:
        return self.since is not None or self.until is not None


WHOLE = Scope()


def parse_moment(text: str) -> Moment:
    age = text.strip().lower().removesuffix("ago")
    if re.fullmatch(f"({_AGE_PART}){{1,4}}", age):
        seconds = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_AGE_PART, age))
        return timedelta(seconds=min(seconds, 1e10))
    try:
        return datetime.fromisoformat(re.sub(r" ?(Z|UTC)$", "+00:00", text.strip().upper())).astimezone()
    except (ValueError, OverflowError, OSError):
        raise LeakblameError(
            f"{text!r} is not a time. Write an age like 90s, 15m, 2h or 3d, or a date like '2026-03-14 09:30'."
        ) from None


def seconds_into_run(moment: Moment, started_at: float, length: float) -> float:
    return length - moment.total_seconds() if isinstance(moment, timedelta) else moment.timestamp() - started_at
