"""Plots, and the notebooks."""

import leakblame
import pytest
from matplotlib.figure import Figure
from support.harness import KIB, MIB, ROOT, python

NOTEBOOKS = ROOT / "notebooks"


@pytest.fixture
def capture(leaky):
    return leakblame.open(leaky.folder)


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


@pytest.mark.needs("ipykernel", "nbclient")
@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        (
            "find-the-leaking-request",
            ["LEAK", "POST /embed", "HISTORY.append", "<td>service.HISTORY[…]", "seen.append"],
        ),
        ("leak-or-retention", ["RETENTION", "malloc_trim", "LEAK"]),
        ("shared-memory-and-dead-workers", ["WORKER-DIED", "ORPHAN", "job-60"]),
        ("what-was-live-at-the-peak", ["<td>request</td>", "req-500", "floats = pixels * 4", "POST /thumbnail"]),
    ],
)
def test_a_notebook_runs_and_finds_what_it_planted(tmp_path, name, phrases):
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    text = " ".join(data.get("text/html", "") for data in shown)
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert any("image/png" in data for data in shown)
