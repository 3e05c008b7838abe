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
@click.option("--peak", is_flag=True, help="Show what was live at the highest peak. With --kind device, a GPU's.")
def command(
    folder: Path, file: Path, request: str | None, label: str | None, kind: str | None, everything: bool, peak: bool
) -> None:
    """Draw the flame graph of the leaks, or of the peak."""
    from ..analyze.views import profile
    from ..report import page, svg
    from ..report.sentences import overview
    from .reading import analysed, writing

    if file.suffix.lower() not in (".html", ".htm", ".svg"):
        raise LeakblameError(f"cannot tell what to write to {file}. End its name with .html or .svg.")
    if peak and kind not in (None, "device"):
        raise LeakblameError(
            "a peak is of all the host's memory, or of a GPU's. Leave out --kind, or give --kind device."
        )
    with analysed([folder]) as (analysis,), writing(file):
        if peak:
            samples = profile.at_peak(analysis, profile.highest_peak(analysis, bool(kind)), request, label)
        else:
            samples = profile.samples(analysis, request, label, kind)
        about = ", ".join(filter(None, (str(folder), request, label, kind)))
        if file.suffix.lower() == ".svg":
            title = "Live at the peak" if peak else "Survived"
            if not (everything or request or peak):
                samples = profile.most_telling(samples)
                title = overview.flame_title(samples)
            file.write_text(svg.draw(analysis.capture.stacks, samples, f"{title} in {about}"), "utf-8")
        elif peak:
            file.write_text(page.peak_flame_graph(analysis, samples, about), "utf-8")
        else:
            file.write_text(page.flame_graph(analysis, samples, about), "utf-8")
