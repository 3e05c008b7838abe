"""Why memory ran out, on the host or on a GPU."""

from collections.abc import Mapping
from dataclasses import replace

from ..peak_evidence import Peak

_A_CAUSE = 0.15
"""The least share of the memory that something must take to be named as the cause."""
_BY_TRAFFIC = 0.05
"""The same for many requests at once, or a backlog. A model often leaves them no more, and yet a bound on them is the
cheap way out."""


def find_cause(
    peak: Peak, leaked: float, size: float, missing: float = 0, others: Mapping[str, float] = {}
) -> str | None:
    """The largest use without which there would have been room, or None if none stands out. There were `size` bytes,
    which was `missing` too few. `others` are the uses that only this kind of memory has."""
    amounts = {"leak": leaked, **others}
    if peak.cause in ("request", "concurrency", "backlog", "load", "helpers"):
        amounts[peak.cause] = peak.cause_bytes
    shares = dict.fromkeys(("concurrency", "backlog"), _BY_TRAFFIC)
    causes = {name: use for name, use in amounts.items() if use >= max(missing, shares.get(name, _A_CAUSE) * size)}
    return max(causes, key=causes.__getitem__, default=None)


def as_shortage(peak: Peak, reason: str, held: float) -> Peak:
    """The peak at which memory ran out for this reason, with `held` bytes in use. A lesser cause is not named."""
    return replace(peak, ran_out=True, bytes=held, cause=peak.cause if peak.cause == reason else None)
