"""The report, for a terminal."""

from rich.console import Console
from rich.text import Text

from ..text import printable
from .document import Json
from .sentences import overview
from .terminal_text import say, table

_COLOURS = {"leak": "red", "limit": "red", "worker-died": "red", "retention": "yellow", "orphan": "yellow"}
_INDENT = "      "


def _head(console: Console, title: str, colour: str, found: Json, share: str = "") -> None:
    head = Text.assemble((title, f"bold {colour}"), "  ")
    console.print(head.append(printable(found["summary"]), "bold"), soft_wrap=True)
    if share:
        say(console, _INDENT + share)
    for what, answer, remark in overview.holder_lines(found) if "held_by" in found else ():
        line = Text.assemble(f"{_INDENT}{what:9}  ", (printable(answer), "bold"), f"   {printable(remark)}".rstrip())
        console.print(line, soft_wrap=True)
    for detail in found["details"]:
        say(console, _INDENT + detail)


def _frames(console: Console, stack: list[Json], site: Json | None) -> None:
    frames = overview.telling_frames(stack, site)
    width = min(max((len(overview.place_in_package(frame)) for frame in frames), default=0), 50)
    for frame in frames:
        is_site = frame == site
        line = f"{overview.place_in_package(frame):{width}}   {frame['source'] or ''}".rstrip()
        say(console, f"{_INDENT[:-2]}{'>' if is_site else ' '} {line}", "" if is_site else "dim")


def peak(console: Console, found: Json, title: str = "PEAK") -> None:
    _head(console, title, "magenta", found)
    if found["stack"]:
        _frames(console, found["stack"], max(found["sites"], key=lambda one: one["extra_bytes"])["site"])
    say(console, _INDENT + found["advice"])
    console.print()


def _peaks(console: Console, document: Json) -> None:
    for found in (document["peaks"][at] for at in overview.whole_peaks(document)):
        where = [f"In {found['capture']}."] * (len(document["runs"]) > 1)
        peak(console, found | {"details": where + found["details"]})


def finding(console: Console, found: Json, title: str = "", share: str = "") -> None:
    _head(console, title or overview.title(found), _COLOURS.get(found["verdict"], "cyan"), found, share)
    _frames(console, found["stack"], found["site"])
    if found["other_sites"]:
        say(console, f"{_INDENT}also from: {', '.join(map(overview.place, found['other_sites'][:3]))}", "dim")
    for line in filter(None, (overview.named_requests(found), found["advice"])):
        say(console, _INDENT + line)
    console.print()


def known(console: Console, found: Json) -> None:
    where = [f"at {overview.place(found['site'])}"] if found["site"] and not found["held_by"] else []
    _head(console, f"KNOWN {found['verdict'].upper()}", "cyan", found | {"details": where})


def report(console: Console, document: Json) -> None:
    for line in (overview.heading(document), *overview.log_lines(document)):
        say(console, line, "dim")
    if rise := overview.rise(document):
        say(console, rise, "bold")
    console.print()
    if blind := overview.blindness(document):
        _head(console, blind["title"], "yellow", blind)
        console.print()
    bounded = [document["findings"][at] for at in overview.not_leaks(document)]
    if are_first := overview.peaks_come_first(document):
        _peaks(console, document)
    for found in (document["findings"][at] for at in overview.whole_findings(document)):
        finding(console, found, share=overview.share(found, document))
    if rest := overview.rest(document):
        say(console, rest)
        console.print()
    if not are_first:
        _peaks(console, document)
    if assurance := overview.assurance(document):
        say(console, assurance, "bold")
        say(console, overview.covered(document["runs"]))
        console.print()
    if bounded:
        say(console, "Not leaks:", "bold")
        for found in bounded:
            say(console, f"  {found['summary']}" + (f". {found['advice']}" if found["advice"] else ""))
        console.print()
    if holders := overview.footprint_rows(document):
        say(console, "The largest holders:", "bold")
        for size, name, remark in holders:
            say(console, f"  {size:>9}  {name}   {remark}".rstrip())
        console.print()
    accounting = document["accounting"]
    if accounting["source"]:
        say(console, f"{overview.ledger_title(accounting)}:", "bold")
        rows = overview.ledger_rows(accounting)
        table(console, ["", ">last seen", ">growth"], ([f"  {name}", *figures] for name, *figures in rows))
    for title, parts in overview.gpu_ledgers(document):
        say(console, f"{title}:", "bold")
        table(console, ["", ">last seen"], ([f"  {name}", size] for name, size in parts))
    for note in overview.notes(document):
        say(console, note)
    if any(found["request_bytes"] for found in document["findings"]) and not all(
        run["exact"] for run in document["runs"]
    ):
        say(
            console,
            "Allocations were sampled: the requests named are examples, and may hold more than is shown.",
            "dim",
        )
    for warning in document["warnings"]:
        say(console, f"Warning: {warning}", "yellow")
