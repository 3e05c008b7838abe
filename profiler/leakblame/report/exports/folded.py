"""Folded stacks, as flamegraph.pl and its like read them."""

from collections import Counter
from pathlib import Path

from ...analyze.analysis import Analysis
from ...analyze.tables import blame
from ...analyze.views import profile
from ..svg import frame_name


def write(analysis: Analysis, path: Path) -> None:
    totals: Counter[str] = Counter()
    for stack, size in profile.merged(profile.samples(analysis), "stack")[["stack", "bytes"]].tolist():
        names = (frame_name(frame).replace(";", ":") for frame in blame.shown(analysis.capture.stacks.path(stack)))
        totals[";".join(names) or "no stack"] += round(size)
    path.write_text("".join(f"{stack} {size}\n" for stack, size in sorted(totals.items())), "utf-8")
