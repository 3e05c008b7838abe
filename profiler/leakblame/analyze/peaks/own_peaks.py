"""The most that one request, or one shared step, held at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture
from ..peak_evidence import Peak
from ..stats.denoising import denoise
from ..stats.grouping import groups
from .live import Pool

_MOST_LABELS = 100
_BANDS = 8
"""The shim's bands for each doubling of the bytes."""
_FEW_SAMPLES = 3
"""A sum of fewer samples than this has the dispersion that a sum of none has."""
_EXACT = 0.03
"""A sum whose standard error is under this share of it is taken as it is."""
_LEAST_CORRELATION = 0.7
_LEAST_RANGE = 1.5
"""The largest mean size of a body must be this many times the smallest, for a slope to be given."""


class ByBody(NamedTuple):
    times: float
    besides: float
    """A request's peak is about `besides` bytes, plus `times` its body."""


@dataclass(frozen=True, kw_only=True)
class OwnPeaks:
    label: str | None
    device: int | None
    unit: Literal["request", "step"]
    count: int
    p50: float
    p99: float
    most: float
    by_body: ByBody | None
    largest_size: float
    """The bytes of the largest body, or the members of the largest step. It is 0 if that is not known."""
    cells: list[Array] = field(repr=False, compare=False)
    """For each job that has a part in these requests, its cells, with the sampling noise taken out of `bytes`."""


def _by_body(cells: Array) -> ByBody | None:
    cells = cells[cells["has_one_size"] & ~cells["is_step"]]
    sizes, peaks = cells["size"] / cells["count"], cells["bytes"] / cells["count"]
    if not len(cells) or sizes.max() < _LEAST_RANGE * sizes.min() or peaks.min() == peaks.max():
        return None
    (by_size, both), (_, by_peak) = np.cov(sizes, peaks, aweights=cells["count"], ddof=0)
    if both <= _LEAST_CORRELATION * np.sqrt(by_size * by_peak):
        return None
    return ByBody(both / by_size, max(np.average(peaks - both / by_size * sizes, weights=cells["count"]), 0))


def _denoised(cells: Array, count: float, interval: float) -> tuple[Array, Array]:
    """Returns the p50, p99 and maximum of `count` requests, and the cells with their noise taken out."""
    means = cells["bytes"] / cells["count"]
    _, band = np.unique(np.floor(np.log2(np.maximum(means, 1)) * _BANDS), return_inverse=True)
    counts = np.bincount(band, cells["count"])
    sums, dispersions = (np.bincount(band, cells[name]) / counts for name in ("bytes", "dispersion"))
    is_few = (sums > 0) & (sums < _FEW_SAMPLES * dispersions)
    at_zero = np.average(dispersions[is_few], weights=counts[is_few]) if is_few.any() else interval
    dispersions[sums == 0] = at_zero
    most = cells["most_bytes"].max()
    found = denoise(
        np.append(sums, [0, most]),
        np.append(dispersions, [at_zero, dispersions[-1]]),
        np.append(counts, [max(count - counts.sum(), 0), 0]),
    )
    cells = cells.copy()
    cells["bytes"] = found.each[band] * cells["count"]
    most = most if dispersions[-1] < _EXACT**2 * most else found.each[-1]
    return np.minimum([found.quantile(0.5), found.quantile(0.99), most], most), cells


def _count(capture: Capture, cells: Array, job: object) -> float:
    """How many requests or steps there were like these. Those with no sample are not all in the cells."""
    label, everything = int(cells["label"][0]), capture.peaks.cells
    processes = [at for at, one in enumerate(capture.processes) if one.job == job and not one.damaged]
    if cells["is_step"][0]:
        alike = (everything["label"] == label) & everything["is_step"] & (everything["device"] < 0)
        count = everything["count"][alike & np.isin(everything["process"], processes)].sum()
    else:
        count = sum(counts.total[-1] for at in processes if (counts := capture.processes[at].counts.get(label)))
    return float(max(count, cells["count"].sum()))


def _of_a_label(pool: Pool, cells: Array) -> OwnPeaks:
    """A request that goes on in a process with another job holds memory in both, so the jobs' figures are added."""
    capture, by_job = pool.capture, defaultdict(list)
    for at, process in enumerate(cells["process"].tolist()):
        by_job[capture.processes[process].job].append(at)
    figures, denoised, count = np.zeros(3), list[Array](), 0.0
    for job, places in by_job.items():
        interval = max(capture.processes[at].interval for at in cells["process"][places].tolist())
        count = max(count, own_count := _count(capture, cells[places], job))
        own_figures, own_cells = _denoised(cells[places], own_count, interval)
        figures, denoised = figures + own_figures, [*denoised, own_cells]
    label = int(cells["label"][0])
    return OwnPeaks(
        label=capture.labels[label] if label >= 0 else None,
        device=pool.gpu.number if pool.gpu else None,
        unit="step" if cells["is_step"][0] else "request",
        count=round(count),
        p50=float(figures[0]),
        p99=float(figures[1]),
        most=float(figures[2]),
        by_body=_by_body(cells),
        largest_size=float(cells["most_size"].max()),
        cells=denoised,
    )


def _with_unfinished(found: OwnPeaks, peaks: Sequence[Peak]) -> OwnPeaks:
    """A request is counted when it ends, and the largest of all may have been the one that killed the server."""
    unfinished = (one for peak in peaks for one in peak.requests if not (one.has_ended or one.is_shared))
    most = max((one.bytes for one in unfinished if one.label == found.label and found.unit == "request"), default=0)
    return replace(found, most=max(found.most, most))


def find_own_peaks(pool: Pool, peaks: Sequence[Peak]) -> Iterator[OwnPeaks]:
    """One for each label that had a sample, and for requests and steps apart. They cover the whole run."""
    cells = pool.capture.peaks.cells[pool.has(pool.capture.peaks.cells)]
    several = groups(cells["label"] * 2 + cells["is_step"], np.arange(len(cells)))
    for places in sorted(several, key=lambda places: -cells["most_bytes"][places].max())[:_MOST_LABELS]:
        if cells["bytes"][places].any():
            yield _with_unfinished(_of_a_label(pool, cells[places]), peaks)
