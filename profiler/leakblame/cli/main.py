"""The `leakblame` command."""

import importlib
import sys

import click

from ..errors import LeakblameError
from ..text import printable

_COMMANDS = (
    "run",
    "attach",
    "report",
    "requests",
    "flamegraph",
    "export",
    "diff",
    "check",
    "shm",
    "top",
    "doctor",
    "demo",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__package__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except LeakblameError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(2)


@click.group("leakblame", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="leakblame")
def main() -> None:
    """Finds which requests left memory behind in an inference server, and from which line.

    Start with `leakblame run -- YOUR LAUNCH COMMAND`, or try `leakblame demo`.
    """
