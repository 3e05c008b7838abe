"""`leakblame.open`, and the notebooks."""

from pathlib import Path

import leakblame
import nbclient
import nbformat
import pytest
from support.harness import KIB, MIB, line_of, python
from matplotlib.figure import Figure
from support.harness import ROOT

NOTEBOOKS = ROOT / "notebooks"


@pytest.fixture
def capture(leaky):
    return leakblame.open(leaky.folder)


def test_the_tables_agree_on_the_planted_leak(capture):
    first = capture.findings.iloc[0]
    assert (first.verdict, first.label, first.line, first.bytes) == (
        "leak",
        "POST /embed",
        line_of("service.py", "service"),
        300_000,
    )
    assert capture.allocations.query("verdict == 'leak' and survives").bytes.sum() == 300_000
    assert set(capture.requests.head(150).id) == {f"req-{number}" for number in range(0, 1500, 10)}
    assert capture.timeline.live.max() > 8 * MIB and capture.timeline.rss.max() > capture.timeline.live.max()
    assert capture.processes[["exit_code", "served"]].to_numpy().tolist() == [[0, 1500]]
    assert capture.ledger.charged.max() > 8 * MIB and capture.segments.empty


def test_filters_narrow_every_table_and_chain(capture):
    one = capture.filter(request="req-70", kind="heap")
    assert one.allocations.query("survives").bytes.sum() == 2000 and one.requests.id.tolist() == ["req-70"]
    assert capture.filter(label="GET /health").findings.query("verdict == 'leak'").empty
    assert capture.filter(pid=1).allocations.empty
    middle = capture.allocations.query("verdict == 'leak'").born.median()
    assert len(capture.filter(start=middle).filter(label="POST /embed").allocations.query("verdict == 'leak'")) == 75
    assert "remember" in one.flamegraph() and "LEAK" in repr(one)
    for wrong in ({"label": "nothing"}, {"kind": "gpu"}):
        with pytest.raises(leakblame.LeakblameError):
            capture.filter(**wrong)


def test_plots_draw_the_planted_amounts_on_the_given_axes(capture):
    axes = Figure().subplots(4)
    plots = (capture.plot_growth, capture.plot_labels, capture.plot_rss, capture.plot_ledger)
    assert [plot(one) for plot, one in zip(plots, axes, strict=True)] == list(axes)
    (line,) = [line for line in axes[0].lines if line.get_label() == "POST /embed"]
    assert line.get_xydata()[-1] == pytest.approx([1500, 300_000 / MIB], rel=0.03)
    assert max(bar.get_width() for bar in axes[1].patches) == pytest.approx(400 / KIB)
    assert len(axes[2].lines) == 3 and "live heap" in axes[3].get_legend_handles_labels()[1]


def test_the_ledger_plot_marks_deaths(record):
    report = record(python("supervisor.py", "killed"))
    assert (
        f"{int(report.done.stdout)} died"
        in report.open().plot_ledger(Figure().subplots()).get_legend_handles_labels()[1]
    )


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        (
            "find-the-leaking-request",
            ["LEAK", "POST /embed", "HISTORY.append", "<td>service.HISTORY[…]", "seen.append"],
        ),
        ("leak-or-retention", ["RETENTION", "malloc_trim", "LEAK"]),
        ("shared-memory-and-dead-workers", ["WORKER-DIED", "ORPHAN", "job-60"]),
    ],
)
def test_a_notebook_runs_and_finds_what_it_planted(tmp_path, name, phrases):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    text = " ".join(data.get("text/html", "") for data in shown)
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert any("image/png" in data for data in shown)
