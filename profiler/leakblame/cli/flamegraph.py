from pathlib import Path

import click

from ..errors import LeakblameError
from . import options


@click.command()
@options.capture
@click.option("-o", "--output", "file", metavar="FILE", type=options.PATH, required=True, help="A .html or .svg file.")
@click.option("--request", metavar="ID", help="Only what this request left.")
@click.option("--label", help="Only what requests with this label left.")
@click.option("--kind", type=click.Choice(["heap", "python", "mmap", "shm", "pinned", "device"], case_sensitive=False))
@click.option("--all", "everything", is_flag=True, help="In a .svg, show all that survived, start-up included.")
def command(
    folder: Path, file: Path, request: str | None, label: str | None, kind: str | None, everything: bool
) -> None:
    """Draw the leak flame graph."""
    from ..analyze.views import profile
    from ..report import page, svg
    from ..report.sentences import overview
    from .reading import analysed, writing

    if file.suffix.lower() not in (".html", ".htm", ".svg"):
        raise LeakblameError(f"cannot tell what to write to {file}. End its name with .html or .svg.")
    with analysed([folder]) as (analysis,), writing(file):
        samples = profile.samples(analysis, request, label, kind)
        about = ", ".join(filter(None, (str(folder), request, label, kind)))
        if file.suffix.lower() == ".svg":
            title = "Survived"
            if not everything and not request:
                samples = profile.most_telling(samples)
                title = overview.flame_title(samples)
            file.write_text(svg.draw(analysis.capture.stacks, samples, f"{title} in {about}"), "utf-8")
        else:
            file.write_text(page.flame_graph(analysis, samples, about), "utf-8")
