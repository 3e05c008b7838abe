import sys
from pathlib import Path

import click

from . import options


@click.command()
@options.capture
@click.option("--max-leak-per-request", "budget", type=options.Size(), help="Allow leaks up to this [default: none].")
def command(folder: Path, budget: int | None) -> None:
    """For CI: exit 0 passes, 1 fails, 3 the capture cannot tell."""
    from rich.console import Console

    from ..analyze.comparison import check
    from ..report import document, terminal
    from ..report.terminal_text import say
    from .reading import analysed

    with analysed([folder]) as analyses:
        judgement = check(analyses[0], budget)
    console, describer = Console(), document.Describer(analyses)
    for finding in judgement.findings:
        terminal.finding(console, describer.finding(finding))
    title = {0: "PASS", 1: "FAIL", 3: "CANNOT TELL"}[judgement.status]
    say(console, f"{title}: {judgement.reason}.", "bold")
    sys.exit(judgement.status)
