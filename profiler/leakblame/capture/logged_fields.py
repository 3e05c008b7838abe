"""What a request log says of the requests that a capture names. It is read for a report, and is never saved."""

from typing import NamedTuple

from .format.image import Array

Value = str | int | float | bool


class LoggedField(NamedTuple):
    """One field, with an entry in each array for each row of the joined log."""

    name: str
    codes: Array
    """Indices into `values`. -1 is for a request that lacks the field."""
    values: list[Value]
    numbers: Array | None = None
    """Set if the values are numbers, with NaN where there is none."""
    is_disputed: Array | None = None
    """Which requests have several lines that differ on it."""
    is_route: bool = False
    is_status: bool = False


class JoinedLog(NamedTuple):
    """A row for each ID that was kept: a fair sample of the log's, and those that the capture has."""

    fields: list[LoggedField]
    row_of: Array
    """For each of the capture's requests, its row, or -1."""
    is_sampled: Array
    """For each row, whether it is part of the fair sample."""
    times: Array | None
    """For each row, a time that is right apart from its zone."""
    grouping: LoggedField | None
    """The field that --log-label names."""
