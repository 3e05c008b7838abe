"""Lines and tables for a terminal. All text goes through `printable` and rich's Text, so that nothing from a capture is
read as markup or as an escape code."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..text import printable


def say(console: Console, text: str, style: str = "") -> None:
    # Not wrapped, so that a line can be searched for and copied.
    console.print(Text(printable(text), style), soft_wrap=True)


def table(console: Console, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table. A column whose name starts with `>` is aligned to the right."""
    drawn = Table(box=None, pad_edge=False)
    for name in columns:
        drawn.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console.print(drawn, width=console.width if console.is_terminal else 1000, crop=False)


def narrow_table(console: Console, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Like `table`, but keeps each row on one line. To fit, it shortens the one column of text, and never a number."""
    cells = [[Text(printable(cell)) for cell in row] for row in ([name.lstrip(">") for name in columns], *rows)]
    widths = [max(row[at].cell_len for row in cells) for at in range(len(columns))]
    (text,) = (at for at, name in enumerate(columns) if not name.startswith(">"))
    widths[text] -= min(max(sum(widths) + 2 * (len(columns) - 1) - console.width, 0), max(widths[text] - 8, 0))
    for row in cells:
        for at, cell in enumerate(row):
            cell.truncate(widths[at], overflow="ellipsis")
            cell.align("left" if at == text else "right", widths[at])
        console.print(Text("  ").join(row), style="bold" if row is cells[0] else "", soft_wrap=True)
