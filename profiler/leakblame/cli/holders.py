from pathlib import Path

import click

from . import options


@click.command()
@options.capture
@options.as_json
def command(folder: Path, as_json: bool) -> None:
    """Have a live recording search now for what holds the memory, then print the findings."""
    from ..record.heap_walks.on_request import walk_now
    from ..report.sentences.holders import WHY_UNKNOWN
    from .report import command as report

    for pid, reason in walk_now(folder):
        if reason:
            click.echo(f"Process {pid} made no heap walk: {WHY_UNKNOWN[reason]}", err=True)
    click.get_current_context().invoke(report, folders=(folder,), as_json=as_json)
