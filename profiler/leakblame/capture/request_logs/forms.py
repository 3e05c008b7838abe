"""Turns one line of a log into a record of named texts: JSON, logfmt, or a server's own access line."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from . import spans
from .fields import role_name

Record = dict[str, str]


class Parsed(NamedTuple):
    form: Literal["json", "logfmt", "access", "inner span"]
    record: Record


_DEEPEST = 6
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
_LONGEST_TEXT = 16 << 10
"""Only this many characters of a line are matched against the patterns, since no access line is longer."""
_ASKED = r'"(?P<method>[A-Z]{3,7}) (?P<path>[^\s"]+)[^"]*"'
_ACCESS_LINES = [
    re.compile(pattern)
    for pattern in (
        # Envoy's default format, whose time is the start of the request.
        rf'^\[(?P<start>\d{{4}}-\S+)\] {_ASKED} (?P<status>\d+) [^"]*?(?:"[^"]*" )?\d+ \d+ (?P<duration_ms>\d+) \S+ '
        r'"[^"]*" "[^"]*" "(?P<request_id>[^"]*)"',
        # An AWS Application Load Balancer's.
        rf"^\w+ (?P<time>\d{{4}}-\S+) (?:\S+ ){{4}}(?P<duration_s>\S+) \S+ (?P<status>\d{{3}}) (?:\S+ ){{3}}{_ASKED}",
        # Gin's, as ollama writes it.
        r"^\[GIN\] (?P<date>[\d/]+) - (?P<time>[\d:]+) \| *(?P<status>\d{3}) *\| *(?P<duration>\S+) *\|[^|]*\| *"
        r'(?P<method>[A-Z]+) +"(?P<path>[^"]*)"',
        # The common format, and uvicorn's and others' with a time anywhere in the line.
        rf"{_ASKED} (?P<status>\d{{3}})\b",
    )
]
_A_TIME = re.compile(
    r"(?<=\[)\d\d?/\w{3}/\d{4}[: ][^\]]{5,30}(?=\])"
    r"|\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?: ?(?:Z\b|UTC|[+-]\d\d:?\d\d))?"
)
_PAIR = re.compile(r"""(?:^|(?<=\s))([\w.@-]+)=("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\S*)""")
_GOOGLES_LOAD_BALANCER = re.compile(r"load_balancer$|_lb_rule$")
_AFTER_A_SERVERS_ADDRESS = re.compile(r"https?://\S+ $")
"""urllib3 logs an outgoing call as an address followed by what looks like an access line. It is not a request to this
server."""


def _flattened(record: dict[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{above}{name}.") if above.count(".") < _DEEPEST else ()
        elif value is not None and value != []:
            yield above + name, str(value[0] if isinstance(value, list) else value)


def _from_json(text: str) -> Parsed | None:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := _DECODER.decode(text.rstrip().rstrip(",")), dict):
            if span := spans.as_a_record(parsed):
                return Parsed("json" if span[1] else "inner span", dict(_flattened(span[0])))
            record = dict(_flattened(parsed))
            # Traefik and Caddy give a duration with no unit.
            if "DownstreamStatus" in record and "Duration" in record:
                record["duration_ns"] = record.pop("Duration")
            if record.get("logger", "").startswith("http.log.access") and "duration" in record:
                record["duration_s"] = record.pop("duration")
            if _GOOGLES_LOAD_BALANCER.search(record.get("resource.type", "")) and "timestamp" in record:
                record["start"] = record.pop("timestamp")
                record.setdefault("httpRequest.status", "0")  # it is left out if the client had gone
            return _with_its_message(Parsed("json", record)) if record else None
    return None


def _from_access_line(text: str) -> Record | None:
    for pattern in _ACCESS_LINES if '"' in text else ():
        if (match := pattern.search(text)) and not _AFTER_A_SERVERS_ADDRESS.search(text[: match.start()][-300:]):
            record = {name: value for name, value in match.groupdict().items() if value not in ("-", "-1")}
            if not record.keys() & {"time", "start"} and (time := _A_TIME.search(text[: match.start()])):
                record["time"] = time[0]
            return _pairs(text[match.end() :]) | record
    return None


def _pairs(text: str) -> Record:
    return {
        name: re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith(('"', "'")) else value
        for name, value in (_PAIR.findall(text) if "=" in text else ())
    }


def _from_logfmt(text: str) -> Record | None:
    if len(record := _pairs(text)) < 2:
        return None
    if time := _A_TIME.match(text.lstrip("[")):
        record.setdefault("time", time[0])
    return record


def _with_its_message(parsed: Parsed) -> Parsed:
    """Adds the fields of an access line that a logger has put into the record's message. The record's own fields win,
    because its time is often more precise than the access line's."""
    for name, value in parsed.record.items():
        if role_name(name) == "message" and (inside := _from_access_line(value[:_LONGEST_TEXT])):
            return Parsed("access", inside | parsed.record)
    return parsed


def parse(text: str) -> Parsed | None:
    """None for a line that is in none of these forms."""
    if text.lstrip().startswith("{"):
        return _from_json(text)
    text = text[:_LONGEST_TEXT]
    if _PAIR.match(text) and (record := _from_logfmt(text)):
        return _with_its_message(Parsed("logfmt", record))
    if record := _from_access_line(text):
        return Parsed("access", record)
    record = _from_logfmt(text)
    return Parsed("logfmt", record) if record else None
