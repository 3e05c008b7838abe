"""The manual leads somewhere."""

import re

from support.harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
SOURCE_FOLDERS = "analyze|capture|cli|inside|linux|record|report|preload|tests|deploy"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text())]
    assert len(links) > 100
    for page, path, anchor in links:
        linked = page.parent / path if path else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{page.name}: {path}#{anchor}"


def test_every_source_file_that_a_page_names_exists():
    pattern = rf"`((?:{SOURCE_FOLDERS})/[a-z_/.-]+)`"
    named = {(page.name, path) for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert len(named) > 20
    assert not [
        one for one in named if not any((base / one[1]).exists() for base in (ROOT, ROOT / "profiler/leakblame"))
    ]
