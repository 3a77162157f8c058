"""The manual's links, and the pages that the sources cite."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")])


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """As GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "code", prose(page)))
    return [target for target in targets if "://" not in target]


def resolves(link, folder, page=None):
    """An anchor must name exactly one heading: "C" and "C++" have the same."""
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(link, page.parent, page)] == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in relative_links(ROOT / "README.md")}
    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")} - linked == set()


def test_pages_that_messages_and_comments_cite_exist():
    folders = ("bench", "cmake", "include", "python", "scripts", "src")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    texts = [file.read_text(errors="replace") for file in files if file.suffix != ".pyc"]
    cited = {link for text in texts for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", text)}
    assert cited
    assert [link for link in cited if not resolves(link, ROOT)] == []
