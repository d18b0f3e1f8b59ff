"""Runs each recipe of the manual: writes its files, runs its commands, compares the output."""

import manual
import pytest

RECIPES = {
    f"{page.name}: {title}": blocks
    for page in manual.PAGES
    for title, blocks in manual.split(page.read_text())[0].items()
}
assert RECIPES


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(shared_box, title):
    manual.run(shared_box, RECIPES[title])
