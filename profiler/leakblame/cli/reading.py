"""Shared by the commands that analyse captures: showing progress, and reporting a file that cannot be written."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ..analyze.analysis import Analysis
from ..capture.opening import open_capture
from ..capture.scope import WHOLE, Scope
from ..errors import LeakblameError
from ..text import printable


@contextlib.contextmanager
def analysed(
    folders: Sequence[Path], request_log: Path | None = None, scope: Scope = WHOLE
) -> Iterator[list[Analysis]]:
    """Reads and analyses the captures. A progress line stays on the terminal until the `with` block ends, so print
    results only after it."""
    console = Console(stderr=True)
    with console.status("") if console.is_terminal else contextlib.nullcontext() as status:

        def tell(text: str) -> None:
            if status:
                status.update(Text(printable(text)))

        analyses = []
        for folder in {folder.resolve(): folder for folder in folders}.values():
            tell(f"Reading {folder} and naming its frames")
            capture = open_capture(folder, request_log, scope)
            tell(f"Judging {len(capture.rows):,} allocations")
            analyses.append(Analysis(capture))
        tell("Writing the report")
        yield analyses


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LeakblameError(f"cannot write {path}: {error.strerror or error}. Choose another path.") from None
