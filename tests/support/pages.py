"""What holds for any report page, whatever its capture."""

import json
import re

from leakblame.sizes import format_size
from support.harness import cli

WIDTHS = 390, 1280
_SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll('svg text, td, p')]
    .filter(one => one.textContent && one.getClientRects().length)
    .map(one => parseFloat(getComputedStyle(one).fontSize) * (one.getScreenCTM?.().a ?? 1)))"""
_CELLS = "all => all.map(row => [...row.cells].map(cell => cell.textContent))"


def one_line(text):
    return " ".join(text.split())


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(_SMALLEST_TEXT) >= 10
    assert all(
        height < 60 for height in page.locator("#requests tr").evaluate_all("all => all.map(r => r.offsetHeight)")
    )


def _assert_peaks_agree(page, url, document):
    for place, peak in enumerate(document["peaks"]):
        page.goto(f"{url}#peak={place + 1}")
        assert page.inner_text("#at-peak h3") == peak["summary"]
        rows = page.locator("#at-peak tbody tr").evaluate_all(_CELLS)
        assert [(row[0], row[-1]) for row in rows] == [
            (one["id"], format_size(one["bytes"])) for one in peak["requests"]
        ]
        if rows:
            page.fill("#request", rows[0][0])
            assert page.inner_text("#detail").startswith(rows[0][-1])
    if any(peak["ran_out"] for peak in document["peaks"]):
        page.locator("article.limit .to-peak").first.click()
        assert "Memory ran out." in page.inner_text("#at-peak")


def assert_agrees_and_fits(page, folder, path):
    """Opens the capture's page. Its sentences and tables are the terminal's, and its numbers are the JSON's."""
    terminal = one_line(cli("report", folder, "--html", path, env={"COLUMNS": 500}).stdout)
    document = json.loads(cli("report", folder, "--json").stdout)
    page.goto(path.as_uri())
    said = page.locator(
        "article h3 span:last-child, article > p:not(.held), #ledger tbody tr, #gpus tr"
    ).all_inner_texts()
    assert len(said) > 3 and [text for text in said if one_line(text) not in terminal] == []
    titles = [one_line(text) for text in page.locator("article h3 span:last-child").all_inner_texts()]
    assert re.search(".*".join(map(re.escape, titles)), terminal)
    assert page.locator("article.peak").count() == len(re.findall(r" PEAK \d", terminal))
    _assert_peaks_agree(page, path.as_uri(), document)
    ledger = document["accounting"]
    last_seen = page.locator("#ledger tbody td:nth-child(2)").all_inner_texts()
    assert set(last_seen) <= set(map(format_size, [*ledger["parts"].values(), ledger["unexplained_bytes"]]))
    for place, finding in enumerate(document["findings"]):
        if finding["verdict"] == "leak":
            page.goto(f"{path.as_uri()}#finding={place + 1}")
            assert page.inner_text("#detail").startswith(format_size(finding["bytes"]))
            assert format_size(finding["bytes"]) in page.inner_text("article:has([aria-pressed=true])")
            assert set(page.locator("#requests td:first-child").all_inner_texts()) == set(finding["requests"])
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("() => lastWidth === innerWidth")
        assert_fits(page)
        page.screenshot(path=path.with_name(f"{path.stem}-{width}.png"), full_page=True)
    assert not page.errors
