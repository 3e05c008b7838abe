"""A log's lines, without what a container runtime or kubectl has wrapped around them."""

import contextlib
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from ...errors import LeakblameError
from ...sizes import GIB, MIB

LARGEST = GIB
_CUT_INSIDE_A_CHARACTER = re.compile(rb"[^\0\n]*(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WRAPPING = re.compile(
    r"(?:\[pod/\S+\] |[\w.-]+[-_]\d+ +\| )?"  # kubectl --prefix, or docker compose
    r"(?:(?P<time>\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)) (?:std(?:out|err) (?P<tag>[FP]) ?)?(?![,;|\t]))?"
)


class Line(NamedTuple):
    text: str
    time: str = ""
    """When the wrapping says that it was written."""
    is_finished: bool = True
    """A last line with no newline may still be being written."""


def _contents(path: Path) -> bytes:
    """A gzip file that is still being written gives what it has so far."""
    pieces: list[bytes] = []
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        size = 0
        with contextlib.suppress(EOFError):
            while piece := stream.read1(MIB):
                pieces.append(piece)
                if (size := size + len(piece)) > LARGEST:
                    raise LeakblameError(f"{path} is over 1 GiB. Cut it down to the time of the capture.")
    return b"".join(pieces)


def _text(path: Path) -> str:
    try:
        contents = _contents(path)
    except (OSError, zlib.error) as error:
        raise LeakblameError(
            f"cannot read the request log {path}: {getattr(error, 'strerror', None) or error}."
        ) from None
    last_line = contents.rfind(b"\n") + 1
    if _CUT_INSIDE_A_CHARACTER.fullmatch(contents, last_line):
        contents = contents[:last_line]
    found = charset_normalizer.from_bytes(contents, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    return str(found or "").lstrip("\ufeff")


def _unwrapped(text: str) -> tuple[str, str, bool]:
    """The line inside, the wrapping's time, and whether the line goes on in the next."""
    if text.startswith('{"log":'):  # Docker's json-file
        with contextlib.suppress(ValueError, KeyError, AttributeError, RecursionError):
            record = json.loads(text)
            return record["log"].rstrip("\r\n"), str(record["time"]), not record["log"].endswith("\n")
    wrapping = _WRAPPING.match(text)
    assert wrapping  # all of it is optional
    return text[wrapping.end() :], wrapping["time"] or "", wrapping["tag"] == "P"


def read(path: Path) -> Iterator[Line]:
    """Leaves out empty lines. A file that is one JSON array gives a line for each item."""
    text = _text(path)
    with contextlib.suppress(ValueError, RecursionError):
        if text.lstrip().startswith("["):
            yield from [Line(json.dumps(record)) for record in json.loads(text, parse_float=str)]
            return
    lines, start = re.split("\r\n?|\n", text), ""
    for number, line in enumerate(lines, 1):
        inside, time, goes_on = _unwrapped(line)
        whole, start = start + inside, start + inside if goes_on else ""
        if whole.strip() and not goes_on:
            yield Line(_COLOUR.sub("", whole), time, is_finished=number < len(lines))
