"""The examples of README.md and docs/ whose fence reads `sh runnable` run, and links resolve."""

import re

import pytest
from harness import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def examples_of(page):
    return re.findall(r"^```sh runnable\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if examples_of(p)], ids=lambda page: page.name)
def test_examples_run(box, page):
    for example in examples_of(page):
        script = example.replace("#!/usr/bin/omos", f"#!{box.omos}")
        box.run("bash", "-e", "-o", "pipefail", "-c", script)


def test_links_between_pages_resolve():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\(([\w./-]+\.md)(?:#[^)]*)?\)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
