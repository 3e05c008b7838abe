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

    from ..analyze.compare.gate import check
    from ..report import document, terminal
    from ..report.sentences import limits, overview
    from ..report.terminal_text import say
    from .reading import analysed

    with analysed([folder]) as analyses:
        judgement = check(analyses[0], budget)
    console, describer = Console(), document.Describer(analyses)
    title = {0: "PASS", 1: "FAIL", 3: "CANNOT TELL"}[judgement.status]
    try:
        say(console, f"{title}: {limits.ground(judgement, analyses[0], budget)}.", "bold")
        if judgement.status == 0:
            say(console, overview.covered([document.run(analyses[0])]))
        for finding in judgement.findings:
            terminal.finding(console, describer.finding(finding))
    except SystemExit:
        pass  # rich exits 1 when its reader has gone, which here would mean a leak
    sys.exit(judgement.status)
