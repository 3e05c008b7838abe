"""From `leakblame run` to the report, as the README shows it."""

import json
import re

import pytest
from support.harness import cli, line_of, python


def test_run_prints_the_requests_the_line_and_the_holder_and_report_draws_the_page(tmp_path):
    done = cli("run", "-o", tmp_path / "capture", "--", *python("service.py", 100_000))
    headline = re.search(r"LEAK +([\d.]+) KiB per request .*in POST /embed, only when the request fails", done.stderr)
    assert done.returncode == 0 and headline, done.stderr
    assert abs(float(headline[1]) - 100_000 / 5 / 1024) < 1
    assert "held by    service.FAILURES[…]" in done.stderr
    assert f"made at    service.py:{line_of('service.py', 'service')} in remember" in done.stderr
    report = cli("report", tmp_path / "capture", "--json", "--html", tmp_path / "report.html")
    named = json.loads(report.stdout)["findings"][0]["requests"]
    assert named and {int(id.removeprefix("req-")) % 10 for id in named} == {0}
    assert "service.FAILURES" in (tmp_path / "report.html").read_text()
    assert cli("check", tmp_path / "capture").returncode == 1


def test_the_same_service_without_the_leak_gets_an_all_clear(healthy):
    assert "No leak was found" in cli("report", healthy.folder).stdout
    assert cli("check", healthy.folder).returncode == 0


@pytest.mark.parametrize(
    ("common", "rare", "is_a_scrap"), [(100_000, 40_000, True), (100_000, 1_000_000, False), (0, 40_000, False)]
)
def test_an_unjudged_line_is_a_whole_finding_unless_it_is_tiny_beside_a_leak(record, common, rare, is_a_scrap):
    report = record(python("rare_route.py", common, rare), "--exact")
    assert report.one("undecided", reason="young")["bytes"] == pytest.approx(8 * rare, rel=0.01)
    printed = cli("report", report.folder).stdout
    titles = re.findall(r"(?m)^(LEAK|UNDECIDED)  ", printed)
    assert titles == ["LEAK"] * bool(common) + ["UNDECIDED"] * (not is_a_scrap)
    assert (f"small lines: 313 KiB at rare_route.py:{line_of('rare_route.py', 'rare')} " in printed) == is_a_scrap
