from pathlib import Path

import click

from . import options

_SHOWN = 30


@click.command()
@options.capture
@options.as_json
@click.option("--label", help="Only requests with this label.")
@click.option("--limit", type=click.IntRange(1), help=f"How many to list [default: {_SHOWN}; all with --json].")
def command(folder: Path, as_json: bool, label: str | None, limit: int | None) -> None:
    """Rank requests by the bytes they left behind."""
    import json

    from rich.console import Console

    from ..analyze.views import profile, ranking
    from ..report.terminal_text import say, table
    from ..sizes import format_duration, format_size
    from .reading import analysed

    with analysed([folder]) as (analysis,):
        capture, held = analysis.capture, ranking.retained_bytes(analysis.judge, analysis.cases)
        if label is not None:
            held[capture.requests["label"] != profile.label_index(analysis, label)] = 0
        ranked = ranking.describe(capture, held, ranking.worst(held, limit or (None if as_json else _SHOWN)))
    if as_json:
        click.echo(json.dumps([request._asdict() for request in ranked]))
        return
    console = Console()
    if not ranked:
        say(console, "No request left a recorded block behind." if capture.labels else "No requests were marked.")
        return
    rows = (
        [format_size(r.retained_bytes), r.id, r.label or "", r.outcome, str(r.pid), format_duration(r.began)]
        for r in ranked
    )
    table(console, [">left behind", "ID", "label", "outcome", ">PID", ">began"], rows)
    sampled = " Allocations were sampled: these are examples, and may hold more." * (capture.manifest.interval != 1)
    say(console, f"{len(ranked):,} of {(held >= 0.5).sum():,} shown.{sampled}", "dim")
