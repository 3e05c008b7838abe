from pathlib import Path

import click

from ..errors import LeakblameError
from . import options


@click.command()
@click.option("--dir", "folder", metavar="PATH", type=options.PATH, default="/dev/shm", show_default=True)
@options.as_json
@click.option("--name", "patterns", metavar="GLOB", multiple=True, help="Only segments whose name matches.")
@click.option("--clean", is_flag=True, help="Remove those that no process has open or mapped.")
@click.option(
    "--min-age",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    help="With --clean, keep segments that changed less than this long ago.",
)
@click.option("--dry-run", is_flag=True, help="With --clean, only say what would be removed.")
@click.option("--force", is_flag=True, help="Clean even if some processes cannot be inspected.")
def command(
    folder: Path, as_json: bool, patterns: tuple[str, ...], clean: bool, min_age: float, dry_run: bool, force: bool
) -> None:
    """List shared memory segments and who holds them.

    With --clean, this is the safe replacement for `rm -f /dev/shm/*`.
    """
    import json

    from rich.console import Console

    from ..record.shared_memory.cleanup import Survey
    from ..report import terminal_text
    from ..sizes import format_duration, format_size

    survey = Survey(folder, patterns)
    refused = clean and survey.blind_spots and not force
    if clean and not refused:
        survey.clean(min_age, dry_run)
    console, errors = Console(), Console(stderr=True)
    if as_json:
        click.echo(json.dumps([entry.as_json() for entry in survey.entries], indent=1))
    elif survey.entries:
        rows = (
            [
                e.name,
                format_size(e.bytes),
                format_duration(e.age),
                " ".join(map(str, e.holders[:8])),
                e.action or e.state,
            ]
            for e in survey.entries
        )
        terminal_text.table(console, ["name", ">in memory", ">age", "holders", ""], rows)
    else:
        terminal_text.say(console, f"No segments{' match' * bool(patterns)} in {folder}.")
    blind = "; ".join(survey.blind_spots)
    if refused:
        raise LeakblameError(f"nothing was removed, as a holder may be hidden: {blind}. If none is, add --force.")
    if blind:
        terminal_text.say(errors, f"Warning: a holder may be hidden: {blind}.", "yellow")
    if any(entry.action.startswith("not removed") for entry in survey.entries):
        raise LeakblameError("some segments could not be removed. Run as their owner.")
