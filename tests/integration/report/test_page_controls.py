"""Each of the page's controls in real Chromium, on a phone and a desktop, by mouse and by keyboard."""

import re
import shlex
import shutil
import xml.etree.ElementTree as ElementTree
from datetime import datetime

import pytest
from support import pages
from support.harness import cli, python, record

pytestmark = pytest.mark.xdist_group("page")
WIDE_ID = "漢" * 80


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = record(tmp_path_factory.mktemp("page") / "capture", python("two_leaks.py"), "--exact").folder
    assert cli("report", folder, "--html", folder.with_name("page.html")).returncode == 0
    return folder


class Reader:
    def __init__(self, page, by_mouse):
        self.page, self.by_mouse = page, by_mouse

    def use(self, selector, key="Enter"):
        control = self.page.locator(selector).first
        control.click() if self.by_mouse else control.press(key)

    def zoom_to_the_first_function(self):
        if self.by_mouse:
            self.page.locator("#flame g.frame[name^=keep_large]").click()
        for key in () if self.by_mouse else ("ArrowDown", "ArrowDown", "Enter"):
            self.page.press("#flame", key)

    def point_at_the_start_of(self, selector):
        plot = self.page.locator(f"{selector} svg.plot")
        plot.hover(position={"x": 68, "y": 100}) if self.by_mouse else plot.press("Home")
        return self.page.inner_text(f"{selector} .readout")

    def ids(self):
        return self.page.locator("#requests td:first-child").all_inner_texts()

    def functions(self):
        shown = self.page.locator("#flame g.frame:visible").evaluate_all("all => all.map(g => g.__data__.data.name)")
        return {name.split()[0] for name in shown} & {"keep_large", "keep_small"}


@pytest.fixture
def opened(page, capture):
    page.goto(capture.with_name("page.html").as_uri())
    yield page
    assert not page.errors


@pytest.mark.parametrize("by_mouse", [True, False], ids=["mouse", "keyboard"])
@pytest.mark.parametrize("width", pages.WIDTHS)
def test_from_a_finding_to_its_curve_graph_and_requests_and_back(opened, width, by_mouse):
    page, reader = opened, Reader(opened, by_mouse)
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_function("() => lastWidth === innerWidth")
    assert re.match(r"The worst 1,100 of 1,801", page.inner_text("#request-count"))

    reader.use("article.leak:nth-of-type(2) button.choose")
    assert page.text_content(".curve .mark-name") == "began here"
    assert re.fullmatch(r"After 1,200 requests: 1.7 MiB", page.inner_text(".curve .readout"))
    assert reader.point_at_the_start_of(".curve") == "After 0 requests: 0 B"
    assert reader.functions() == {"keep_small"} and "SMALL" in page.text_content("#holder-flame")
    assert "LARGE" not in page.text_content("#holder-flame")
    assert reader.ids() and all(int(id.removeprefix("req-")) % 2 for id in reader.ids())
    pages.assert_fits(page)

    in_the_table = page.inner_text("#requests tbody td:last-child")
    reader.use("#requests td button")
    assert page.inner_text("#detail").startswith(in_the_table)

    reader.use("#reset")
    assert not page.locator(".curve svg").count() and reader.functions() == {"keep_large", "keep_small"}
    assert page.input_value("#request") == "" and page.url.endswith(("#", ".html"))
    reader.zoom_to_the_first_function()
    page.wait_for_function("() => state.get('zoom')")
    page.locator("#flame g.frame[name^=keep_small]").wait_for(state="hidden")
    for box in ("#invert", "#hide-library", "#hide-native"):
        reader.use(box, "Space")
        assert f"{box[1:]}=true" in page.url

    reader.use("#requests th button")
    assert reader.ids()[:3] == sorted(reader.ids()[:-1], key=lambda id: int(id.removeprefix("req-")))[:3]
    page.fill("#filter", "RANK")
    assert set(page.locator("#requests td:nth-child(2)").all_inner_texts()) == {"rank"}

    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d .*\sall: ", reader.point_at_the_start_of("#charts"))
    assert "start-up" in page.text_content("#charts .mark-name")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    reader.use("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_a_link_and_a_resize_keep_the_view(opened):
    page, reader = opened, Reader(opened, by_mouse=False)
    reader.zoom_to_the_first_function()
    reader.use("#requests th button")
    page.fill("#filter", "req-12")
    page.fill("#search", "no such word")
    assert page.inner_text("#detail") == "Nothing matches the search."
    ids, link = reader.ids(), page.url
    page.goto("about:blank")
    page.goto(link)
    for width in pages.WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("() => lastWidth === innerWidth")
        page.locator("#flame g.frame[name^=keep_small]").wait_for(state="hidden")
        assert (reader.functions(), reader.ids(), page.url) == ({"keep_large"}, ids, link)


def test_a_link_with_values_that_no_control_has_opens_the_plain_view(opened):
    plain = opened.inner_text("#flame-section"), opened.inner_text("#holders")
    opened.goto(f"{opened.url}#group=x&holder-group=x&invert=false&finding=99&zoom=9.9&label=none")
    opened.reload()
    assert (opened.inner_text("#flame-section"), opened.inner_text("#holders")) == plain


def test_the_cursor_never_goes_to_a_hidden_frame(opened):
    for key in ("ArrowDown", "ArrowDown", "Enter", "ArrowRight", "ArrowDown", "Enter"):
        opened.press("#flame", key)
    assert opened.locator("#flame g.chosen:visible").count() == 1 and "keep_large" in opened.inner_text("#detail")


def test_a_long_id_is_cut_between_characters_and_found_by_the_whole(page, capture, tmp_path):
    assert cli("flamegraph", capture, "--request", WIDE_ID, "-o", tmp_path / "one.html").returncode == 0
    page.goto((tmp_path / "one.html").as_uri())
    page.fill("#request", WIDE_ID)
    assert page.inner_text("#detail").startswith("8.8 KiB") and set(page.get_attribute("datalist option", "value")) == {
        "漢"
    }


def test_numbers_are_the_same_as_in_the_terminal_and_the_json(page, capture, tmp_path):
    pages.assert_agrees_and_fits(page, capture, tmp_path / "page.html")


def test_a_fleet_has_a_replica_column_and_a_chart_for_each(page, capture, leaky, tmp_path):
    assert cli("report", capture, leaky.folder, "--html", tmp_path / "page.html").returncode == 0
    page.goto((tmp_path / "page.html").as_uri())
    assert "Replica" in page.inner_text("#requests thead")
    assert len(set(page.locator("#requests td:nth-child(4)").all_inner_texts())) == 2
    first = page.inner_text("#charts .readout")
    page.select_option("#replica", "1")
    assert page.inner_text("#charts .readout") != first and not page.errors


def test_an_svg_of_everything_keeps_its_size(page, capture, tmp_path):
    assert cli("flamegraph", capture, "--all", "-o", tmp_path / "all.svg").returncode == 0
    assert ElementTree.parse(tmp_path / "all.svg").getroot().get("height")
    page.goto((tmp_path / "all.svg").as_uri())
    assert page.evaluate("document.querySelector('text').getScreenCTM().a") == 1


def is_in_view(page, selector):
    """Below the header, which stays on top in a wide window."""
    box, header = page.locator(selector).first.bounding_box(), page.locator("header").bounding_box()
    size = page.viewport_size
    return (
        max(header["y"] + header["height"], 0) <= box["y"] < size["height"] and box["x"] + box["width"] <= size["width"]
    )


@pytest.mark.parametrize("by_mouse", [True, False], ids=["mouse", "keyboard"])
def test_a_band_of_the_rise_leads_to_its_finding_and_back_undoes_that(opened, by_mouse):
    assert opened.inner_text("#rise h2").startswith("Memory rose") and opened.locator("#rise .band").count() == 2
    if by_mouse:
        box = opened.locator("#rise .band").first.bounding_box()
        opened.mouse.click(box["x"] + box["width"] - 4, box["y"] + box["height"] / 2)
    else:
        opened.locator("#legend button").last.press("Enter")
    assert "LARGE" in opened.inner_text("article:has([aria-pressed=true])") and is_in_view(
        opened, "[aria-pressed=true]"
    )
    opened.locator("#requests td button").first.click()
    for left in ("finding=1", ""):
        opened.go_back()
        opened.wait_for_function("left => state.values.toString() === left", arg=left)


def test_a_link_scrolls_to_its_finding_or_request(page, capture):
    page.set_viewport_size({"width": 1280, "height": 500})
    for link, wanted in (("finding=2", "[aria-pressed=true]"), ("request=req-10", "#flame")):
        page.goto("about:blank")
        page.goto(f"{capture.with_name('page.html').as_uri()}#{link}")
        assert is_in_view(page, wanted) and page.evaluate("scrollY") > 0


def test_the_table_is_one_tab_stop_and_keeps_its_sizes_in_view_on_a_phone(opened):
    opened.set_viewport_size({"width": 390, "height": 800})
    assert opened.locator("#requests tbody button:not([tabindex='-1'])").count() == 1
    opened.locator("#requests tbody button").first.press("ArrowDown")
    assert opened.inner_text(":focus") == Reader(opened, False).ids()[1]
    assert is_in_view(opened, "#requests tbody td:last-child")


def test_a_pasted_id_is_found_and_the_command_for_one_that_is_not_here_runs(opened, capture):
    opened.fill("#request", " req-10 ")
    assert opened.inner_text("#detail").startswith("8.8 KiB")
    assert "not narrowed to the chosen request" in opened.inner_text("#holders")
    elsewhere = next(
        f"req-{number}" for number in range(2399, 0, -2) if f"req-{number}" not in Reader(opened, False).ids()
    )
    opened.fill("#request", elsewhere)
    command = shlex.split(opened.inner_text("#detail").splitlines()[-1])
    assert command[0] == "leakblame" and cli(*command[1:], cwd=capture.parent).returncode == 0


def test_requests_of_two_replicas_with_one_id_are_drawn_apart(page, capture, tmp_path):
    shutil.copytree(capture, tmp_path / "twin")
    assert cli("report", capture, tmp_path / "twin", "--html", tmp_path / "page.html").returncode == 0
    page.goto((tmp_path / "page.html").as_uri())
    row = page.locator("#requests tbody tr", has_text="twin").first
    row.locator("button").click()
    assert page.inner_text("#detail").startswith(row.locator("td").last.inner_text())
    assert "twin" in page.inner_text("#request-note")


def test_an_onset_is_marked_at_the_time_that_its_finding_gives(page, capture, tmp_path):
    assert cli("report", capture, "--html", tmp_path / "page.html", env={"TZ": "JST-9"}).returncode == 0
    page.goto((tmp_path / "page.html").as_uri())
    written = re.search(r"since (\S+ \S+) JST", page.inner_text("#findings"))[1]
    last = page.inner_text("#rise .readout span").removesuffix(" JST")
    assert 0 <= (datetime.fromisoformat(last) - datetime.fromisoformat(written)).total_seconds() < 60
    assert "finding 2 began" in page.locator("#rise .mark-name").all_text_contents()
