"""Reads and compares the dynamic symbols, libraries, sonames and run paths of ELF files."""

import re
from collections import Counter

from harness import require

SYMBOL = re.compile(r" *\d+: \w+ +(\w+) (\w+) +(\w+) +(\w+) +(\w+) ?(\S*)( \(\d+\))?")


class Failure(Exception):
    """Ends the work on one package."""


def is_linked(path):
    """Whether this is an ELF executable or shared library."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(18)
    return header[:4] == b"\x7fELF" and header[16:] in (b"\2\0", b"\3\0")


def readelf(box, path, *options):
    result = box.run(require("readelf"), "--wide", *options, path, status=None)
    if result.returncode:
        raise Failure(f"readelf rejects {path}: {result.stderr}")
    return result.stdout


def interface(box, path):
    """What the dynamic loader learns from a file, as a multiset of lines."""
    facts = Counter()
    for line in readelf(box, path, "--dyn-syms").splitlines():
        if not re.match(r" *[1-9]\d*:", line):
            continue
        if not (match := SYMBOL.fullmatch(line)):
            raise Failure(f"cannot read this symbol of {path}: {line}")
        size, kind, binding, visibility, section, name, _ = match.groups()
        state = {"UND": "undefined", "ABS": "absolute"}.get(section, "defined")
        extent = f" size {int(size, 0)}" if kind in ("OBJECT", "TLS", "COMMON") else ""
        facts[f"symbol {name} {kind} {binding} {visibility} {state}{extent}"] += 1
    tags = re.findall(r"\((NEEDED|SONAME|RPATH|RUNPATH)\).*?\[(.*)\]", readelf(box, path, "-d"))
    facts.update(f"{tag} {value}" for tag, value in tags if tag != "NEEDED")
    if needed := [value for tag, value in tags if tag == "NEEDED"]:
        facts[f"NEEDED {' '.join(needed)}"] += 1  # their order decides lookups
    return facts


def differences(gnu, ours):
    lines = []
    for name in sorted(gnu.keys() | ours.keys()):
        if name not in gnu or name not in ours:
            lines.append(f"{name}: only from {'gnu' if name in gnu else 'omos'}")
            continue
        sides = {"gnu": gnu[name] - ours[name], "omos": ours[name] - gnu[name]}
        found = sorted((fact, side) for side, facts in sides.items() for fact in facts.elements())
        lines += [f"{name}: only from {side}: {fact}" for fact, side in found]
    return lines
