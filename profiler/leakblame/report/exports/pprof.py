"""pprof's profile.proto. The numbers are its fields'."""

import gzip
from pathlib import Path

from ...analyze.analysis import Analysis
from ...analyze.tables import owners
from ...analyze.tables.lifetimes import KIND_NAMES
from ...analyze.views import profile
from ...capture.header import Kind
from ...capture.image import Array
from ...capture.stacks import Frame


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(max(value, 0))
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _message(*values: int | bytes) -> bytes:
    return b"".join(_field(number, value) for number, value in enumerate(values, 1))


def encode(analysis: Analysis, found: Array, at: float, seconds: float) -> bytes:
    """`found` are the profile's samples. It covers so many seconds from a time of day."""
    capture = analysis.capture
    strings, frames, locations = {"": 0}, dict[Frame, int](), dict[int, bytes]()

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    parts = [_field(1, _message(text("inuse_space"), text("bytes")))]
    keys = "stack", "label", "request", "kind", "group"
    samples = profile.merged(found, *keys)
    for stack, label, request, kind, group, size in samples[[*keys, "bytes"]].tolist():
        if stack not in locations:
            shown = reversed(owners.shown(capture.stacks.path(stack)))
            locations[stack] = b"".join(_varint(frames.setdefault(frame, len(frames) + 1)) for frame in shown)
        tags = {"kind": KIND_NAMES[Kind(kind)], "verdict": profile.GROUPS[group]}
        tags |= {"label": capture.labels[label]} if label >= 0 else {}
        tags |= {"request": capture.request_id(request)} if request >= 0 else {}
        labels = b"".join(_field(3, _message(text(key), text(value))) for key, value in tags.items())
        parts.append(_field(2, _message(locations[stack], round(size)) + labels))
    # One mapping that says the names are known, so that pprof looks for no binaries.
    parts.append(
        _field(3, _field(1, 1) + _field(5, text("leakblame")) + b"".join(_field(flag, 1) for flag in (7, 8, 9)))
    )
    for frame, number in frames.items():
        parts.append(_field(4, _message(number, 1, 0, _message(number, frame.line or 0))))
        # pprof cuts <...> from a name that it takes for C++, as it does when there is no other system name.
        parts.append(_field(5, _message(number, text(frame.function), 0, text(frame.file))))
    parts += [_field(11, _message(text("space"), text("bytes"))), _field(12, 1)]
    parts += [_field(6, value.encode(errors="replace")) for value in strings]
    parts += [_field(9, round(at * 1e9)), _field(10, round(seconds * 1e9))]
    return gzip.compress(b"".join(parts), 6)


def write(analysis: Analysis, path: Path) -> None:
    capture = analysis.capture
    path.write_bytes(encode(analysis, profile.samples(analysis), capture.manifest.started_at, capture.end))
