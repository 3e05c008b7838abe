from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..errors import LeakblameError
from . import memory_budget, options


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=options.PATH)
@options.as_json
@click.option("--html", "page_file", metavar="FILE", type=options.PATH, help="Also write one page that works offline.")
@click.option(
    "--requests",
    "request_log",
    metavar="FILE",
    type=options.PATH,
    help="The server's request log or exported spans, to say what marks out the guilty requests.",
)
@click.option(
    "--log-label", metavar="FIELD", help="The field of that log to group requests by, such as the route or tenant."
)
@options.part
def command(
    folders: tuple[Path, ...],
    as_json: bool,
    page_file: Path | None,
    request_log: Path | None,
    log_label: str | None,
    **part: Any,
) -> None:
    """Print the findings, worst first.

    Works while the recording goes on. Several DIRs are replicas of one service.
    """
    if log_label is not None and not request_log:
        raise LeakblameError("--log-label names a field of a request log. Give the log with --requests.")
    scope = replace(memory_budget.scope(len(folders), **part), log_label=log_label)
    import json

    from rich.console import Console

    from ..report import document, page, terminal
    from .reading import analysed, writing

    with analysed(folders, request_log, scope) as analyses:
        built = document.build(analyses)
        if page_file:
            with writing(page_file):
                page_file.write_text(page.report(analyses, built), "utf-8")
    if as_json:
        click.echo(json.dumps(built, indent=1))
    else:
        terminal.report(Console(), built)
