"""Links whose inputs take minutes to make, and the peer linker wild. All are kept in build/bench."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, require
from real_links import Program

FOLDER = ROOT / "build/bench/links"
WILD = "wild-linker@0.10.0"
RIPGREP = "ripgrep@14.1.1"
MOCK_TESTS = "actions function-mocker matchers-comparisons matchers-containers spec-builders"
MOCK_OUTPUT = "ReturnTest.\n  WorksForVoid\n"


def cargo_install(crate: str, *options: str | Path) -> None:
    cargo = shutil.which("cargo") or require("cargo")
    words = [cargo, "install", "--quiet", "--locked", "--root", FOLDER, crate, *options]
    subprocess.run(words, check=True)


def wild() -> Path:
    if not (FOLDER / "bin/wild").exists():
        cargo_install(WILD)
    return FOLDER / "bin/wild"


def gmock(_box: object) -> Program:
    """GoogleMock with five of its test files: templates, unoptimised, with debug information."""
    test, mock = (Path(require(f"/usr/src/googletest/google{name}")) for name in ("test", "mock"))
    sources = [mock / f"test/gmock-{name}_test.cc" for name in MOCK_TESTS.split()]
    sources += [mock / "src/gmock-all.cc", test / "src/gtest-all.cc"]
    includes = [f"-I{folder}/{part}" for folder in (test, mock) for part in ("", "include")]
    (FOLDER / "gmock").mkdir(parents=True, exist_ok=True)

    def compiled(source: Path) -> Path:
        target = FOLDER / f"gmock/{source.stem}.o"
        if not target.exists():
            words = ["g++", "-c", "-g", *includes, source, "-o", f"{target}.new"]
            subprocess.run(words, check=True)
            Path(f"{target}.new").rename(target)
        return target

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compiled, sources))
    return Program(
        "g++",
        objects,
        [],
        ["--gtest_list_tests", "--gtest_filter=ReturnTest.WorksForVoid"],
        MOCK_OUTPUT,
    )


def ripgrep(_box: object) -> Program:
    """ripgrep's debug build, with the arguments that rustc gives the compiler driver."""
    record = FOLDER / "ripgrep.arguments"
    if not record.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        recorder = FOLDER / "recording-cc"
        recorder.write_text(
            '#!/bin/sh\ncase "$*" in *deps/rg-*) printf "%s\\n" "$@" >"${0%/*}/ripgrep.arguments"\n'
            'esac\nexec cc "$@"\n'
        )
        recorder.chmod(0o755)
        flags = ["-Csave-temps", f"-Clinker={recorder}"]
        options = ["--debug", "--force", "--target-dir", FOLDER / "ripgrep"]
        cargo_install(RIPGREP, *options, "--config", f"build.rustflags={flags}")
    words = record.read_text().splitlines()
    del words[words.index("-o") : words.index("-o") + 2]
    flags = [word for word in words if not word.startswith(("-fuse-ld", "-B"))]
    return Program("gcc", [], flags, ["--count", "^root:", "/etc/passwd"], "1\n")
