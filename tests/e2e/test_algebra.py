"""Compares random operator expressions with a small model of the algebra, by running the result.

Every generated file prints, from a constructor, which definition each of its references reaches.
The model binds eagerly, to definitions themselves, where OMOS works on names alone.
"""

import os
import random
import re
from typing import NamedTuple

import pytest
from harness import Sandbox, quoted

NAMES = ["fn0", "fn1", "fn2", "var0", "var1", "tls0", "tls1"]
STRONG, WEAK, SHARED = range(3)
FILES = ["a.o", "b.o", "c.o", "d.o", "libe.so", "libf.so", "libg.so"]
CASES = int(os.environ.get("OMOS_ALGEBRA_CASES", "20"))  # for each kind of host
UNARY = ["freeze", "restrict", "project", "hide", "show"]
RENAMING = ["copy-as", "rename", "rename-defs", "rename-refs"]


class Definition(NamedTuple):
    file: str
    symbol: str
    rank: int


class Module(NamedTuple):
    definitions: list  # of (visible name, Definition), in order
    references: dict  # from (file, symbol) to a name, or to a Definition once frozen


class Duplicate(Exception):
    pass


class Unspecified(Exception):
    """One file has two definitions of a name, and the algebra does not say which wins."""


def resolve(module, name):
    found = [definition for visible, definition in module.definitions if visible == name]
    return min(found, key=lambda definition: definition.rank, default=None)


def checked(module):
    named = list(dict.fromkeys(module.definitions))
    strong = [name for name, definition in named if definition.rank == STRONG]
    if len(strong) != len(set(strong)):
        raise Duplicate
    if len(named) != len({(name, definition.file) for name, definition in named}):
        raise Unspecified
    return Module(named, module.references)


def merge(first, second):
    return Module(first.definitions + second.definitions, first.references | second.references)


def override(loser, winner):
    taken = {name for name, _ in winner.definitions}
    kept = [entry for entry in checked(loser).definitions if entry[0] not in taken]
    libraries = [entry for entry in winner.definitions if entry[1].rank == SHARED]
    return merge(Module(libraries + kept, loser.references), winner)


def apply(operator, pattern, new, module):
    definitions, references = module = checked(module)

    def chosen(name):
        complement = operator in ("project", "show")
        return isinstance(name, str) and bool(re.search(pattern, name)) != complement

    if operator in ("freeze", "hide", "show"):
        references = {k: chosen(n) and resolve(module, n) or n for k, n in references.items()}
    if operator in ("rename", "rename-refs"):
        references = {k: new if chosen(n) else n for k, n in references.items()}
    result = []
    for name, definition in definitions:
        if not chosen(name) or operator in ("freeze", "copy-as", "rename-refs"):
            result.append((name, definition))
        if chosen(name) and operator in ("copy-as", "rename", "rename-defs"):
            result.append((new, definition))
    return Module(result, references)


def source_of(file, definitions, probes):
    lines = ["int printf(const char*, ...);"]
    ranks = {definition.symbol: definition.rank for definition in definitions}
    for name in NAMES:
        declarator = f"const char* {name}" + ("(void)" if name.startswith("fn") else "")
        declarator = ("__thread " if name.startswith("tls") else "") + declarator
        value = f'"{file}:{name}"'
        body = f"{{ return {value}; }}" if name.startswith("fn") else f"= {value};"
        weak = "__attribute__((weak)) " if ranks.get(name) == WEAK else ""
        lines.append(f"{weak}{declarator} {body}" if name in ranks else f"extern {declarator};")
    calls = [f'printf("{file} {n} %s\\n", {n}{"()" * n.startswith("fn")});' for n in probes]
    lines.append(f"__attribute__((constructor)) static void probe(void) {{ {' '.join(calls)} }}")
    return "\n".join(lines)


@pytest.fixture(scope="module")
def world():
    """A sandbox with the compiled files, and the model of each. libz.so defines every name."""
    chooser = random.Random(1993)
    with Sandbox() as box:
        leaves = {}
        for file in [*FILES, "libz.so"]:
            is_last = file == "libz.so"
            ranks = [STRONG, WEAK] if file.endswith(".o") else [SHARED]
            names = NAMES if is_last else chooser.sample(NAMES, 3)
            definitions = [Definition(file, name, chooser.choice(ranks)) for name in names]
            probes = [] if is_last else NAMES
            box.compile(source_of(file, definitions, probes), file, "-fPIC", "-nostdlib")
            leaves[file] = Module(
                [(definition.symbol, definition) for definition in definitions],
                {(file, name): name for name in probes},
            )
        box.compile("int main(void) { return 0; }", "main.o")
        box.compile("int main(void) { return 0; }", "main")
        yield box, leaves


def random_expression(chooser, files, leaves):
    """The text of an expression over all the files, and a function that models it."""
    if len(files) == 1:
        text, model = files[0], lambda: leaves[files[0]]
    else:
        cut = chooser.randrange(1, len(files))
        (left, first), (right, second) = (
            random_expression(chooser, part, leaves) for part in (files[:cut], files[cut:])
        )
        join = chooser.choice([merge, override, override])
        text, model = f"({join.__name__} {left} {right})", lambda: join(first(), second())
    while chooser.random() < 0.55:
        text, model = random_operator(chooser, text, model)
    return text, model


def random_operator(chooser, text, model):
    operator = chooser.choice(UNARY + RENAMING)
    old = chooser.choice(NAMES)
    new = chooser.choice([name for name in NAMES if name[:2] == old[:2] and name != old])
    if operator in RENAMING:
        pattern = f"^{old}$"
        operands = f"{quoted(pattern)} {quoted(new)}"
    else:
        pattern = f"^({'|'.join(chooser.sample(NAMES, 3))})$"
        operands = quoted(pattern)
    return f"({operator} {operands} {text})", lambda: apply(operator, pattern, new, model())


@pytest.mark.parametrize("host", ["(merge /lib/crt0.o main.o /lib/libc)", "main"])
def test_random_expressions_agree_with_the_model(world, host):
    box, leaves = world
    chooser = random.Random(host)
    ran = 0
    while ran < CASES:
        text, model = random_expression(
            chooser, chooser.sample(FILES, chooser.randint(2, 5)), leaves
        )
        blueprint = box.blueprint(f"(merge {host} {text} libz.so)", f"case-{chooser.random()}.omos")
        try:
            module = checked(merge(model(), leaves["libz.so"]))
        except Unspecified:
            continue
        except Duplicate:
            assert "duplicate symbol" in box.run(blueprint, status=126).stderr, text
            continue
        expected = []
        for (file, symbol), target in module.references.items():
            definition = resolve(module, target) if isinstance(target, str) else target
            expected.append(f"{file} {symbol} {definition.file}:{definition.symbol}")
        result = box.run(blueprint, status=None)
        assert sorted(result.stdout.splitlines()) == sorted(expected), f"{text}\n{result.stderr}"
        assert result.returncode == 0, text
        ran += 1
