"""Reads a request log's times. If their zone or their order of day and month is ambiguous, the capture's own time
decides."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import LeakblameError
from ...sizes import format_duration
from ..format.image import Array

_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH = (20_000, 80_000), 25_569
READINGS = 4
_ZONE = r"(?i):\d\d(?:[.,]\d+)? *(?:[ap]m)? *(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)(?: \d{4})?$"


def numbers(column: "pd.Series[str]") -> Array:
    """Parses numbers in any locale's style, giving NaN for other text. The last comma or point is the decimal mark,
    unless the same mark appears twice."""
    text = column.str.replace(r"[\s'_\u00a0\u202f]", "", regex=True)
    text = text.where(
        ~text.str.fullmatch(r"\d{1,3}(?:(?:,\d{3}){2,}|(?:\.\d{3}){2,})"), text.str.replace(r"[.,]", "", regex=True)
    )
    text = text.str.replace(r"[.,](?=\d{3}[.,])", "", regex=True).str.replace(",", ".")
    return np.asarray(pd.to_numeric(text, errors="coerce"), float)


def _dates(column: "pd.Series[str]", format: str) -> Iterator[Array]:
    """Yields the dates as seconds since 1970, read with the month first. Unless the year comes first, it then yields
    them read with the day first."""
    inverse, spellings = pd.factorize(column)
    text = pd.Series(spellings).str.strip("[]").str.replace(r"(/\d{4}):", r"\1 ", regex=True)
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    for day_first in (False, True) if format == "any" else (False,):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            spelling = "ISO8601" if format == "ISO8601" else "mixed"
            parsed = pd.to_datetime(text, format=spelling, dayfirst=day_first, utc=True, errors="coerce")
        yield np.asarray((parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)[inverse]


class Times:
    """Parses one column of times. Their format is decided from a sample of the column."""

    def __init__(self, sample: "pd.Series[str]", began: float, path: Path) -> None:
        self._began, self._typical, self._format = began, None, "any"
        if np.isfinite(figures := numbers(sample[:1000])).mean() > 0.5:
            self._typical = float(np.nanmedian(figures))
        elif sample.str.match(r"\[?\d{4}-\d\d-\d\d").mean() > 0.5:
            self._format = "ISO8601" if np.isfinite(next(_dates(sample, "ISO8601"))).mean() > 0.5 else "year first"
        self.of_the_sample = self.readings(sample)
        if not any(np.isfinite(reading).mean() > 0.5 for reading in self.of_the_sample):
            example = next(iter(sample[sample != ""]), "")[:64]
            raise LeakblameError(
                f"the times in {path}, such as {example!r}, cannot be read. Write them like 2026-01-31T14:05:09.250Z."
            )

    def readings(self, column: "pd.Series[str]") -> list[Array]:
        """The times as seconds since the capture began, under each of the READINGS interpretations: month first or day
        first, each in UTC and in the local zone.

        The readings are equal where the format is unambiguous, and NaN where a row has no time.
        """
        if self._typical is None:
            days = list(_dates(column, self._format))
        elif _SPREADSHEET_DAYS[0] < self._typical < _SPREADSHEET_DAYS[1]:
            days = [(numbers(column) - _SPREADSHEET_EPOCH) * 86400]
        else:
            unit = 1000.0 ** max(round(np.log10(max(self._typical, 1) / 1.7e9) / 3), 0)
            return [numbers(column) / unit - self._began] * READINGS
        zoned = column.str.strip("[]").str.contains(_ZONE).to_numpy()
        offsets = 0, np.where(zoned, 0, time.localtime(self._began).tm_gmtoff)
        return [day - self._began - offset for day in (days[0], days[-1]) for offset in offsets]

    def no_overlap(self, lasted: float, path: Path) -> LeakblameError:
        readable = (reading for reading in self.of_the_sample if np.isfinite(reading).mean() > 0.5)
        gap = min((float(np.nanmedian(reading)) - lasted / 2 for reading in readable), key=abs)
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self._began))
        return LeakblameError(
            f"{path} does not overlap the capture, which began at {when} and lasted {format_duration(lasted)}: "
            f"the log is {format_duration(abs(gap))} {'later' if gap > 0 else 'earlier'}. Check that it is this "
            "run's, its clock and its time zone: times without a zone are read as UTC or as the zone in TZ."
        )
