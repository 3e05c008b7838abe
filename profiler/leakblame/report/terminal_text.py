"""Lines and tables for a terminal. All goes through `printable` and rich's Text, so none of it is markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..text import printable


def say(console: Console, text: str, style: str = "") -> None:
    # Not wrapped, so that a line can be searched for and copied.
    console.print(Text(printable(text), style), soft_wrap=True)


def table(console: Console, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column whose name starts with `>` is aligned to the right."""
    drawn = Table(box=None, pad_edge=False)
    for name in columns:
        drawn.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console.print(drawn, width=console.width if console.is_terminal else 1000, crop=False)
