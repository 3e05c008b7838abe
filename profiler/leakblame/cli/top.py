import time
from dataclasses import replace
from pathlib import Path

import click

from . import memory_budget, options


@click.command()
@options.capture
@click.option("--once", is_flag=True, help="Print once and exit [default if the output is not a terminal].")
def command(folder: Path, once: bool) -> None:
    """Watch a recording live, by process, kind and label."""
    scope = replace(memory_budget.scope(), name_frames=False)
    import contextlib

    from rich.console import Console

    from ..capture.reading.reader import read
    from ..report.live import show

    console = Console()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            began = time.monotonic()
            capture = read(folder, scope)
            last = once or not console.is_terminal or not any(process.running for process in capture.processes)
            with console:  # one write, so that it does not flicker
                if console.is_terminal and not once:
                    console.clear()
                show(console, capture)
            del capture
            if last:
                return
            # This shares the server's cores, so a large capture is read less often.
            time.sleep(max(1, 10 * (time.monotonic() - began)))
