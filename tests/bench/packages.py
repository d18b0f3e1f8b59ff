"""Builds, installs and tests Debian source packages with GNU ld and with ours, then compares.

Each package's logs and builds stay in build/bench/packages/NAME until its next run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from typing import NamedTuple

from harness import ROOT, SYSTEM_PATH, Sandbox, require
from measure import Sample, parse_options, print_machine, print_table
from package_recipes import RECIPES
from package_symbols import Failure, differences, interface, is_linked, readelf
from private_apt import private_apt

FOLDER = ROOT / "build/bench/packages"
SUITE = "bookworm"
STEP_TIMEOUT = 1200  # seconds
MARK = "Linker: OMOS"


class Build(NamedTuple):
    interfaces: dict  # of each linked file
    passed: int  # tests


def shell(box, step, commands, folder, log, env=None):
    """Runs commands until one fails, with their output in `log`."""
    words = ["timeout", "--kill-after=10", str(STEP_TIMEOUT), "sh", "-exc", commands]
    with log.open("w") as file:
        output = {"stdout": file, "stderr": subprocess.STDOUT}
        status = box.run(
            *words, cwd=folder, env=env, status=None, timeout=None, **output
        ).returncode
    if status:
        tail = log.read_text(errors="replace").splitlines()[-12:]
        lines = "".join(f"\n      {line[:200]}" for line in tail)
        raise Failure(f"{step} gave status {status}; see {log}\n{lines}")


def source(box, name):
    """The package's tree, patched and prepared, and its version. Only the first run makes it."""
    folder = FOLDER / "sources" / name
    tree, stamp, prepare = folder / "tree", folder / "prepared", RECIPES[name].prepare
    if not stamp.exists() or stamp.read_text() != prepare:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if not (apt := private_apt(box, "deb-src", SUITE)):
            raise Failure("no Debian mirror is configured")
        commands = f"""{shlex.join(apt)} source --download-only --only-source {name}
            dpkg-source --extract ./*.dsc tree
            cd tree
            {prepare}"""
        shell(box, "fetching", commands, folder, folder / "fetch.log")
        stamp.write_text(prepare)
    return tree, next(folder.glob("*.dsc")).stem.partition("_")[2]


def environment(box, recipe, work):
    """The same for both linkers, so that run paths are equal and ccache serves both."""
    options = "hardening=+all" + " optimize=+lto" * recipe.lto
    dump = box.run(
        require("dpkg-buildflags"), cwd=work / "tree", env={"DEB_BUILD_MAINT_OPTIONS": options}
    )
    return dict(line.split("=", 1) for line in dump.stdout.splitlines()) | {
        # libtool drops a -B in LDFLAGS when it links a library.
        "CC": f"gcc -B{work}/linker",
        "CXX": f"g++ -B{work}/linker",
        "LINKER_FOLDER": work / "linker",
        "PREFIX": work / "prefix",
        "JOBS": len(os.sched_getaffinity(0)),
        "PATH": f"/usr/lib/ccache:{SYSTEM_PATH}",
        "CCACHE_DIR": FOLDER / "ccache",
        "GIT_CEILING_DIRECTORIES": work,
    }


def build(box, recipe, tree, work, label, linker):
    """Builds in `work`. Returns the Build, unless there is none, and what went wrong."""
    for folder in ("tree", "prefix", "linker"):
        shutil.rmtree(work / folder, ignore_errors=True)
    box.run("cp", "-a", tree, work / "tree")
    (work / "linker").mkdir()
    (work / "linker/ld").symlink_to(linker)
    env = environment(box, recipe, work)
    problems = []
    for step in ("build", "install", "test"):
        log = work / f"{label}-{step}.log"
        try:
            shell(box, f"{label}: {step}", getattr(recipe, step), work / "tree", log, env)
        except Failure as failure:
            problems.append(str(failure))
            if step == "build":
                return None, problems
    passed = len(re.findall(recipe.passed, log.read_text(errors="replace"), re.MULTILINE))
    if not passed:
        problems.append(f"{label}: no test passed")

    files = sorted(filter(is_linked, (work / "prefix").rglob("*")))
    if not files:
        problems.append(f"{label}: no ELF file was installed")
    for path in files if recipe.lto else ():
        # Debug information names this compiler for code that was generated during the link.
        if b"GNU GIMPLE" not in path.read_bytes():
            problems.append(f"{label}: {path.relative_to(work)} was linked without LTO")
    interfaces = {}
    for path in files + [work / "tree" / name for name in recipe.uninstalled]:
        name = path.relative_to(work)
        if not is_linked(path):
            problems.append(f"{label}: {name} was not made")
            continue
        marked = MARK in readelf(box, path, "--string-dump=.comment")
        if marked != (label == "omos"):
            problems.append(f"{label}: {name} {'has' if marked else 'lacks'} '{MARK}'")
        interfaces[name] = interface(box, path)
    return Build(interfaces, passed), problems


def try_package(box, name, runs):
    """The package's cells in the table, and its problems. Repeats only while there are none."""
    tree, version = source(box, name)
    work = FOLDER / name
    seconds, results = {"gnu": [], "omos": []}, {}
    for _ in range(runs):
        shutil.rmtree(work, ignore_errors=True)
        (work / "gnu").mkdir(parents=True)
        problems = []
        for label, linker in (("gnu", require("ld.bfd")), ("omos", box.ld)):
            start = time.perf_counter()
            results[label], failures = build(box, RECIPES[name], tree, work, label, linker)
            seconds[label].append(time.perf_counter() - start)
            problems += failures
            for folder in (work / "tree", work / "prefix") if label == "gnu" else ():
                if folder.exists():
                    folder.rename(work / "gnu" / folder.name)
        gnu, ours = results.values()
        counts = ["-"] * 4
        if gnu and ours:
            different = differences(gnu.interfaces, ours.interfaces)
            facts = [fact for file in gnu.interfaces.values() for fact in file.elements()]
            symbols = sum(fact.startswith("symbol ") for fact in facts)
            counts = [ours.passed, len(gnu.interfaces), symbols, len(different)]
            if ours.passed != gnu.passed:  # a skipped test leaves the status at 0
                problems.append(f"{ours.passed} tests passed with omos, and {gnu.passed} with gnu")
            problems += different
        if problems:
            break
    times = [f"{Sample(sample).median:.0f}" for sample in seconds.values()]
    return [version, *times, *counts], problems


def main():
    def add_arguments(parser):
        parser.add_argument("--only", choices=RECIPES, action="append", help="a package to try")

    options = parse_options(__doc__, runs=1, add_arguments=add_arguments)
    names = options.only or (["tinyxml2"] if options.quick else list(RECIPES))
    print_machine()
    rows, failed = [], []
    with Sandbox() as box:
        for name in names:
            try:
                cells, problems = try_package(box, name, options.runs)
            except Failure as failure:
                cells, problems = ["-"] * 7, [str(failure)]
            print(f"- {name}: {'FAILED' if problems else 'passed'}")
            for problem in problems:
                print(f"  - {problem}")
            system = RECIPES[name].system + ", LTO" * RECIPES[name].lto
            rows.append([name, system, *cells, "FAILED" if problems else "passed"])
            failed += [name] * bool(problems)
    print(
        "\nTimes include the tests. GNU ld goes first and fills ccache, so they do not compare.\n"
    )
    headers = ["Package", "Built by", "Version", "GNU ld, s", "OMOS, s", "Tests passed"]
    print_table([*headers, "ELF files", "Symbols", "Differences", "Result"], rows)
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
