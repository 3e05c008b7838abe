"""matplotlib plots. Each draws on the Axes that it is given, or on a new one, and returns it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..analyze.analysis import Analysis
from ..analyze.evidence import Death
from ..analyze.ledger.entries import PARTS
from ..sizes import KIB, MIB
from ..text import printable
from .sentences.overview import PART_NAMES

_MOST_LABELS = 8


def _axes(given: Axes | None, across: str, up: str) -> Axes:
    if given is None:
        from matplotlib import pyplot

        given = pyplot.subplots(figsize=(9, 4), layout="constrained")[1]
    given.set(xlabel=across, ylabel=up)
    return given


def _text(name: object) -> str:
    """A name that is safe to draw. Dollar signs are escaped, as matplotlib reads text between them as mathematics."""
    return printable(str(name)).replace("$", r"\$")


def _finish(axes: Axes) -> Axes:
    axes.set_ylim(bottom=0)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def ledger(analysis: Analysis, table: pd.DataFrame, given: Axes | None) -> Axes:
    from matplotlib import colormaps

    axes = _axes(given, "seconds", "MiB")
    if shown := [name for name in PARTS if table[name].max() > table["charged"].max() / 200]:
        colours = [colormaps["tab20"](PARTS.index(name) * 2 % 19) for name in shown]
        layers = [table[name].clip(lower=0) / MIB for name in shown]
        axes.stackplot(table["time"], layers, labels=[PART_NAMES[name] for name in shown], colors=colours)
    last = analysis.ledger.last
    # A filter may have left out the entry that the totals go on from.
    totals = analysis.ledger.later_totals() if last and table["time"].max() == last.time else []
    if totals:
        times, sizes = np.transpose([(table["time"].iloc[-1], table["charged"].iloc[-1]), *totals])
        axes.plot(times, sizes / MIB, label="total")
    limits = analysis.capture.watched.cgroup["limit"][-1:]
    for limit in limits[limits < 3 * max([table["charged"].max(), *(size for _, size in totals)])]:
        axes.axhline(limit / MIB, color="red", linestyle="--", label="limit")
    for finding in analysis.findings:
        if isinstance(finding.evidence, Death):
            axes.axvline(finding.evidence.process.ended, color="black", linestyle=":", label=f"{finding.pid} died")
    return _finish(axes)


def _serving(allocations: pd.DataFrame) -> pd.DataFrame:
    return allocations[allocations["verdict"] != "start-up"]


def growth(analysis: Analysis, allocations: pd.DataFrame, given: Axes | None) -> Axes:
    axes = _axes(given, "requests served", "live MiB, since start-up")
    counts = [one for several in analysis.axes.traffic_counts.values() for one in several]
    if not counts:
        return axes
    times = np.linspace(analysis.serving.tree_first, analysis.serving.tree_last, 200)
    served = sum(np.interp(times, one.time, one.total) for one in counts)
    rows = _serving(allocations)
    labels = rows["label"].astype(object).fillna("no request")
    for label in rows["bytes"].groupby(labels).sum().nlargest(_MOST_LABELS).index:
        mine = rows[labels == label]
        born, died = (
            np.bincount(np.searchsorted(times, mine[name]), mine["bytes"], len(times) + 1) for name in ("born", "died")
        )
        axes.plot(served, np.cumsum(born - died)[:-1] / MIB, label=_text(label))
    return _finish(axes)


def rss(timeline: pd.DataFrame, given: Axes | None) -> Axes:
    axes, totals = _axes(given, "seconds", "MiB"), timeline.groupby("time")[["rss", "anonymous", "live"]].sum() / MIB
    for column, name in (
        ("rss", "resident (RSS)"),
        ("anonymous", "of which anonymous"),
        ("live", "live heap and objects"),
    ):
        axes.plot(totals.index, totals[column], label=name)
    return _finish(axes)


def labels(analysis: Analysis, allocations: pd.DataFrame, given: Axes | None) -> Axes:
    axes, rows = _axes(given, "KiB left behind per request", ""), _serving(allocations)
    served = pd.Series(analysis.requests_by_label, dtype=float)
    held = {
        verdict: rows[rows["survives"] & ((rows["verdict"] == "leak") == leak)]
        for verdict, leak in (("leak", True), ("not a leak", False))
    }
    rates = pd.DataFrame(
        {name: one["bytes"].groupby(one["label"].astype(object)).sum() / served / KIB for name, one in held.items()}
    ).fillna(0)
    rates = rates.loc[rates.sum(axis=1).nlargest(2 * _MOST_LABELS).index[::-1]]
    names = [_text(label) for label in rates.index]
    axes.barh(names, rates["leak"], color="tab:red", label="leak")
    axes.barh(names, rates["not a leak"], left=rates["leak"], color="tab:gray", label="not a leak")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes
