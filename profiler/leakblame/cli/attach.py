from typing import Any

import click

from ..errors import LeakblameError
from . import options
from .run import print_findings


@click.command()
@click.argument("pid", type=click.IntRange(1))
@options.recording
@click.option(
    "--duration", metavar="SECONDS", type=click.FloatRange(0), help="Detach after this long [default: at Ctrl-C]."
)
@click.option("--tree", is_flag=True, help="Record its child processes too, including those started later.")
@click.option("--watch-only", is_flag=True, help="Load nothing into it. Record only totals, shared memory and deaths.")
@click.option(
    "--cupti", is_flag=True, help="See all CUDA allocations, through CUPTI. torch.profiler cannot run meanwhile."
)
def command(
    pid: int,
    no_report: bool,
    duration: float | None,
    tree: bool,
    watch_only: bool,
    cupti: bool,
    **recording: Any,
) -> None:
    """Record a running process, then leave it running."""
    from ..record.attaching.session import Request, attach

    settings = options.settings(**recording)
    if watch_only and (cupti or settings.interval):
        raise LeakblameError("--watch-only records no allocations, so --sample, --exact and --cupti do not apply.")
    attach(Request(pid, settings, duration, tree, watch_only, cupti), lambda text: click.echo(text, err=True))
    if not no_report:
        print_findings(settings.folder)
