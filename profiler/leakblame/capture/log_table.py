"""Reads a request log, in any of its three forms, into named columns of text."""

import contextlib
import csv
import json
import re
from pathlib import Path

import charset_normalizer
import pandas as pd

from ..errors import LeakblameError
from ..sizes import GIB

LARGEST = GIB
_MOST_TITLE_LINES = 30
# A column's role, and the names that it goes by, likeliest first. Case, spaces and punctuation are ignored.
NAMES = {
    "end": "end ended endtime endedat finished finishedat timestamp time ts datetime timelocal timeiso8601",
    "start": "start started starttime startedat began received receivedat",
    "date": "date day",
    "id": "requestid xrequestid reqid id traceid",
    "label": "label route model modelname endpoint path uri requesturi url request",
    "method": "method httpmethod requestmethod verb",
    "status": "status statuscode httpstatus responsecode code outcome result",
    "duration": " ".join(
        f"{name}{unit}"
        for unit in ("ms", "us", "ns", "s", "sec", "seconds", "")
        for name in ("duration", "latency", "elapsed", "requesttime", "responsetime")
    ),
}
_ACCESS = re.compile(
    r'\[(?P<time>\d\d?/\w{3}/\d{4}[: ][^\]]+)\] +"(?P<method>[A-Z]+) (?P<path>\S+)[^"]*" (?P<status>\d{3})'
)


def plain(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower().replace("µ", "u"))


def _has_time(names: list[str]) -> bool:
    return bool(set(map(plain, names)) & {*NAMES["end"].split(), *NAMES["start"].split(), "date"})


def _json_lines(lines: list[str]) -> pd.DataFrame:
    records = []
    for line in lines:
        record = None
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(line.strip().rstrip(","), parse_float=str, parse_int=str)
        records.append({plain(name): value for name, value in record.items()} if isinstance(record, dict) else {})
    wanted = set(" ".join(NAMES.values()).split())
    return pd.DataFrame(records, columns=sorted({name for record in records for name in record} & wanted))


def _separated(lines: list[str]) -> pd.DataFrame | None:
    for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
        separator = max(",;\t|", key=line.count)
        names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if len(names) > 1 and _has_time(names):
            rows = csv.reader(lines[at + 1 :], delimiter=separator, skipinitialspace=True)
            filled = [(row + [""] * len(names))[: len(names)] for row in rows if row != names and "".join(row).strip()]
            return pd.DataFrame(filled, columns=[*map(plain, names)])
    return None


def read(path: Path) -> dict[str, "pd.Series[str]"]:
    """By role. Each column keeps the log's own name for it."""
    try:
        if path.stat().st_size > LARGEST:
            raise LeakblameError(f"{path} is over 1 GiB. Cut it down to the time of the capture.")
        text = str(
            charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or ""
        )
        lines = [line for line in re.split("\r\n?|\n", text.lstrip("\ufeff")) if line.strip()]
        with contextlib.suppress(ValueError, RecursionError):
            if text.lstrip().startswith("["):  # one JSON array
                lines = [json.dumps(record) for record in json.loads(text, parse_float=str)]
        start = lines[:_MOST_TITLE_LINES]
        table: pd.DataFrame | None
        if any(line.lstrip().startswith("{") for line in start):
            table = _json_lines(lines)
        elif any(map(_ACCESS.search, start)):
            table = pd.Series(lines).str.extract(_ACCESS)
        else:
            table = _separated(lines)
    except (OSError, csv.Error) as error:
        raise LeakblameError(f"cannot read the request log {path}: {getattr(error, 'strerror', error)}.") from None
    if table is None or not _has_time(list(table.columns)):
        raise LeakblameError(
            f"{path} has no column of times. Give JSON Lines or CSV with a field named time, "
            "or an access log in the common format."
        )
    table = table.loc[:, ~table.columns.duplicated()]
    chosen = {role: next((name for name in names.split() if name in table), None) for role, names in NAMES.items()}
    return {role: table[name].fillna("").astype(str).str.strip() for role, name in chosen.items() if name}
