import sys
from pathlib import Path

import click

from . import memory_budget, options


@click.command()
@options.capture
@click.option("--concurrency", metavar="N", type=int, help="Give the limit for this many requests at once.")
@click.option("--limit", type=options.Size(), help="Give the concurrency that fits [default: the capture's own limit].")
@options.as_json
def command(folder: Path, concurrency: int | None, limit: int | None, as_json: bool) -> None:
    """Turn a load test into a memory limit, or a concurrency.

    Exits 3 if the capture cannot support an answer.
    """
    scope = memory_budget.scope()
    import json

    from rich.console import Console

    from ..report import sizing
    from ..report.sentences import peaks
    from ..report.terminal_text import say
    from .reading import analysed

    with analysed([folder], scope=scope) as (analysis,):
        answer = sizing.answer(analysis, concurrency, limit)
        usual = [peaks.own(one) for one in analysis.own_peaks[:5]] if not answer["cannot_tell"] else []
    if as_json:
        click.echo(json.dumps(answer, indent=1))
    else:
        console = Console()
        for pool in answer["pools"]:
            say(console, pool["summary"], "bold")
            for detail in pool["details"]:
                say(console, detail)
        for line in usual:
            say(console, line, "dim")
    sys.exit(3 if answer["cannot_tell"] else 0)
