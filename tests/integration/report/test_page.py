"""The HTML report and the flame graphs, in real Chromium."""

import xml.etree.ElementTree as ElementTree

import pytest
from support.harness import assert_refused, cli, line_of, python

HOSTILE = "</script><img src=x onerror=alert(1)>\x1b]0;x\x07\x1b[31m[/]"


@pytest.fixture
def show(page, tmp_path):
    fetched = []

    def show(*command):
        assert cli(*command, tmp_path / "page.html").returncode == 0
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())

    yield show
    assert len(fetched) == 1 and not page.errors


def names(page, graph="#flame"):
    return [
        name.split()[0]
        for name in page.locator(f"{graph} g.frame:visible").evaluate_all("all => all.map(g => g.__data__.data.name)")
    ]


def test_the_report_has_the_rise_and_verdicts_first_then_the_graphs_and_the_ledger(page, show, leaky):
    show("report", leaky.folder, "--html")
    assert page.locator("section:visible").evaluate_all("all => all.map(one => one.id)") == [
        "rise",
        "findings",
        "peaks",
        "flame-section",
        "holders",
        "requests",
        "ledger",
    ]
    assert "400 B per request in POST /embed" in page.inner_text("article.leak h3")
    assert f"service.py:{line_of('service.py', 'service')}" in page.inner_text("article.leak .site")
    assert page.locator("#charts svg path").count() > 3
    assert names(page) == ["all", "<module>", "embed", "remember"]
    page.locator("#flame g.frame").last.hover()
    assert "FAILURES[number] = bytes(" in page.inner_text("#detail")


def test_the_graphs_controls(page, show, leaky):
    show("flamegraph", leaky.folder, "-o")
    page.check("#invert")
    assert names(page) == ["all", "remember", "embed", "<module>"]
    page.fill("#search", "REMEM")
    assert page.inner_text("#detail") == "293 KiB match the search."
    page.select_option("#group", "3")
    counts = [len(names(page))]
    for box in ("#hide-native", "#hide-library"):
        page.check(box)
        counts.append(len(names(page)))
    assert counts[0] > counts[1] > counts[2]
    page.fill("#search", "")
    page.select_option("#label", "POST /embed")
    page.select_option("#kind", "heap")
    assert page.inner_text("#detail").startswith("29")
    page.fill("#request", "req-70")
    page.press("#request", "Tab")
    assert page.inner_text("#detail").startswith("2.0 KiB")


def test_a_hostile_request_id_stays_text_everywhere(page, show, record, tmp_path):
    folder = record(python("service.py", 2000, 1500, HOSTILE), "--exact").folder
    show("report", folder, "--html")
    assert page.locator("img").count() == 0
    assert page.locator("#requests td").first.inner_text().startswith("</script><img src=x onerror=alert(1)>")
    for command in ("report", "requests", "check"):
        shown = cli(command, folder, env={"COLUMNS": 400}).stdout
        assert "<img src=x" in shown and "[/]" in shown and "\x1b" not in shown and "\x07" not in shown
    assert cli("flamegraph", folder, "--request", f"{HOSTILE}70", "-o", tmp_path / "graph.svg").returncode == 0
    assert "<img src=x" in "".join(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "graph.png"], ".html or .svg"),
        (["-o", "a.svg", "--label", "GET /none"], "POST /embed"),
        (["-o", "a.svg", "--request", "none"], "none"),
    ],
)
def test_a_flame_graph_that_cannot_be_drawn(leaky, tmp_path, options, cause):
    assert_refused(cli("flamegraph", leaky.folder, *options, cwd=tmp_path), cause)


def test_the_holder_is_in_the_finding_and_has_a_graph_of_its_own(page, show, leaky):
    show("report", leaky.folder, "--html")
    assert "service.FAILURES[…]" in page.inner_text("article.leak .held code")
    assert names(page, "#holder-flame") == ["all", "service", "FAILURES[…]", "remember"]
    page.focus("#holder-flame")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    assert "a list of 1,500 items" in page.inner_text("#holder-detail")
