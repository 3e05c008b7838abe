"""Turns a log's lines into a table with one row for each request and one column for each role."""

import csv
import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import pandas as pd

from ...errors import LeakblameError
from . import forms, lines
from .fields import has_a_time, has_an_id, plain, role_name, role_of
from .lines import Line

_MOST_TITLE_LINES = 30
_WRAPPERS_TIME = "the container's time"
_OF_A_REQUEST = ("label", "method", "status", "duration")
_STARTS = r"(?i)(?<![a-z])(?:start(?:ed|ing)?|beg[ia]n|received|incoming)(?![a-z])"
_FINISHES = r"(?i)(?<![a-z])(?:finish(?:ed)?|completed?|end(?:ed)?|done|handled|served|response|sent)(?![a-z])"
_FINER_THAN_SECONDS = r"[.,]\d|^\d{13,}$"
_TEMPLATES = ("label", "route", "model", "modelname")
_AS_MANY = 0.9

Finish = Literal["status", "result", "message"]
"""In a log with several lines for each request, what marks the line that finishes one."""


def _bad_csv(source: lines.Source, error: csv.Error) -> LeakblameError:
    return LeakblameError(f"{source.path} is not valid CSV: {error}. Look for an unmatched quote.")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    def rows_in(self, source: lines.Source) -> Iterator[Line]:
        """The lines after the header, with those of one quoted field joined, so that no batch ends inside one."""
        following = itertools.islice(source, self.line + 1, None)

        def taking(taken: list[Line]) -> Iterator[str]:
            yield taken[0].text
            for line in following:
                taken.append(line)
                yield line.text

        for line in following:
            if '"' in line.text:
                try:
                    next(csv.reader(taking(taken := [line]), delimiter=self.separator, skipinitialspace=True))
                except csv.Error as error:
                    raise _bad_csv(source, error) from None
                line = taken[-1]._replace(text=" ".join(one.text for one in taken))
            yield line

    def split(self, source: lines.Source, found: list[Line]) -> list[list[str]]:
        names = self.names
        try:
            rows = list(csv.reader((one.text for one in found), delimiter=self.separator, skipinitialspace=True))
        except csv.Error as error:
            raise _bad_csv(source, error) from None
        if rows and not found[-1].is_finished and len(rows[-1]) < min(map(len, [names, *rows[-2:-1]])):
            rows.pop()
        return [(row + [""] * len(names))[: len(names)] for row in rows if row != names and "".join(row).strip()]


def find_header(source: lines.Source) -> _Header | None:
    """Finds a CSV header among the first lines: one that names a column of times, or else one of IDs."""
    first = list(itertools.islice(source, _MOST_TITLE_LINES))
    for is_a_header, (at, line) in itertools.product((has_a_time, has_an_id), enumerate(first)):
        separator = max(",;\t|", key=line.text.count)
        names = next(csv.reader([line.text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
        if len(names) > 1 and is_a_header(names) and not forms.parse(line.text):
            return _Header(at, separator, names)
    return None


def no_such_field(source: lines.Source, label_field: str) -> LeakblameError:
    return LeakblameError(f"{source.path} has no field {label_field!r}. Give --log-label a name as it is in the log.")


def is_the_label(name: str, label_field: str | None) -> bool:
    return label_field is not None and plain(label_field) in (plain(name), plain(name.rpartition(".")[2]))


def _with_a_status(records: list[forms.Record]) -> int:
    names = {name for name in set().union(*records) if role_name(name) == "status"}
    return sum(not names.isdisjoint(record) for record in records)


def _by_form(found: list[Line], label_field: str | None) -> dict[str, list[forms.Record]]:
    by_form: dict[str, list[forms.Record]] = {"json": [], "logfmt": [], "access": []}
    for line in found:
        if (parsed := forms.parse(line.text)) and parsed.form in by_form:
            record = {
                name: text for name, text in parsed.record.items() if role_of(name) or is_the_label(name, label_field)
            }
            by_form[parsed.form].append(record | {_WRAPPERS_TIME: line.time} if line.time else record)
    return by_form


def _form_of_requests(by_form: dict[str, list[forms.Record]]) -> str:
    """Chooses the form of line that describes the requests, which is the one with the most statuses.

    Lines in other forms are the application's own, or repeat the same requests. If two forms have about as many, a form
    with named fields wins over access lines.
    """
    timed = [form for form, some in by_form.items() if any(_WRAPPERS_TIME in one or has_a_time([*one]) for one in some)]
    counts = [_with_a_status(by_form[form]) for form in timed]
    counts = counts if any(counts) else [len(by_form[form]) for form in timed]
    return next((form for form, count in zip(timed, counts, strict=True) if count >= _AS_MANY * max(counts)), "")


def _candidates(fields: pd.DataFrame, label_field: str | None) -> dict[str, list[str]]:
    """For each role, the fields that have it, likeliest first."""
    candidates: dict[str, list[tuple[int, str]]] = {}
    for name in map(str, fields.columns):
        if is_the_label(name, label_field):
            candidates.setdefault("chosen", []).append((len(name), name))
        elif found := role_of(name):
            candidates.setdefault(found[0], []).append((found[1], name))
    if label_field is not None:
        candidates["label"] = candidates.pop("chosen", [])
    return {role: [name for _, name in sorted(several)] for role, several in candidates.items() if several}


def _best_filled(fields: pd.DataFrame, names: list[str]) -> str:
    """The first of the fields `names` that is filled in at least half as often as the fullest of them."""
    filled = {name: (fields[name] != "").sum() for name in names}
    return next(name for name in filled if filled[name] >= max(filled.values()) / 2)


def _has_a_fine_time(rows: pd.DataFrame) -> bool:
    """Whether the lines have their own times with fractions of a second. Those are better than a container's
    timestamps, which only say when a line was flushed."""
    roles = ["end", "start"] if "duration" in rows else ["end"]
    return any(role in rows and rows[role].str.contains(_FINER_THAN_SECONDS).any() for role in roles)


def _has_any(rows: pd.DataFrame, *roles: str) -> "pd.Series[bool]":
    return (rows[[role for role in roles if role in rows]] != "").any(axis=1)


def _have_the_others_ids(rows: pd.DataFrame, chosen: "pd.Series[bool]") -> bool:
    """Whether other lines have IDs, and nearly all of those are also on a chosen line."""
    if "id" not in rows:
        return False
    others = rows["id"][~chosen & (rows["id"] != "")]
    return bool(len(others) and others.isin(rows["id"][chosen]).mean() >= _AS_MANY)


def _starts_and_finishes(rows: pd.DataFrame) -> tuple["pd.Series[bool]", "pd.Series[bool]"]:
    """Two masks, of the lines that start a request and of those that finish one, judged mainly by their messages."""
    words, has_result = rows["message"].str.replace(r"/\S*", "", regex=True), _has_any(rows, "status", "duration")
    ends = has_result | words.str.contains(_FINISHES)
    return words.str.contains(_STARTS) & ~ends, ends


def _mark_of_a_finish(rows: pd.DataFrame) -> Finish | None:
    """Works out what marks a request's last line. Returns None if each request has a single line."""
    has_status, has_result = _has_any(rows, "status"), _has_any(rows, "status", "duration")
    if _have_the_others_ids(rows, has_status):
        return "status"
    if "message" in rows:
        starts, ends = _starts_and_finishes(rows)
        if starts.any() and ends.sum() >= _AS_MANY * starts.sum():
            return "message"
    # Some logs give a status only for failures, so a line without one may still be a whole request.
    if "id" in rows and (rows["id"][~has_result] != "").any():
        return "result" if _have_the_others_ids(rows, has_result) else None
    without = (~has_result & _has_any(rows, *_OF_A_REQUEST)).sum()
    return "result" if "duration" in rows and _AS_MANY * without <= (rows["duration"] != "").sum() else None


def _lacks_starts(rows: pd.DataFrame) -> bool:
    return "end" in rows and not {"start", "duration"} & set(rows)


class Table:
    """A log as batches of rows, one row for each request. How to parse it is decided from a sample of its lines.

    There is a column of text for each role, which is empty where a request has no such field.
    """

    def __init__(self, source: lines.Source, label_field: str | None) -> None:
        self._source, self._label_field = source, label_field
        self.names: dict[str, str] = {}
        """For each role, the log's own name for the field that has it."""
        self.skipped = 0
        """The number of lines that were not requests, or were only the start of one."""
        self._header = find_header(source)
        found = lines.sample(self._lines())
        self._form = "" if self._header else _form_of_requests(_by_form(found, label_field))
        self._takes_wrappers_time = False
        fields = self._fields(found)
        rows = self._by_role(fields)
        if _WRAPPERS_TIME in fields and not _has_a_fine_time(rows):  # the container's is finer, and has a zone
            self._takes_wrappers_time, self.names["end"] = True, _WRAPPERS_TIME
            rows = self._by_role(fields)
        if not {"end", "start", "date"} & set(rows):
            raise LeakblameError(
                f"{source.path} has no column of times. Give JSON Lines, logfmt or CSV with a field named time, or an "
                "access log with times. For a container's, add --timestamps to `kubectl logs` or `docker logs`. "
                "A log needs no times only if its request_id has the capture's IDs."
            )
        if label_field is not None and "label" not in self.names:
            raise no_such_field(source, label_field)
        self._finish = _mark_of_a_finish(rows)
        self._has_other_lines = not self._header and bool(_has_any(rows, *_OF_A_REQUEST).any())
        self._unfinished = rows[:0]
        self.sample = self._requests(rows)
        self._unfinished = rows[:0]

    def _lines(self) -> Iterator[Line]:
        return self._header.rows_in(self._source) if self._header else iter(self._source)

    def _fields(self, found: list[Line]) -> pd.DataFrame:
        if self._header:
            fields = pd.DataFrame(self._header.split(self._source, found), columns=self._header.names)
        else:
            fields = pd.DataFrame(_by_form(found, self._label_field).get(self._form, []))
        return fields.loc[:, ~fields.columns.duplicated()].fillna("").astype(str)

    def _by_role(self, fields: pd.DataFrame) -> pd.DataFrame:
        candidates = _candidates(fields, self._label_field)
        for role in candidates.keys() - self.names.keys():  # even one that the sample lacked
            self.names[role] = _best_filled(fields, candidates[role])
        nothing = pd.Series("", fields.index, dtype=str)
        rows = pd.DataFrame({role: fields.get(name, nothing).str.strip() for role, name in self.names.items()})
        # A request with no route or model may have a path.
        for name in [self.names["label"], *candidates.get("label", [])] if "label" in rows else ():
            text, is_a_template = fields.get(name, nothing).str.strip(), plain(name.rpartition(".")[2]) in _TEMPLATES
            rows["label"] = rows["label"].where(rows["label"] != "", text)
            if is_a_template or self._label_field:
                rows["template"] = text.where(text != "", rows.get("template", nothing))
        return rows.drop(columns=["start", "date"], errors="ignore") if self._takes_wrappers_time else rows

    def _with_what_their_starts_say(self, rows: pd.DataFrame, is_finish: "pd.Series[bool]") -> pd.DataFrame:
        finished = rows[is_finish].copy()
        if "id" not in rows:
            return finished
        starts = pd.concat([self._unfinished, rows[~is_finish & (rows["id"] != "")]], ignore_index=True).fillna("")
        if not len(starts):
            return finished.assign(start=finished["end"]) if _lacks_starts(rows) else finished
        # The calls of one trace have one ID. Each start line that names a route begins the next of them.
        names_a_route = _has_any(starts, "label")
        call = (names_a_route.groupby(starts["id"]).cumsum() - 1).clip(lower=0)
        of_starts = (starts["id"] + " " + call.astype(str)).astype(object)
        of_finishes = (finished["id"] + " " + finished.groupby("id").cumcount().astype(str)).astype(object)
        self._unfinished = starts[~of_starts.isin(of_finishes)][-lines.LINES_IN_A_BATCH :]
        earlier = starts.replace("", None).groupby(of_starts).first()
        for role in {"label", "template", "method"} & set(rows):
            at_the_start = of_finishes.map(earlier[role]).astype(object).fillna("")
            finished[role] = finished[role].where(finished[role] != "", at_the_start)
        if _lacks_starts(rows):
            finished["start"] = of_finishes.map(earlier["end"]).astype(object).fillna(finished["end"])
        return finished

    def _requests(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Reduces rows of log lines to one row for each request."""
        if self._finish == "message":
            rows = self._with_what_their_starts_say(rows, _starts_and_finishes(rows)[1])
        elif self._finish:
            roles = ["status"] if self._finish == "status" else ["status", "duration"]
            rows = self._with_what_their_starts_say(rows, _has_any(rows, *roles))
        rows = rows[_has_any(rows, *_OF_A_REQUEST)] if self._has_other_lines else rows
        return rows.reset_index(drop=True)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for batch in lines.batches(self._lines()):
            fields = self._fields(batch)
            rows = self._requests(self._by_role(fields)) if len(fields) else fields
            self.skipped += len(fields if self._header else batch) - len(rows)
            if len(rows):
                yield rows
