"""Peaks on the page, in real Chromium. It is slow to start, so one test makes all the checks."""

from dataclasses import replace

from leakblame.analyze.analysis import Analysis
from leakblame.analyze.views import profile
from leakblame.report import document
from leakblame.report import page as html
from support import pages
from support.harness import MIB, Report, python

HOSTILE = "</script><img src=x onerror=alert(1)>"
PLANTED = {"load", "decode", "resize", "remember"}


def functions(page):
    names = page.locator("#flame g.frame").evaluate_all("all => all.map(g => g.__data__.data.name)")
    return {name.split()[0] for name in names} & PLANTED


def go_back(page, left):
    page.go_back()
    page.wait_for_function("left => state.values.toString() === left", arg=left)


def show(page, path, *analyses):
    path.write_text(html.report(analyses, document.build(analyses)), "utf-8")
    page.goto(path.as_uri())


def assert_tips_are_on(page, chart, count):
    plot, tips = page.locator(f"{chart} svg").bounding_box(), page.locator(f"{chart} .tip").all()
    assert len(tips) == page.locator(".tip").count() == count
    for box in (tip.bounding_box() for tip in tips):
        assert plot["x"] < box["x"] < box["x"] + box["width"] < plot["x"] + plot["width"]
        assert plot["y"] < box["y"] < box["y"] + box["height"] < plot["y"] + plot["height"]


def check_from_a_peak_to_its_graph_and_requests_and_back(page, report, tmp_path):
    pages.assert_agrees_and_fits(page, report.folder, tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri() + "#finding=1")
    assert page.locator("article.peak").count() == 2 and functions(page) == {"remember"}
    assert_tips_are_on(page, "#rise-chart", 2)
    by_label = page.locator("#by-label tbody tr").all_inner_texts()
    assert [(row.split("\t")[0], row.split("\t")[-1]) for row in by_label] == [
        ("classify", "64.0 MiB"),
        (HOSTILE, "32.0 MiB"),
    ]

    page.locator(".tip").first.click()
    assert page.url.endswith("#peak=1") and "live at the peak" in page.inner_text("#flame-title")
    assert page.get_attribute("article:has([aria-pressed=true])", "class") == "peak"
    assert functions(page) == {"decode", "resize", "remember"}
    page.fill("#search", "decode (brief_peak")
    assert page.inner_text("#detail") == "64.0 MiB match the search."
    page.fill("#search", "")
    page.select_option("#label", HOSTILE)
    assert functions(page) == {"resize"}
    page.locator("#at-peak td button").first.click()
    assert page.inner_text("#detail").startswith("64.0 MiB") and functions(page) == {"decode"}
    page.locator("#at-peak td button").first.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.input_value("#request") == HOSTILE and functions(page) == {"resize"} and not page.locator("img").count()
    go_back(page, "peak=1&request=huge")

    page.locator(".tip").last.press("Enter")
    assert functions(page) == {"load"} and "No request was in flight" in page.inner_text("#at-peak")
    page.click("article.leak .choose")
    assert page.url.endswith("#finding=1") and functions(page) == {"remember"} and page.is_hidden("#at-peak")
    page.locator("article.peak .choose").first.click()
    assert page.url.endswith("#peak=1")
    go_back(page, "finding=1")
    assert "surviving" in page.inner_text("#flame-title") and functions(page) == {"remember"}


def check_the_graph_of_a_peak_alone(page, analysis, tmp_path):
    samples = profile.at_peak(analysis, profile.highest_peak(analysis))
    (tmp_path / "peak.html").write_text(html.peak_flame_graph(analysis, samples, "capture"), "utf-8")
    page.goto((tmp_path / "peak.html").as_uri())
    assert "live at the peak" in page.inner_text("#flame-title") and {"decode", "resize"} <= functions(page)
    page.fill("#request", "huge")
    assert page.inner_text("#detail").startswith("64.0 MiB")


def check_a_fleet_on_a_phone_and_a_replica_with_no_chart_of_its_rise(page, report, tmp_path, monkeypatch):
    """The second replica is the same capture, with peaks that are too small for words."""
    (tmp_path / "calm").symlink_to(report.folder)
    calm = Report(tmp_path / "calm").analysis
    calm.peaks_of()[:] = [replace(one, bytes=one.bytes - MIB, extra_bytes=0, limit=None) for one in calm.peaks_of()]
    size = {"width": min(pages.WIDTHS), "height": 800}
    phone = page.context.browser.new_page(viewport=size, has_touch=True, color_scheme="dark")
    phone.on("pageerror", lambda error: page.errors.append(error))

    show(phone, tmp_path / "fleet.html", calm, report.analysis)
    assert not phone.locator(".tip").count() and "Replica" in phone.inner_text("#by-label thead")
    phone.locator("#peaks li", has_text="calm").first.locator("button").tap()
    assert_tips_are_on(phone, "#rise-chart", 1)
    phone.locator("article.peak .choose").first.tap()
    assert phone.input_value("#rise-replica") == "1" and str(report.folder) in phone.inner_text("#at-peak")
    pages.assert_fits(phone)
    phone.locator(".tip").last.tap()
    assert functions(phone) == {"load"}

    monkeypatch.setattr(Analysis, "rise", None)
    show(phone, tmp_path / "no-rise.html", report.analysis)
    assert phone.is_hidden("#rise")
    assert_tips_are_on(phone, "#charts", 2)
    phone.locator(".tip").first.tap()
    assert "decode" in functions(phone)


def test_peaks_on_the_page(page, record, tmp_path, monkeypatch):
    report = record(python("brief_peak.py", HOSTILE))
    check_from_a_peak_to_its_graph_and_requests_and_back(page, report, tmp_path)
    check_the_graph_of_a_peak_alone(page, report.analysis, tmp_path)
    check_a_fleet_on_a_phone_and_a_replica_with_no_chart_of_its_rise(page, report, tmp_path, monkeypatch)
    assert not page.errors
