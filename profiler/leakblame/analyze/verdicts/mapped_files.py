"""Files that are mapped and read. Their pages raise RSS, but the kernel takes them back before it kills."""

from collections.abc import Iterator

from ...capture.model import Capture
from ...sizes import MIB
from ..evidence import MappedFiles
from ..finding import Amount, Finding, Level
from ..ledger.span import Span
from .watched import gain

_LEAST = 32 * MIB
_LEAST_SHARE = 0.1
"""A file is named if it has this share of what the process's mapped data files have."""


def find_mapped_files(capture: Capture, span: Span) -> Iterator[Finding]:
    """One finding, for the process whose RSS they raised most. Processes that map the same file share its pages."""
    found = []
    for seen in {one.pid: one for one in capture.watched.mapped_files if one.time <= span.end}.values():
        samples, total = (
            capture.watched.samples[capture.watched.samples["pid"] == seen.pid],
            sum(seen.resident.values()),
        )
        if len(samples) and total >= _LEAST / 2:
            level = Level(samples["time"], samples["file"])
            grown = min(gain(level, *span), total + gain(level, seen.time, span.end))
            paths = tuple(path for path, size in seen.resident.items() if size >= _LEAST_SHARE * total)
            found += [(grown, seen.pid, paths or (*seen.resident,))] * (grown >= _LEAST)
    for grown, pid, paths in sorted(found)[-1:]:
        evidence, amount = MappedFiles(paths), Amount.exactly(grown)
        yield Finding(
            verdict="bounded", reason="mapped-file", evidence=evidence, kind="page-cache", pids=(pid,), amount=amount
        )
