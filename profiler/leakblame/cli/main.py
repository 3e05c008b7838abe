"""The `leakblame` command."""

import contextlib
import importlib
import io
import os
import signal
import sys
from typing import Any

import click

from ..errors import LeakblameError
from ..record import headroom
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
    "size",
    "shm",
    "top",
    "holders",
    "doctor",
    "demo",
)


_READING = "report", "requests", "flamegraph", "export", "diff", "check", "size", "top", "holders"


def _describe_crash(error: Exception) -> str:
    import traceback

    if os.environ.get("LEAKBLAME_TRACEBACK"):
        traceback.print_exc()
    *_, place = traceback.extract_tb(error.__traceback__)
    return (
        f"leakblame itself failed, with {error!r} at {os.path.basename(place.filename)}:{place.lineno}. "
        "This says nothing about your server. Set LEAKBLAME_TRACEBACK=1 for the details, and report it."
    )


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__package__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        kwargs.setdefault("prog_name", "leakblame")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> object:
        """Runs the command, and turns every failure into a message and an exit status other than 1.

        Status 1 is reserved for a verdict such as a leak, but Python and click would use it for all of these.
        """
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            os._exit(128 + signal.SIGPIPE)
        except LeakblameError as error:
            message = str(error)
        except MemoryError:
            message = "there is too little memory here to read the capture. Copy it to a machine with more."
        except ModuleNotFoundError as error:
            message = f"this needs {error.name}, which this installation lacks. `pip install leakblame` has it."
        except Exception as error:
            message = _describe_crash(error)
        with contextlib.suppress(OSError):
            click.echo(f"Error: {printable(message)}", err=True)
        sys.exit(2)


@click.group("leakblame", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="leakblame")
@click.pass_context
def main(context: click.Context) -> None:
    """Finds which requests left memory behind in an inference server, and from which line.

    Start with `leakblame run -- YOUR LAUNCH COMMAND`, or try `leakblame demo`.
    """
    if context.invoked_subcommand in _READING:
        headroom.stay_clear()
