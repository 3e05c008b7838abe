from pathlib import Path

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
@click.option("--tree", is_flag=True, help="Take its workers too, and those started later.")
@click.option("--watch-only", is_flag=True, help="Load nothing into it: only the ledger, shared memory and deaths.")
@click.option(
    "--cupti", is_flag=True, help="See all CUDA allocations, through CUPTI. torch.profiler cannot run meanwhile."
)
def command(
    pid: int,
    folder: Path | None,
    sample: int | None,
    exact: bool,
    max_size: int | None,
    no_report: bool,
    no_holders: bool,
    duration: float | None,
    tree: bool,
    watch_only: bool,
    cupti: bool,
) -> None:
    """Record a running process, then leave it running."""
    from ..capture.folder import default_name
    from ..record.attaching.session import Request, attach

    if watch_only and (cupti or exact or sample):
        raise LeakblameError("--watch-only records no allocations, so --sample, --exact and --cupti do not apply.")
    folder, interval = folder or default_name(), options.interval(sample, exact, max_size)
    attach(
        Request(pid, folder, interval, max_size, duration, tree, watch_only, cupti, looks=not no_holders),
        lambda text: click.echo(text, err=True),
    )
    if not no_report:
        print_findings(folder)
