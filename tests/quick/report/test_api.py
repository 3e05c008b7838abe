"""`leakblame.open`."""

import leakblame
import pytest
from support.harness import MIB, line_of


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
