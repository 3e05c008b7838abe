import sys

import click


@click.command()
def command() -> None:
    """Say what works on this host, and how to fix what does not.

    Exits 1 only if `run` itself cannot record.
    """
    from rich.console import Console

    from ..record.host_checks import run_checks
    from ..report.terminal_text import say

    console, checks = Console(), run_checks()
    for check in checks:
        say(console, f"{'ok' if check.works else 'no':4}{check.name:18}{check.detail}", "" if check.works else "yellow")
    sys.exit(0 if checks[0].works else 1)
