"""Runs each recipe of docs/guides/interpose.md: writes its files, runs its commands, compares the output."""

import re

import pytest
from harness import ROOT

RECIPES = dict(
    section.split("\n", 1) for section in (ROOT / "docs/guides/interpose.md").read_text().split("\n## ")[1:]
)


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(shared_box, title):
    text = RECIPES[title]
    for name, content in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", text, re.M | re.S):
        shared_box.write(name, content)
    (console,) = re.findall(r"^```console\n\$ (.*?)^```", text, re.M | re.S)
    for step in re.split(r"^\$ ", console, flags=re.M):
        command, expected = step.split("\n", 1)
        result = shared_box.run("/bin/sh", "-c", command)
        assert result.stdout == expected, f"{command}\n{result.stderr}"
