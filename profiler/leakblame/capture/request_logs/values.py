"""Turns the texts that a log has for each request into fields that can be compared."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd

from ..format.image import Array
from ..logged_fields import LoggedField, Value
from . import privacy
from .fields import role_name
from .forms import Record
from .times import numbers

DISPUTED = "\1"
"""Stands for the value of a field on which the lines with one ID differ, as a task's attempts may."""
_A_FIELDS_NAME = re.compile(r"[\w@][\w .:/@()\[\]-]{0,99}")
_QUERY = re.compile(r"\?([^\s?=]*=\S*)")
_MOST_PARAMETERS = 50
_NOT_THE_REQUESTS_OWN = ("start", "end", "date", "id", "duration")
"""Times and IDs mark out any request. So may a duration, as taking a sample makes a request slower."""
_NOTHING = ("", "-", "null")
_GROUPED_DIGITS = r"[1-9]\d{0,2}(?:[.,]\d{3})+"
_MOSTLY_NUMBERS = 0.95
_LARGEST = 1e15


def valid(text: str) -> str:
    """JSON can spell half a character, which no later step could encode."""
    return text.strip().encode(errors="replace").decode()


def _with_parameters(record: Record) -> Iterator[tuple[str, str]]:
    """The record's fields, with each parameter of a URL's query as one more, and not as part of the URL."""
    for name, text in record.items():
        is_only_a_query = name.lower().endswith(("query", "query_string", "querystring")) and "=" in text
        if match := _QUERY.search(text := f"?{text.lstrip('?')}" if is_only_a_query else text):
            yield from ((f"query.{key}", value) for key, value in parse_qsl(match[1])[:_MOST_PARAMETERS])
        yield name, text[: match.start()] if match else text


def comparable(record: Record) -> Iterator[tuple[str, str]]:
    """A value that is withheld gives its length as a field too, as that of a prompt often matters."""
    for name, raw in _with_parameters(record):
        if not _A_FIELDS_NAME.fullmatch(name) or role_name(name) in _NOT_THE_REQUESTS_OWN:
            continue
        if (text := valid(raw)).lower() not in _NOTHING:
            yield name, (kept := privacy.kept(name, text))
            if privacy.is_withheld(kept):
                yield f"len({name})", str(len(text))


def _as_numbers(texts: "pd.Series[str]") -> Array:
    """4,000 is four thousand in a column whose other values are whole numbers up to the hundreds."""
    is_grouped, is_whole = texts.str.fullmatch(_GROUPED_DIGITS), texts.str.fullmatch(r"\d{1,3}")
    if (is_grouped | is_whole).all() and texts[is_whole].str.len().max() == 3:
        texts = texts.str.replace(r"[.,]", "", regex=True)
    figures = numbers(texts)
    return np.where((abs(figures) < _LARGEST) & ~texts.str.match(r"0\d|.*\d_\d|(?:.*\.){2}\d{1,2}$"), figures, np.nan)


def _value(text: str, figure: float) -> Value:
    """A number only if it is written as that number would be, so that version 3.10 stays what the log has."""
    if privacy.is_withheld(text):
        return privacy.WITHHELD
    if text in (f"{figure:.0f}", str(figure)) and not np.isnan(figure):
        return figure if "." in text or "e" in text else int(figure)
    return {"true": True, "false": False}.get(text.lower(), text)


def field(name: str, texts: list[str | None]) -> LoggedField:
    is_disputed = np.array([text == DISPUTED for text in texts])
    places = {text: at for at, text in enumerate(dict.fromkeys(filter(None, texts)))}
    codes, role = np.array([places[text] if text else -1 for text in texts]), role_name(name)
    figures = _as_numbers(pd.Series(["" if privacy.is_withheld(text) else text for text in places], dtype=str))
    of_rows = np.append(figures, np.nan)[codes]
    is_numeric = np.isfinite(of_rows).sum() >= max(_MOSTLY_NUMBERS * ((codes >= 0) & ~is_disputed).sum(), 1)
    return LoggedField(
        name,
        codes,
        [
            "(several)" if text == DISPUTED else _value(text, one)
            for text, one in zip(places, figures.tolist(), strict=True)
        ],
        of_rows if is_numeric and role != "status" else None,
        is_disputed,
        is_route=role == "label",
        is_status=role == "status",
    )
