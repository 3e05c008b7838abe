"""Reads a request log's times. Where the spelling leaves the day or the zone open, the capture's time settles it."""

import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...errors import LeakblameError
from ...sizes import format_duration
from ..image import Array

_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH = (20_000, 80_000), 25_569
_SLACK = 2
_ZONE = r"(?i):\d\d(?:[.,]\d+)? *(?:[ap]m)? *(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)(?: \d{4})?$"


def numbers(column: "pd.Series[str]") -> Array:
    """A last comma or point is the decimal one, unless the same mark comes twice."""
    text = column.str.replace(r"[\s'_\u00a0\u202f]", "", regex=True)
    text = text.where(
        ~text.str.fullmatch(r"\d{1,3}(?:(?:,\d{3}){2,}|(?:\.\d{3}){2,})"), text.str.replace(r"[.,]", "", regex=True)
    )
    text = text.str.replace(r"[.,](?=\d{3}[.,])", "", regex=True).str.replace(",", ".")
    return np.asarray(pd.to_numeric(text, errors="coerce"), float)


def _dates(column: "pd.Series[str]") -> Iterator[Array]:
    spellings, inverse = np.unique(column.to_numpy(str), return_inverse=True)
    text = pd.Series(spellings).str.strip("[]").str.replace(r"(/\d{4}):", r"\1 ", regex=True)
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    iso = text.str.match(r"\d{4}-\d\d-\d\d").mean() > 0.5
    for day_first in (False,) if iso else (False, True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = pd.to_datetime(
                text, format="ISO8601" if iso else "mixed", dayfirst=day_first, utc=True, errors="coerce"
            )
            if iso and parsed.isna().mean() > 0.5:
                parsed = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
        yield np.asarray((parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)[inverse]


def _readings(column: "pd.Series[str]", began: float) -> Iterator[Array]:
    """Seconds since 1970, by each way that the column can be read."""
    figures, local = numbers(column[:1000]), time.localtime(began).tm_gmtoff
    if np.isfinite(figures).mean() > 0.5:
        typical = float(np.nanmedian(figures))
        if not _SPREADSHEET_DAYS[0] < typical < _SPREADSHEET_DAYS[1]:
            yield numbers(column) / 1000.0 ** max(round(np.log10(max(typical, 1) / 1.7e9) / 3), 0)
            return
        readings = [(numbers(column) - _SPREADSHEET_EPOCH) * 86400]
    else:
        readings = list(_dates(column))
    zoned = column.str.strip("[]").str.contains(_ZONE).to_numpy()
    for reading in readings:
        yield from (reading, np.where(zoned, reading, reading - local))


def seconds(column: "pd.Series[str]", began: float, lasted: float, name: str) -> Array:
    """Since the capture began; NaN where a row has no time."""
    readings = [reading - began for reading in _readings(column, began)]
    readings = [reading for reading in readings if np.isfinite(reading).mean() > 0.5]
    if not readings:
        example = next(iter(column[column != ""]), "")
        raise LeakblameError(
            f"the times in {name}, such as {example!r}, cannot be read. Write them like 2026-01-31T14:05:09.250Z."
        )
    inside = [int(((reading > -_SLACK) & (reading < lasted + _SLACK)).sum()) for reading in readings]
    best = readings[int(np.argmax(inside))]
    if not max(inside):
        gap = min((float(np.nanmedian(reading)) - lasted / 2 for reading in readings), key=abs)
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(began))
        raise LeakblameError(
            f"{name} does not overlap the capture, which began at {when} and "
            f"lasted {format_duration(lasted)}: the log is "
            f"{format_duration(abs(gap))} {'later' if gap > 0 else 'earlier'}. "
            "Check that it is this run's, its clock and its "
            "time zone: times without a zone are read as UTC or as the zone in TZ."
        )
    for reading, count in zip(readings, inside, strict=True):
        if count > 0.9 * max(inside) and not np.array_equal(reading, best, equal_nan=True):
            raise LeakblameError(
                f"the times in {name} fit the capture in more than one zone or day order. "
                "Write them like 2026-01-31T14:05:09Z, or set TZ=UTC."
            )
    return best
