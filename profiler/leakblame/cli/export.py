from pathlib import Path

import click

from . import options

_FORMATS = ("pprof", "speedscope", "folded", "perfetto", "parquet")


@click.command()
@options.capture
@click.option("--format", "name", type=click.Choice(_FORMATS, case_sensitive=False), required=True)
@click.option(
    "-o", "--output", "path", metavar="PATH", type=options.PATH, required=True, help="A file; for parquet, a folder."
)
def command(folder: Path, name: str, path: Path) -> None:
    """Write the capture for another tool.

    A stack's weight is the bytes that it left allocated. Many captures may share one Parquet folder.
    """
    import importlib

    from .reading import analysed, writing

    with analysed([folder]) as (analysis,), writing(path):
        importlib.import_module(f"..report.exports.{name}", __package__).write(analysis, path)
