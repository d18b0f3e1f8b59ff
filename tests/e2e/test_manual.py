"""The manual's examples run, none of its blueprints goes untested, and its links resolve."""

import re

import manual
import pytest
from harness import ROOT
from manual import PAGES, name_of

EXAMPLES = {name_of(page): manual.split(page.read_text())[1] for page in PAGES}


@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_examples_run(box, page):
    manual.run(box, EXAMPLES[page])


def untested_blueprints(text):
    blocks = manual.blocks_of(text)
    indented = re.findall(r"\n\n((?: {4}.*\n)+)", manual.BLOCK.sub("", text))
    blocks += [manual.Block("", "", lines) for lines in indented]
    return [b.text for b in blocks if b.holds_blueprint and not (b.is_command or b.file)]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_blueprint_is_tested(page):
    assert untested_blueprints(page.read_text()) == [], "manual.py says how to have it tested"


@pytest.mark.parametrize(
    "block",
    [
        "```lisp\n/usr/bin/id\n```",
        "```\n#!/usr/bin/omos\n/usr/bin/id\n```",
        "```sh\necho '(merge a.o b.o)' >c.omos\n```",
        "- Or:\n  ```\n  (count-allocations /usr/bin/id)\n  ```",
        "    (merge a.o b.o)",
    ],
)
def test_an_untested_blueprint_is_found(block):
    assert len(untested_blueprints(f"# Page\n\n{block}\n")) == 1


@pytest.mark.parametrize(
    "block",
    [
        "`a`:\n\n```lisp\n(hide /usr/bin/id)\n```",
        "```sh runnable\necho '(hide /usr/bin/id)' >a.omos\n```",
    ],
)
def test_a_wrong_blueprint_fails_though_nothing_runs_it(box, block):
    with pytest.raises(AssertionError, match="operands for hide"):
        manual.run(box, manual.blocks_of(block))


def test_the_blueprint_of_the_man_page_runs(box):
    (text,) = re.findall(r"^\.EX\n(.*?)^\.EE", (ROOT / "packaging/omos.1").read_text(), re.M | re.S)
    assert box.launch(box.write("example", text), input="b\na\n").stdout == "a\nb\n"


def prose_of(page):
    return manual.BLOCK.sub("", page.read_text())


def resolves(page, link):
    """Whether the file exists, and has the heading whose anchor GitHub would spell so."""
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists() or not anchor:
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target), re.M)
    return anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))


def test_links_between_pages_resolve():
    links = [(page, link) for page in PAGES for link in links_of(page)]
    assert links
    assert [(name_of(page), link) for page, link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {readme, *(ROOT / link for link in links_of(readme))} == set()


def source_files():
    """The checkout, without docs/ and what is built or downloaded."""
    for top in ROOT.iterdir():
        if top.name not in ("build", "docs") and not top.name.startswith("."):
            yield from (p for p in (top, *top.rglob("*")) if p.is_file() and p.suffix != ".pyc")


def test_pages_that_the_sources_name_exist():
    named = [
        (name_of(file), link)
        for file in source_files()
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    ]
    assert named
    assert [(file, link) for file, link in named if not resolves(ROOT / "README.md", link)] == []
