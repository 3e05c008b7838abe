"""Arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..capture.format.folder import default_name
from ..errors import LeakblameError
from ..record.settings import Address, Settings
from ..sizes import GIB, MIB, parse_size

Command = TypeVar("Command", bound=Callable[..., Any])


class Size(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return parse_size(str(value))


class Time(click.ParamType):  # type: ignore[type-arg]
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        from ..capture.scope import parse_moment

        return parse_moment(str(value))


PATH = click.Path(path_type=Path, readable=False)
capture = click.argument("folder", metavar="DIR", type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
output = click.option(
    "-o", "--output", "folder", metavar="DIR", type=PATH, help="The capture's folder [default: leakblame-DATE-TIME]."
)


def recording(command: Command) -> Command:
    for option in (
        click.option("--no-report", is_flag=True, help="Do not print the findings at the end."),
        click.option("--no-holders", is_flag=True, help="Never search for what holds the memory."),
        click.option("--listen", metavar="[HOST:]PORT", help="Serve live verdicts to Prometheus, and as pprof."),
        click.option("--rolling", type=Size(), help="Record for ever within this much disk."),
        click.option("--max-size", type=Size(), help="Stop recording before the capture is larger than this."),
        click.option("--exact", is_flag=True, help="Record every allocation. Slow: for tests."),
        click.option("--sample", type=Size(), help="Mean bytes between samples [default: adapts, from 16K to 2M]."),
        output,
    ):
        command = option(command)
    return command


def part(command: Command) -> Command:
    for option in (
        click.option("--until", type=Time(), help="Judge the run up to this time."),
        click.option("--since", type=Time(), help="Judge it from this date and time, or an age such as 2h."),
    ):
        command = option(command)
    return command


def _address(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 1 << 16) or "/" in host:
        raise LeakblameError(f"{text!r} is not an address for --listen. Write it like 9464 or 0.0.0.0:9464.")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def settings(
    folder: Path | None,
    sample: int | None,
    exact: bool,
    max_size: int | None,
    rolling: int | None,
    listen: str | None,
    no_holders: bool,
) -> Settings:
    """From the options that `recording` adds."""
    if max_size is not None and rolling is not None:
        raise LeakblameError("--max-size stops at its size, and --rolling never does. Give one of them.")
    if max_size is not None and max_size < MIB:
        raise LeakblameError("--max-size must be at least 1M.")
    if rolling is not None and not 4 * MIB <= rolling <= 1024 * GIB:
        raise LeakblameError("--rolling must be from 4M to 1T. Try --rolling 256M.")
    address = None if listen is None else _address(listen)
    return Settings(folder or default_name(), interval(sample, exact), max_size, rolling, address, not no_holders)


def interval(sample: int | None, exact: bool) -> int:
    """As the shim takes it: 0 adapts and 1 is exact."""
    if sample is not None and exact:
        raise LeakblameError("--sample and --exact contradict each other. Give one of them.")
    if sample is not None and not 1 <= sample <= GIB:
        raise LeakblameError("--sample must be from 1 byte to 1G. Try --sample 64K.")
    return 1 if exact else sample or 0
