"""What `leakblame.open` returns. docs/python.md lists each table's columns."""

from __future__ import annotations

import html
import io
import os
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from rich.console import Console

from ..analyze.analysis import Analysis
from ..analyze.views import profile
from ..capture.opening import open_capture
from ..errors import LeakblameError
from ..sizes import parse_size
from . import document, sizing, svg, tables, terminal
from .sentences import overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIME_COLUMNS = ("time", "born", "began", "at")
_KINDS = (*profile.KINDS, "jvm", "page-cache")


class FlameGraph(str):
    """An SVG document, which Jupyter draws."""

    def _repr_svg_(self) -> str:
        return str(self)


class Capture:
    """A capture's tables and plots. Make one with `leakblame.open`."""

    def __init__(self, analysis: Analysis, built: dict[str, pd.DataFrame], filters: list[tuple[str, object]]) -> None:
        self._analysis, self._built, self._filters = analysis, built, filters

    @classmethod
    def _open(cls, path: str | os.PathLike[str], requests: str | os.PathLike[str] | None = None) -> Capture:
        return cls(Analysis(open_capture(Path(path), Path(requests) if requests else None)), {}, [])

    def filter(
        self,
        *,
        start: float | None = None,
        end: float | None = None,
        pid: int | None = None,
        kind: str | None = None,
        label: str | None = None,
        request: str | None = None,
    ) -> Capture:
        """A view with only the rows that match, in each table that has such a column. Verdicts are not recomputed, and
        are still those of the whole run."""
        if kind is not None and kind not in _KINDS:
            raise LeakblameError(f"there is no kind {kind!r}. The kinds are: {', '.join(_KINDS)}.")
        if label is not None:
            profile.label_index(self._analysis, label)
        during = (
            None if start is None and end is None else (-inf if start is None else start, inf if end is None else end)
        )
        wanted = {"time": during, "pid": pid, "kind": kind, "label": label, "request": request}
        return Capture(
            self._analysis, self._built, self._filters + [(k, v) for k, v in wanted.items() if v is not None]
        )

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self._built:
            self._built[name] = tables.TABLES[name](self._analysis)
        table = self._built[name]
        for column, value in self._filters:
            if isinstance(value, tuple):
                times = next((one for one in _TIME_COLUMNS if one in table), None)
                table = table[table[times].between(*value)] if times else table
            elif column == "request" and name == "findings":
                table = table.loc[[value in named for named in table["requests"]]]
            elif column == "kind" and name in ("peaks", "request_peaks"):
                table = table[table["kind"] == ("device" if value == "device" else "host")]
            elif (own := "id" if column == "request" and name == "requests" else column) in table:
                table = table[table[own].isin([value])]
        return table.copy(deep=False)

    @property
    def findings(self) -> pd.DataFrame:
        """The findings, worst first."""
        return self._table("findings")

    @property
    def requests(self) -> pd.DataFrame:
        """The requests whose IDs were kept, sorted by the bytes that they left behind."""
        return self._table("requests")

    @property
    def allocations(self) -> pd.DataFrame:
        """Recorded blocks that outlived their request. For totals, sum `bytes`, which allows for sampling, rather than
        `size`."""
        return self._table("allocations")

    @property
    def timeline(self) -> pd.DataFrame:
        """Each process's memory over time."""
        return self._table("timeline")

    @property
    def ledger(self) -> pd.DataFrame:
        """All the memory that the kernel charges the server, split into parts, over time."""
        return self._table("ledger")

    @property
    def processes(self) -> pd.DataFrame:
        return self._table("processes")

    @property
    def segments(self) -> pd.DataFrame:
        """The shared memory segments."""
        return self._table("segments")

    @property
    def peaks(self) -> pd.DataFrame:
        """The highest separate peaks of the host and of each GPU, highest first."""
        return self._table("peaks")

    @property
    def request_peaks(self) -> pd.DataFrame:
        """For each label, the most that one request or step held at once."""
        return self._table("request_peaks")

    def size(self, *, concurrency: int | None = None, limit: int | str | None = None) -> document.Json:
        """What `leakblame size --json` prints."""
        return sizing.answer(self._analysis, concurrency, None if limit is None else parse_size(str(limit)))

    def plot_ledger(self, ax: Axes | None = None) -> Axes:
        """The ledger stacked over time, with the limit and the deaths marked."""
        from . import plots

        return plots.ledger(self._analysis, self.ledger, ax)

    def plot_growth(self, ax: Axes | None = None) -> Axes:
        """Live bytes against requests served, by label."""
        from . import plots

        return plots.growth(self._analysis, self.allocations, ax)

    def plot_rss(self, ax: Axes | None = None) -> Axes:
        """Plots live bytes beside resident bytes. A widening gap is freed memory that the allocator keeps."""
        from . import plots

        return plots.rss(self.timeline, ax)

    def plot_labels(self, ax: Axes | None = None) -> Axes:
        """Bytes left behind per request, by label."""
        from . import plots

        return plots.labels(self._analysis, self.allocations, ax)

    def _flamegraph_at(self, place: int) -> FlameGraph:
        peaks, wanted = self._analysis.peaks, {name: str(value) for name, value in self._filters}
        if not 0 <= place < len(peaks):
            raise LeakblameError(f"there is no peak {place}. Give an index of `peaks`, which has {len(peaks)} rows.")
        found = profile.at_peak(self._analysis, peaks[place], wanted.get("request"), wanted.get("label"))
        return FlameGraph(svg.draw(self._analysis.capture.stacks, found, "Live at the peak"))

    def flamegraph(self, *, peak: int | None = None) -> FlameGraph:
        """A flame graph of the leaks or, if there are none, of the other memory that was still allocated.
        With `peak`, an index of `peaks`, it is of what was live then."""
        if peak is not None and peak is not False:
            return self._flamegraph_at(0 if peak is True else peak)
        among = (
            np.isin(np.arange(len(self._analysis.lifetimes.index)), self.allocations.index) if self._filters else None
        )
        request = dict(self._filters).get("request")
        found = profile.samples(self._analysis, None if request is None else str(request), among=among)
        found = profile.most_telling(found)
        return FlameGraph(svg.draw(self._analysis.capture.stacks, found, overview.flame_title(found)))

    def __repr__(self) -> str:
        text, built = io.StringIO(), document.build([self._analysis])
        if self._filters:
            built["findings"] = [built["findings"][at] for at in self.findings.index]
            built["filtered"] = True
        terminal.report(Console(file=text, force_jupyter=False), built)
        return text.getvalue()

    def _repr_html_(self) -> str:
        notable = [at for at, one in enumerate(self._analysis.peaks) if one.is_notable and not self._filters]
        graphs = "".join([self.flamegraph(), *map(self._flamegraph_at, notable[:1])])
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>{graphs}'
