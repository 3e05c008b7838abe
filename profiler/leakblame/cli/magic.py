"""`%%leakblame [-o DIR] [--sample SIZE | --exact]`: records one cell, in the kernel itself."""

import shlex
import tempfile
from pathlib import Path
from typing import Any

import click

from ..errors import LeakblameError
from . import options


@click.command("%%leakblame")
@options.output
@click.option("--sample", type=options.Size())
@click.option("--exact", is_flag=True)
def _arguments(folder: Path | None, sample: int | None, exact: bool) -> tuple[Path | None, int]:
    return folder, options.interval(sample, exact)


def cell_magic(shell: Any, line: str, cell: str) -> object:
    """Runs and records the cell, and returns its capture, which Jupyter displays as a report."""
    from IPython.core.error import UsageError

    from ..record.attaching.own_process import recording
    from ..report.api import Capture

    try:
        folder, interval = _arguments.main(shlex.split(line), "%%leakblame", standalone_mode=False)
        folder = folder or Path(tempfile.mkdtemp(prefix="leakblame-"))
        source = shell.transform_cell(cell)
        code = compile(source, shell.compile.cache(source, shell.execution_count), "exec")
        with recording(folder, interval):
            exec(code, shell.user_global_ns, shell.user_ns)
        return Capture._open(folder)
    except (click.ClickException, LeakblameError) as error:
        raise UsageError(str(error)) from None
