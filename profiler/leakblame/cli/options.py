"""Arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..errors import LeakblameError
from ..sizes import GIB, MIB, parse_size

Command = TypeVar("Command", bound=Callable[..., Any])


class Size(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return parse_size(str(value))


PATH = click.Path(path_type=Path, readable=False)
capture = click.argument("folder", metavar="DIR", type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
output = click.option(
    "-o", "--output", "folder", metavar="DIR", type=PATH, help="The capture's folder [default: leakblame-DATE-TIME]."
)


def recording(command: Command) -> Command:
    for option in (
        click.option("--no-report", is_flag=True, help="Do not print the findings at the end."),
        click.option("--no-holders", is_flag=True, help="Never look for what holds the memory."),
        click.option("--max-size", type=Size(), help="Stop recording before the capture is larger than this."),
        click.option("--exact", is_flag=True, help="Record every allocation. Slow: for tests."),
        click.option("--sample", type=Size(), help="Mean bytes between samples [default: adapts, from 16K to 2M]."),
        output,
    ):
        command = option(command)
    return command


def interval(sample: int | None, exact: bool, max_size: int | None = None) -> int:
    """As the shim takes it: 0 adapts and 1 is exact."""
    if sample is not None and exact:
        raise LeakblameError("--sample and --exact contradict each other. Give one of them.")
    if sample is not None and not 1 <= sample <= GIB:
        raise LeakblameError("--sample must be from 1 byte to 1G. Try --sample 64K.")
    if max_size is not None and max_size < MIB:
        raise LeakblameError("--max-size must be at least 1M.")
    return 1 if exact else sample or 0
