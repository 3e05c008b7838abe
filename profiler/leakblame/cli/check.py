import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..errors import LeakblameError
from . import memory_budget, options


@click.command()
@options.capture
@click.option("--max-leak-per-request", "budget", type=options.Size(), help="Allow leaks up to this [default: none].")
@click.option("--max-rise", type=options.Size(), help="Fail if memory rose by more while serving, whatever the cause.")
@click.option("--max-peak", type=options.Size(), help="Fail if the processes together ever held more host memory.")
@click.option(
    "--ignore",
    "patterns",
    metavar="PATTERN",
    multiple=True,
    help="Leave out findings with this file, function, holder or label.",
)
@click.option("--baseline", metavar="DIR", type=options.PATH, help="Leave out findings that this capture has too.")
@options.part
def command(
    folder: Path,
    budget: int | None,
    max_rise: int | None,
    max_peak: int | None,
    patterns: tuple[str, ...],
    baseline: Path | None,
    **part: Any,
) -> None:
    """For CI: exit 0 on a pass, 1 on a failure, 3 if it cannot tell."""
    scope = memory_budget.scope(**part)
    from rich.console import Console

    from ..analyze.compare import known
    from ..analyze.compare.gate import check
    from ..report import document, terminal
    from ..report.sentences import limits, overview
    from ..report.terminal_text import say
    from .reading import analysed

    if not all(pattern.strip() for pattern in patterns):
        raise LeakblameError("an empty --ignore would leave out every finding. Give a file, function, holder or label.")
    with analysed([folder], scope=scope) as analyses:
        ignored = known.ignored(analyses[0], patterns)
        left_out = {id(one): one for several in ignored.values() for one in several}
    if baseline:
        with analysed([baseline], scope=replace(scope, since=None, until=None)) as (earlier,):
            left_out |= {id(one): one for one in known.in_baseline(analyses[0], earlier)}
    judgement = check(analyses[0], budget, list(left_out.values()), max_rise, max_peak)
    console, describer = Console(), document.Describer(analyses[:1])
    title = {0: "PASS", 1: "FAIL", 3: "CANNOT TELL"}[judgement.status]
    try:
        say(
            console,
            f"{title}: {limits.ground(judgement, analyses[0], budget)}{limits.apart_from(len(left_out))}.",
            "bold",
        )
        if judgement.status == 0:
            say(console, overview.covered([document.run(analyses[0])]))
        if judgement.peak:
            terminal.peak(console, describer.peak(judgement.peak, analyses[0]))
        for finding in judgement.findings:
            terminal.finding(console, describer.finding(finding))
        for finding in left_out.values():
            terminal.known(console, describer.finding(finding))
        for pattern in (pattern for pattern, found in ignored.items() if not found):
            say(console, f"--ignore {pattern!r} matched nothing.")
    except SystemExit:
        pass  # rich exits 1 when its reader has gone, which here would mean a leak
    sys.exit(judgement.status)
