"""Reads the manual's code blocks, and runs them in a sandbox.

Three kinds of block are used, in the order in which they stand:
- one whose fence reads `sh runnable` is a script;
- one whose fence reads `console` has commands after "$ ", each followed by its output;
- one that follows a line such as "`main.c`:" is written to that file.

A section with a `console` block is a recipe, and starts in an empty folder. The rest of a page
shares one folder. A recipe has the variable LINKER, which its page tells the reader to set.
"""

import re
import textwrap
from typing import NamedTuple

from harness import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]

BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^ *```([^\n]*)\n(.*?)^ *```$", re.M | re.S)

# The built-in operators and the installed blueprints, from the reference's tables.
OPERATORS = re.findall(r"`\(([a-z-]+) ", (ROOT / "docs/reference/blueprints.md").read_text())
BLUEPRINT = re.compile(rf"#!.*\bomos(?:\n|\\n| \S+\n\Z)|\((?:{'|'.join(OPERATORS)})\s")

# An operator's form, such as "(hide RE M)", has only placeholders, and is no blueprint.
FORM = re.compile(r"\([a-z-]+( \[?[A-Z]+\]?)+\)\n")


class Block(NamedTuple):
    file: str
    fence: str
    text: str

    @property
    def is_command(self):
        return self.fence in ("sh runnable", "console")

    @property
    def holds_blueprint(self):
        if FORM.fullmatch(self.text):
            return False
        return self.fence == "lisp" or bool(BLUEPRINT.search(self.text))


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(text):
    return [Block(file, fence, textwrap.dedent(body)) for file, fence, body in BLOCK.findall(text)]


def split(text):
    """A page's recipes by title, and its other blocks that are run or written."""
    recipes, others = {}, []
    for section in text.split("\n## "):
        blocks = [block for block in blocks_of(section) if block.is_command or block.file]
        if any(block.fence == "console" for block in blocks):
            recipes[section.partition("\n")[0]] = blocks
        else:
            others += blocks
    return recipes, others


def run(box, blocks):
    """Runs the blocks, and then checks every blueprint that they left, whether or not it ran."""
    blueprints = set()
    for block in blocks:
        text = block.text.replace("#!/usr/bin/omos", f"#!{box.omos}")
        if block.file:
            path = box.write(block.file, text)
            if block.holds_blueprint:
                blueprints.add(path)
        elif block.fence == "console":
            assert text.startswith("$ ")
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, expected = step.split("\n", 1)
                result = box.run("/bin/sh", "-c", command, env={"LINKER": box.ld.parent})
                assert result.stdout == expected, f"{command}\n{result.stdout}{result.stderr}"
        else:
            box.run("bash", "-e", "-o", "pipefail", "-c", text)
    for path in (*box.dir.rglob("*"), *box.home.glob("bin/*")):
        if path.is_file() and (
            path.suffix == ".omos" or path.read_bytes().startswith(f"#!{box.omos}".encode())
        ):
            blueprints.add(path)
    if blueprints:
        box.ctl("check", *sorted(blueprints))
