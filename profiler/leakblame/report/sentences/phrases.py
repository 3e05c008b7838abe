"""Pieces that many sentences share."""

import signal
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from ...analyze.finding import Rate
from ...capture.model import Process
from ...capture.stacks import Frame
from ...sizes import format_duration, format_size
from ...text import file_name

_DAY = 86400


@dataclass(frozen=True)
class Words:
    summary: str
    details: list[str] = field(default_factory=list)
    advice: str = ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def named(process: Process) -> str:
    return f"{process.name} ({process.pid})"


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def ending(process: Process) -> str:
    if process.signal:
        return f"was killed by {signal_name(process.signal)}"
    if process.exit_code is not None:
        return f"exited with status {process.exit_code}"
    return "was killed by an unknown signal" if process.recorded else "ended"


def short_place(frame: Frame | None) -> str:
    if not frame:
        return "an unknown place"
    if frame.line:
        return f"{file_name(frame.file)}:{frame.line}"
    return frame.function if "+0x" in frame.function else f"{frame.function} ({file_name(frame.file)})"


def plain_rate(rate: Rate) -> str:
    if rate.per_request:
        return f"{format_size(rate.per_request.value)} per request"
    return f"{format_size(rate.per_second or 0)} per second"


def time_of_day(started_at: float, seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """Formats a moment of the run in the local time zone. A damaged capture may have any number as its start, so an
    impossible date is given as a time into the run."""
    if not 0 < started_at + seconds < 100_000 * _DAY:
        return f"{format_duration(seconds)} into the run"
    moment = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=started_at + seconds)
    return moment.astimezone().strftime(pattern)
