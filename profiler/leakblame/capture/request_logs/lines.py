"""A log's lines, without what a container runtime or kubectl has wrapped around them."""

import contextlib
import gzip
import io
import itertools
import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import charset_normalizer

from ...errors import LeakblameError
from ...sizes import GIB, MIB
from . import spans

LARGEST = GIB
LINES_IN_A_BATCH = 20_000
_BYTES_IN_A_BATCH, _LONGEST_LINE = 8 * MIB, MIB
_AN_EXPORT, _LONGEST_EXPORT = re.compile(r'\s*\{\s*"resourceSpans"'), 32 * MIB
_BLOCKS_IN_A_SAMPLE = 8
"""A sample is made of at most this many runs of lines. Each run must be long enough to have both the start line and the
finish line of most of its requests."""
_AN_ARRAY, _BETWEEN_ITEMS = re.compile(r"\s*\[\s*\{"), re.compile(r"[\s,\[\]]*")
_CUT_INSIDE_A_CHARACTER = re.compile(rb"[^\0\n]*(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WRAPPING = re.compile(
    r"(?:\[pod/\S+\] |[\w.-]+[-_]\d+ +\| )?"  # kubectl --prefix, or docker compose
    r"(?:(?P<time>\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)) (?:std(?:out|err) (?P<tag>[FP]) ?)?(?![,;|\t]))?"
)


class Line(NamedTuple):
    text: str
    time: str = ""
    """The timestamp that the container runtime or kubectl put on the line, if any."""
    is_finished: bool = True
    """Whether the line ends in a newline. A last line without one may be only partly written."""


def _too_large(path: Path) -> LeakblameError:
    return LeakblameError(f"{path} is over 1 GiB. Cut it down to the time of the capture.")


def _encoding(stream: IO[bytes] | gzip.GzipFile) -> str:
    """Guesses the file's encoding from its first MiB."""
    start = b""
    with contextlib.suppress(EOFError):
        while len(start) < MIB and (piece := stream.read1(MIB - len(start))):  # type: ignore[union-attr]
            start += piece
    last_line = start.rfind(b"\n") + 1
    start = start[:last_line] if _CUT_INSIDE_A_CHARACTER.fullmatch(start, last_line) else start
    found = charset_normalizer.from_bytes(start, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    return found.encoding if found and found.encoding != "utf_8" else "utf-8-sig"


def _unwrapped(text: str) -> tuple[str, str, bool]:
    """Strips a container runtime's wrapping from a line. Returns the text, the wrapping's timestamp, and whether the
    text continues in the next line."""
    if text.startswith('{"log":'):  # Docker's json-file
        with contextlib.suppress(ValueError, KeyError, AttributeError, RecursionError):
            record = json.loads(text)
            return record["log"].rstrip("\r\n"), str(record["time"]), not record["log"].endswith("\n")
    wrapping = _WRAPPING.match(text)
    assert wrapping  # all of it is optional
    return text[wrapping.end() :], wrapping["time"] or "", wrapping["tag"] == "P"


def _items(pieces: Iterator[str]) -> Iterator[Line]:
    """Yields each item of a file that is one JSON array, as a line of JSON."""
    decoder, text = json.JSONDecoder(parse_float=str), ""
    for piece in pieces:
        text, at = text + piece, 0
        with contextlib.suppress(ValueError, RecursionError):  # the item goes on in the next piece
            while "}" in piece and (gap := _BETWEEN_ITEMS.match(text, at)):
                item, at = decoder.raw_decode(text, gap.end())
                yield Line(json.dumps(item))
        if len(text := text[at:]) > 2 * _LONGEST_LINE:
            raise ValueError("an item of its JSON array is damaged, or is over 1 MiB")
    try:
        decoder.raw_decode(text := text.strip(", \t\n[]"))
    except json.JSONDecodeError as error:
        if "}" in text[error.pos :] and not error.msg.startswith("Unterminated"):  # or it is still being written
            raise ValueError(f"an item of its JSON array is damaged: {error.msg}") from None


def _longest(start: str) -> int:
    return _LONGEST_EXPORT if _AN_EXPORT.match(start) else _LONGEST_LINE


def _joined_objects(found: Iterator[Line]) -> Iterator[Line]:
    """Joins the lines of each JSON object that is spread over several: `{`, indented lines, and `}`."""
    parts, size = list[Line](), 0
    for line in found:
        if parts and line.text.rstrip() in ("}", "},"):
            line, parts = parts[0]._replace(text="".join(one.text for one in (*parts, line))), []
        elif parts and line.text[0].isspace() and size < _longest("".join(one.text for one in parts[:2])):
            parts.append(line)
            size += len(line.text)
            continue
        yield from parts  # they were no such object
        parts, size = [line] * (line.text.rstrip() == "{"), 0
        if not parts:
            yield line
    yield from parts


def _whole_records(found: Iterator[Line]) -> Iterator[Line]:
    """A line for each record, of which an export of spans has many."""
    for line in _joined_objects(found):
        yield from map(Line, spans.in_a_batch(line.text)) if _AN_EXPORT.match(line.text) else [line]


def _lines(pieces: Iterator[str]) -> Iterator[Line]:
    """Yields the unwrapped lines. Empty lines are left out, and a line that is too long is cut to its start."""
    start, is_within_a_line = "", False
    for piece in pieces:
        is_finished = piece.endswith("\n")
        was_within, is_within_a_line = is_within_a_line, not is_finished
        if was_within or piece.endswith("\ufffd"):  # a live log may end inside a character
            continue
        inside, time, goes_on = _unwrapped(piece.removesuffix("\n"))
        whole, start = start + inside, (start + inside)[:_LONGEST_LINE] if goes_on else ""
        if whole.strip() and not goes_on:
            yield Line(_COLOUR.sub("", whole).replace("\r", " "), time, is_finished)


def batches(lines: Iterable[Line], parts: int = 1) -> Iterator[list[Line]]:
    """Groups lines into lists that are small enough to process in memory. With `parts`, each list is that many times
    smaller."""
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        if (size := size + len(line.text)) >= _BYTES_IN_A_BATCH / parts or len(batch) >= LINES_IN_A_BATCH / parts:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Source:
    """A log whose lines can be iterated over more than once."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self._file = path, file
        self._is_packed = os.pread(file.fileno(), 2, 0) == b"\x1f\x8b"
        if os.fstat(file.fileno()).st_size > LARGEST:
            raise _too_large(path)

    def _bytes(self) -> IO[bytes] | gzip.GzipFile:
        self._file.seek(0)
        return gzip.GzipFile(fileobj=self._file) if self._is_packed else self._file

    def _pieces(self) -> Iterator[str]:
        """Yields the file's lines, with a long line in several pieces. An unfinished gzip file gives what it has so
        far."""
        encoding, size = _encoding(self._bytes()), 0
        text = io.TextIOWrapper(self._bytes(), encoding, errors="replace")
        try:
            with contextlib.suppress(EOFError):
                while piece := text.readline(_LONGEST_LINE):
                    if len(piece) == _LONGEST_LINE and _AN_EXPORT.match(piece) and not piece.endswith("\n"):
                        piece += text.readline(_LONGEST_EXPORT)
                        if len(piece) == _LONGEST_LINE + _LONGEST_EXPORT:
                            raise ValueError("one export of spans is over 32 MiB. Export them in smaller batches")
                    if (size := size + len(piece)) > LARGEST and self._is_packed:
                        raise _too_large(self.path)
                    yield piece
        finally:
            if not text.closed:
                text.detach()

    def __iter__(self) -> Iterator[Line]:
        try:
            pieces = self._pieces()
            first = list(itertools.islice(pieces, 4))
            read = _items if _AN_ARRAY.match("".join(first)) else _lines
            yield from _whole_records(read(itertools.chain(first, pieces)))
        except (OSError, zlib.error, ValueError, RecursionError) as error:
            raise _unreadable(self.path, error) from None


def sample(lines: Iterable[Line]) -> list[Line]:
    """Takes runs of lines at even intervals through the log. A log that fits in one batch is returned whole."""
    blocks, spacing = [], 1
    for number, block in enumerate(batches(lines, _BLOCKS_IN_A_SAMPLE)):
        if number % spacing == 0:
            blocks.append(block)
        if len(blocks) > _BLOCKS_IN_A_SAMPLE:
            blocks, spacing = blocks[::2], spacing * 2
    return list(itertools.chain.from_iterable(blocks))


def _unreadable(path: Path, error: Exception) -> LeakblameError:
    return LeakblameError(f"cannot read the request log {path}: {getattr(error, 'strerror', None) or error}.")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Opens a log as a `Source`. A pipe is first copied to a temporary file, since the log is read more than once."""
    with contextlib.ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(open(path, "rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                while file.tell() <= LARGEST and file.write(pipe.read(MIB)):
                    file.flush()
        except OSError as error:
            raise _unreadable(path, error) from None
        yield Source(path, file)
