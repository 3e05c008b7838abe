"""What programs may rely on. Add to these lists; never take from them."""

import inspect
import re
from pathlib import Path

import click
import leakblame
import pytest
from leakblame.cli.main import main
from support.harness import ROOT

RECORDING = "-o --output --sample --exact --max-size --rolling --listen --no-report --no-holders"
OPTIONS = {
    "run": f"{RECORDING} --mark-http",
    "attach": f"{RECORDING} --duration --tree --watch-only --cupti",
    "report": "--json --html --requests --log-label --since --until",
    "requests": "--json --label --limit",
    "flamegraph": "-o --output --request --label --kind --all --peak",
    "export": "--format -o --output",
    "diff": "--json",
    "check": "--max-leak-per-request --max-rise --max-peak --ignore --baseline --since --until",
    "size": "--concurrency --limit --json",
    "shm": "--dir --json --clean --min-age --name --dry-run --force",
    "top": "--once",
    "holders": "--json",
    "doctor": "",
    "demo": "-o --output --requests",
}
TABLES = {
    "findings",
    "requests",
    "allocations",
    "timeline",
    "ledger",
    "processes",
    "segments",
    "peaks",
    "request_peaks",
}
DOCS = ROOT / "docs"


def parameters(function):
    return " ".join(inspect.signature(function).parameters)


def test_commands_and_their_options():
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    found = {
        name: {flag for one in command.params if isinstance(one, click.Option) for flag in one.opts}
        for name, command in commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in OPTIONS.items()}


def test_python(leaky):
    assert leakblame.__all__ == ["LeakblameError", "batch", "get_include", "open", "request"]
    assert (parameters(leakblame.open), parameters(leakblame.request)) == ("path requests", "id label size")
    assert parameters(leakblame.batch) == "ids"
    capture, plots = leaky.open(), {"plot_ledger", "plot_growth", "plot_rss", "plot_labels"}
    assert {name for name in dir(capture) if not name.startswith("_")} == TABLES | plots | {
        "filter",
        "flamegraph",
        "size",
    }
    assert parameters(capture.filter) == "start end pid kind label request"
    assert {parameters(getattr(capture, plot)) for plot in plots} == {"ax"}


def documented(page, name):
    """The names in backticks in the row of a table that starts with this one."""
    (row,) = re.findall(rf"^\| `{re.escape(name)}` \|(.*)", (DOCS / page).read_text(), re.M)
    return set(re.findall(r"`(\w+)`", row))


@pytest.mark.parametrize("table", sorted(TABLES))
def test_a_table_has_its_documented_columns(leaky, table):
    assert set(getattr(leaky.open(), table).columns) == documented("python.md", table)


def test_the_json_report_has_its_documented_fields(leaky):
    report = leaky.json
    assert set(report) == {
        "schema",
        "findings",
        "peaks",
        "request_peaks",
        "footprint",
        "processes",
        "accounting",
        "failed_allocations",
        "runs",
        "warnings",
    }
    objects = {
        "footprint[]": report["footprint"][0],
        "peaks[]": report["peaks"][0],
        "request_peaks[]": report["request_peaks"][0],
        "findings[]": report["findings"][0],
        "stack[]": report["findings"][0]["site"],
        "held_by": report["findings"][0]["held_by"],
        "accounting": report["accounting"],
    }
    for name, found in (
        objects
        | {
            "processes[]": report["processes"][0],
            "runs[]": report["runs"][0],
            "coverage": report["runs"][0]["coverage"],
        }
    ).items():
        assert set(found) == documented("json.md", name)


def test_c():
    header = Path(leakblame.get_include(), "leakblame.h").read_text()
    names = "request_begin request_end request_fail request_abort batch_begin batch_end"
    assert set(re.findall(r"\bleakblame_((?:request|batch)_[a-z]+)\(", header)) == set(names.split())
