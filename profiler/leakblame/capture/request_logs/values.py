"""Turns the texts that a log has for each request into fields that can be compared."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd

from ..format.image import Array
from ..logged_fields import LoggedField, Value
from .fields import role_of
from .forms import Record
from .times import numbers

_LONGEST_VALUE = 100
_CONTENT = re.compile(r"(?i)(?:^|[^a-z])(?:prompts?|inputs?|texts?|body|content|q|query|question|email|args|kwargs)$")
"""A longer text, or what a client wrote, is compared by its length alone."""
_MOST_PARAMETERS = 50
_SECRET_NAME = re.compile(
    r"(?i)authori[sz]ation|cookie|passw|secret|credential|signature|api.?key|access.?key|private.?key|session"
    r"|(?:^|[^a-z])(?:auth|key|jwt|pwd|sig|token)$|(?:access|auth|api|bearer|csrf|id|refresh)token$"
)
_SECRET_VALUE = re.compile(r"(?i:bearer|basic) |eyJ[\w-]{8}|\b[sprg]h?[kpo][-_]\w{16}|://[^/\s]*@")
_NOT_THE_REQUESTS_OWN = ("start", "end", "date", "id", "duration")
"""Times and IDs mark out any request. So may a duration, as taking a sample makes a request slower."""
_NOTHING = ("", "-", "null", "none", "nan")
_GROUPED_DIGITS = r"[1-9]\d{0,2}(?:[.,]\d{3})+"
_MOSTLY_NUMBERS = 0.95


def comparable(record: Record) -> Iterator[tuple[str, str]]:
    """The record's fields, with each parameter of a URL's query as one more. Credentials are left out, so that no
    report can show one."""
    for name, text in record.items():
        text = text.strip()
        if text.lower() in _NOTHING or _SECRET_NAME.search(name) or (role_of(name) or [""])[0] in _NOT_THE_REQUESTS_OWN:
            continue
        is_a_query = name.lower().endswith(("query", "query_string", "querystring")) and "=" in text
        if is_a_query or ("?" in text and text.startswith(("/", "http"))):
            text, _, query = ("", "", text.lstrip("?")) if is_a_query else text.partition("?")
            pairs = parse_qsl(query.replace("?", ""))[:_MOST_PARAMETERS]
            yield from comparable({f"query.{key[:_LONGEST_VALUE]}": value for key, value in pairs})
        if text and not _SECRET_VALUE.search(text[:_LONGEST_VALUE]):
            is_content = len(text) > _LONGEST_VALUE or (_CONTENT.search(name) and not text.isdigit())
            yield (f"len({name})", str(len(text))) if is_content else (name, text)


def _as_numbers(texts: "pd.Series[str]") -> Array:
    """4,000 is four thousand in a column whose other values are whole numbers."""
    is_grouped, is_whole = texts.str.fullmatch(_GROUPED_DIGITS), texts.str.fullmatch(r"\d{1,3}")
    if (is_grouped | is_whole).all() and texts[is_whole].str.len().max() > 1:
        texts = texts.str.replace(r"[.,]", "", regex=True)
    figures = numbers(texts)
    return np.where(np.isfinite(figures) & ~texts.str.match(r"0\d|.*\d_\d|(?:.*\.){2}\d{1,2}$"), figures, np.nan)


def _value(text: str, figure: float) -> Value:
    if not np.isnan(figure):
        return int(figure) if figure.is_integer() else figure
    return {"true": True, "false": False}.get(text.lower(), text)


def field(name: str, texts: list[str | None]) -> LoggedField:
    codes, spellings = pd.factorize(pd.Series(texts, dtype=object))
    figures = _as_numbers(pd.Series(spellings, dtype=str))
    is_numeric = np.isfinite(figures)[codes[codes >= 0]].mean() >= _MOSTLY_NUMBERS
    values = [
        _value(text, one if is_numeric else np.nan) for text, one in zip(spellings, figures.tolist(), strict=True)
    ]
    places = {value: at for at, value in enumerate(dict.fromkeys(values))}  # 1 and 1.0 are one value
    role = (role_of(name) or [""])[0]
    return LoggedField(
        name,
        np.array([*map(places.get, values), -1])[codes],
        list(places),
        np.append(figures, np.nan)[codes] if is_numeric and role != "status" else None,
        is_route=role == "label",
        is_status=role == "status",
    )
