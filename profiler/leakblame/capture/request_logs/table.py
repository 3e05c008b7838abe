"""Turns a log's lines into a table with one row for each request and one column for each role."""

import csv
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ...errors import LeakblameError
from . import forms, lines
from .fields import has_a_time, plain, role_of
from .lines import Line

_MOST_TITLE_LINES = 30
_WRAPPERS_TIME = "the container's time"
_OF_A_REQUEST = ("label", "method", "status", "duration")
_STARTS = r"(?i)(?<![a-z])(?:start(?:ed|ing)?|beg[ia]n|received|incoming)(?![a-z])"
_FINISHES = r"(?i)(?<![a-z])(?:finish(?:ed)?|completed?|end(?:ed)?|done|handled|served|response|sent)(?![a-z])"
_AS_MANY = 0.9


@dataclass
class Table:
    rows: pd.DataFrame
    """Texts by role, empty where a request lacks one."""
    names: dict[str, str]
    """For each role, the log's own name for the field that has it."""
    skipped: int
    """Lines that are no requests, or only the start of one."""


def _separated(found: list[Line]) -> pd.DataFrame | None:
    """None unless one of the first lines is a header with a time in it."""
    for at, line in enumerate(found[:_MOST_TITLE_LINES]):
        separator = max(",;\t|", key=line.text.count)
        names = next(csv.reader([line.text], delimiter=separator, skipinitialspace=True))
        if len(names) > 1 and has_a_time(names) and not forms.parse(line.text):
            rows = list(csv.reader((one.text for one in found[at + 1 :]), delimiter=separator, skipinitialspace=True))
            if rows and not found[-1].is_finished and len(rows[-1]) < min(map(len, [names, *rows[-2:-1]])):
                rows.pop()
            filled = [(row + [""] * len(names))[: len(names)] for row in rows if row != names and "".join(row).strip()]
            return pd.DataFrame(filled, columns=names)
    return None


def _is_the_label(name: str, label_field: str | None) -> bool:
    return label_field is not None and plain(label_field) in (plain(name), plain(name.rpartition(".")[2]))


def _with_a_status(records: list[forms.Record]) -> int:
    names = {name for name in set().union(*records) if (role_of(name) or [""])[0] == "status"}
    return sum(not names.isdisjoint(record) for record in records)


def _records(found: list[Line], label_field: str | None) -> pd.DataFrame:
    """The lines of one form: the requests' own, as statuses tell. The others are the application's, or the same
    requests again. Where two forms have about as many, named fields win over access lines."""
    by_form: dict[str, list[forms.Record]] = {"json": [], "logfmt": [], "access": []}
    for line in found:
        if parsed := forms.parse(line.text):
            record = {
                name: text for name, text in parsed.record.items() if role_of(name) or _is_the_label(name, label_field)
            }
            by_form[parsed.form].append(record | {_WRAPPERS_TIME: line.time} if line.time else record)
    with_times = [some for some in by_form.values() if any(_WRAPPERS_TIME in one or has_a_time([*one]) for one in some)]
    counts = [_with_a_status(some) for some in with_times]
    counts = counts if any(counts) else [len(some) for some in with_times]
    about_as_many = (some for some, count in zip(with_times, counts, strict=True) if count >= _AS_MANY * max(counts))
    return pd.DataFrame(next(about_as_many, []))


def _by_role(fields: pd.DataFrame, label_field: str | None) -> tuple[pd.DataFrame, dict[str, str]]:
    """Of several fields with one role, the likeliest that is filled in at least half as often as any other."""
    fields = fields.loc[:, ~fields.columns.duplicated()].fillna("").astype(str)
    candidates: dict[str, list[tuple[int, str]]] = {}
    for name in map(str, fields.columns):
        if _is_the_label(name, label_field):
            candidates.setdefault("chosen", []).append((len(name), name))
        elif found := role_of(name):
            candidates.setdefault(found[0], []).append((found[1], name))
    if label_field is not None:
        candidates["label"] = candidates.pop("chosen", [])
    names: dict[str, str] = {}
    for role, several in candidates.items():
        filled = {name: (fields[name] != "").sum() for _, name in sorted(several)}
        if filled:
            names[role] = next(name for name in filled if filled[name] >= max(filled.values()) / 2)
    rows = pd.DataFrame({role: fields[name].str.strip() for role, name in names.items()}, index=fields.index)
    for _, name in sorted(candidates.get("label", [])):  # such as a path, where a request has no route or model
        rows["label"] = rows["label"].where(rows["label"] != "", fields[name].str.strip())
    if _WRAPPERS_TIME in fields and ("end" not in rows or not rows["end"].str.contains(r"[.,]\d").any()):
        # It is finer than the line's own, and has a zone.
        rows["end"], names["end"] = fields[_WRAPPERS_TIME], _WRAPPERS_TIME
        rows = rows.drop(columns=["start", "date"], errors="ignore")
    return rows, names


def _has_any(rows: pd.DataFrame, *roles: str) -> "pd.Series[bool]":
    return (rows[[role for role in roles if role in rows]] != "").any(axis=1)


def _have_the_others_ids(rows: pd.DataFrame, chosen: "pd.Series[bool]") -> bool:
    """Whether other lines have IDs, and nearly all of those are also on a chosen line."""
    if "id" not in rows:
        return False
    others = rows["id"][~chosen & (rows["id"] != "")]
    return bool(len(others) and others.isin(rows["id"][chosen]).mean() >= _AS_MANY)


def _finishes(rows: pd.DataFrame) -> "pd.Series[bool] | None":
    """Where each request has several lines, which of them finish one. None if each has a single line."""
    has_status, has_result = _has_any(rows, "status"), _has_any(rows, "status", "duration")
    if _have_the_others_ids(rows, has_status):
        return has_status
    if "message" in rows:
        words = rows["message"].str.replace(r"/\S*", "", regex=True)
        starts, ends = words.str.contains(_STARTS), words.str.contains(_FINISHES)
        starts, ends = starts & ~ends & ~has_result, has_result | ends
        if starts.any() and ends.sum() >= _AS_MANY * starts.sum():
            return ends
    # A status may also be left out of every line but the failures'.
    if "id" in rows and (rows["id"][~has_result] != "").any():
        return has_result if _have_the_others_ids(rows, has_result) else None
    without = (~has_result & _has_any(rows, *_OF_A_REQUEST)).sum()
    return has_result if "duration" in rows and _AS_MANY * without <= (rows["duration"] != "").sum() else None


def _with_what_their_starts_say(rows: pd.DataFrame, is_finish: "pd.Series[bool]") -> pd.DataFrame:
    finished = rows[is_finish].copy()
    if "id" in rows:
        earlier = rows[~is_finish & (rows["id"] != "")].replace("", None).groupby("id").first()
        for role in {"label", "method"} & set(rows):
            at_the_start = finished["id"].map(earlier[role]).astype(object).fillna("")
            finished[role] = finished[role].where(finished[role] != "", at_the_start)
        if "end" in rows and not {"start", "duration"} & set(rows):
            finished["start"] = finished["id"].map(earlier["end"]).astype(object).fillna(finished["end"])
    return finished


def _requests(rows: pd.DataFrame, has_other_lines: bool) -> pd.DataFrame:
    """One row for each. In a separated file every row is about some request."""
    if (is_finish := _finishes(rows)) is not None:
        rows = _with_what_their_starts_say(rows, is_finish)
    is_request = _has_any(rows, *_OF_A_REQUEST)
    return rows[is_request] if has_other_lines and is_request.any() else rows


def read(path: Path, label_field: str | None) -> Table:
    found = list(lines.read(path))
    try:
        separated = _separated(found)
    except csv.Error:
        separated = None
    fields = _records(found, label_field) if separated is None else separated
    rows, names = _by_role(fields, label_field)
    if not {"end", "start", "date"} & set(rows):
        raise LeakblameError(
            f"{path} has no column of times. Give JSON Lines, logfmt or CSV with a field named time, or an access log "
            "with times. For a container's, add --timestamps to `kubectl logs` or `docker logs`."
        )
    if label_field is not None and "label" not in names:
        raise LeakblameError(f"{path} has no field {label_field!r}. Give --log-label a name as it is in the log.")
    rows = _requests(rows, has_other_lines=separated is None).reset_index(drop=True)
    return Table(rows, names, (len(found) if separated is None else len(separated)) - len(rows))
