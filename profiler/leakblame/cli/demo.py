from pathlib import Path

import click

from . import options


@click.command()
@options.output
@click.option("--requests", "count", type=click.IntRange(100, 1_000_000), default=4000, show_default=True)
def command(folder: Path | None, count: int) -> None:
    """Find a leak in a real FastAPI + onnxruntime server."""
    from ..capture.format.folder import default_name
    from ..demo.driver import record
    from .flamegraph import command as flamegraph
    from .report import command as report

    folder = folder or default_name()
    record(folder, count, lambda text: click.echo(text, err=True))
    context = click.get_current_context()
    context.invoke(report, folders=(folder,), page_file=folder / "report.html")
    context.invoke(flamegraph, folder=folder, file=folder / "flamegraph.svg")
    click.echo(
        f"\nThe leak flame graph is {folder / 'flamegraph.svg'}, and the whole report is {folder / 'report.html'}"
    )
