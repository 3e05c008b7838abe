"""pprof's format. The bare numbers in this file are the field numbers of its profile.proto."""

import gzip
from pathlib import Path

from ...analyze.analysis import Analysis
from ...analyze.tables import blame
from ...analyze.tables.lifetimes import KIND_NAMES
from ...analyze.views import profile
from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ...capture.stacks import Frame
from ...protobuf import field, message, varint


def encode(analysis: Analysis, found: Array, is_timed: bool) -> bytes:
    """Encodes the samples `found` as a gzipped profile. Without `is_timed` it has no timestamp, so that --listen can
    add the time of each scrape."""
    capture = analysis.capture
    strings, frames, locations = {"": 0}, dict[Frame, int](), dict[int, bytes]()

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    parts = [field(1, message(text("inuse_space"), text("bytes")))]
    keys = "stack", "label", "request", "kind", "group"
    samples = profile.merged(found, *keys)
    for stack, label, request, kind, group, size in samples[[*keys, "bytes"]].tolist():
        if stack not in locations:
            shown = reversed(blame.shown(capture.stacks.path(stack)))
            locations[stack] = b"".join(varint(frames.setdefault(frame, len(frames) + 1)) for frame in shown)
        tags = {"kind": KIND_NAMES[Kind(kind)], "verdict": profile.GROUPS[group]}
        tags |= {"label": capture.labels[label]} if label >= 0 else {}
        tags |= {"request": capture.request_id(request)} if request >= 0 else {}
        labels = b"".join(field(3, message(text(key), text(value))) for key, value in tags.items())
        parts.append(field(2, message(locations[stack], round(size)) + labels))
    # One mapping that says the names are known, so that pprof looks for no binaries.
    parts.append(field(3, field(1, 1) + field(5, text("leakblame")) + b"".join(field(flag, 1) for flag in (7, 8, 9))))
    for frame, number in frames.items():
        # Grafana Alloy tells stacks apart by their addresses alone.
        parts.append(field(4, message(number, 1, number, message(number, frame.line or 0))))
        # The system name is left empty. If it equalled the name, pprof would take it for C++ and cut <...> from it.
        parts.append(field(5, message(number, text(frame.function), 0, text(frame.file))))
    parts += [field(11, message(text("space"), text("bytes"))), field(12, 1)]
    parts += [field(6, value.encode(errors="replace")) for value in strings]
    parts += [field(9, round(capture.manifest.started_at * 1e9)), field(10, round(capture.end * 1e9))] * is_timed
    return gzip.compress(b"".join(parts), 6)


def write(analysis: Analysis, path: Path) -> None:
    path.write_bytes(encode(analysis, profile.samples(analysis), is_timed=True))
