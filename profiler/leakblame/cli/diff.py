from pathlib import Path

import click

from . import options


@click.command()
@click.argument("before", type=options.PATH)
@click.argument("after", type=options.PATH)
@options.as_json
def command(before: Path, after: Path, as_json: bool) -> None:
    """Say which leaks a change fixed, added or made worse, and what it did to the peaks."""
    import json

    from rich.console import Console

    from ..analyze.compare import diff, peaks
    from ..report import document, terminal
    from ..report.sentences import limits
    from ..report.terminal_text import say
    from .reading import analysed

    with analysed([before, after]) as analyses:
        found = sorted(diff.differences(analyses[0], analyses[-1]), key=lambda d: diff.ORDER.index(d.change))
        old, new = document.Describer(analyses[:1]), document.Describer(analyses[-1:])
        changes: list[document.Json] = [
            {
                "change": one.change,
                "before": one.before and old.finding(one.before),
                "after": one.after and new.finding(one.after),
                "note": limits.note_on(one, analyses[0], analyses[-1]),
            }
            for one in found
        ]
        by_peak = [*map(document.peak_change, peaks.differences(analyses[0], analyses[-1]))]
    if as_json:
        click.echo(json.dumps({"schema": document.SCHEMA, "changes": changes, "peaks": by_peak}, indent=1))
        return
    console = Console()
    for change in changes:
        was = [f"Before: {change['before']['summary']}"] if change["before"] and change["after"] else []
        shown = (change["after"] or change["before"]) | {
            "details": [*was, *filter(None, [change["note"]])],
            "advice": "",
        }
        if not change["after"]:
            shown |= {"summary": f"was {shown['summary']}", "requests": [], "verdict": "bounded"}
        terminal.finding(console, shown, change["change"].upper())
    if not changes:
        say(console, "Neither capture has a leak.")
    for one in (one for one in by_peak if one["change"] != "same"):
        say(console, f"{one['change'].upper()}  {one['summary']}", "bold")
