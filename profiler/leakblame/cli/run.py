import os
import subprocess
from pathlib import Path
from typing import Any

import click

from ..subprocesses import python_command
from . import options


def _command_line() -> None:
    from .main import main  # imported here because main.py imports this file

    main()


def print_findings(folder: Path) -> None:
    """Runs `leakblame report` on the capture, with its output on stderr. It runs in a subprocess, so that the recorder
    stays small and a failed analysis cannot change the exit status."""
    try:
        subprocess.run(python_command(_command_line, "report", "--", str(folder)), stdin=subprocess.DEVNULL, stdout=2)
    except (OSError, KeyboardInterrupt):
        click.echo(f"\nFor the findings, run: leakblame report {folder}", err=True)


@click.command(context_settings={"allow_interspersed_args": False})
@options.recording
@click.option(
    "--mark-http", is_flag=True, help="Detect HTTP/1.x requests on the sockets, for a server with no built-in support."
)
@click.argument("words", metavar="-- CMD...", nargs=-1, required=True)
def command(no_report: bool, mark_http: bool, words: tuple[str, ...], **recording: Any) -> None:
    """Record CMD and every descendant, then print the findings.

    Input, output and signals pass through, and the exit status is CMD's.
    """
    from ..record.launching.launch import launch

    settings = options.settings(**recording)
    status, was_recorded = launch(words, settings, marks_http=mark_http)
    if was_recorded and not no_report:
        print_findings(settings.folder)
    os._exit(status)
