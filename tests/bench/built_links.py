"""Further links to time, and the peer linker wild. What is slow to make is kept in build/bench."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, Sandbox, require
from real_links import LIBRARIES, Program

FOLDER = ROOT / "build/bench/links"
WILD = "wild-linker@0.10.0"
RIPGREP = "ripgrep@14.1.1"
MOCK_TESTS = "actions function-mocker matchers-comparisons matchers-containers spec-builders"
CLANG = r"""
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Tooling/Tooling.h>
#include <llvm/Passes/PassPlugin.h>
#include <cstdio>
// Debian has no archive of Polly.
llvm::PassPluginLibraryInfo getPollyPluginInfo() { return {1, "", "", [](llvm::PassBuilder &) {}}; }
int main(int, char **argv) {
  puts(clang::tooling::runToolOnCode(std::make_unique<clang::EmitLLVMOnlyAction>(), argv[1]) ? "ok" : "no");
}
"""
MOCK_OUTPUT = "ReturnTest.\n  WorksForVoid\n"


def cargo_install(crate: str, *options: str | Path) -> None:
    cargo = shutil.which("cargo") or require("cargo")
    words = [cargo, "install", "--quiet", "--locked", "--root", FOLDER, crate, *options]
    subprocess.run(words, check=True)


def wild() -> Path:
    if not (FOLDER / "bin/wild").exists():
        cargo_install(WILD)
    return FOLDER / "bin/wild"


def gmock(_box: Sandbox) -> Program:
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


def ripgrep(_box: Sandbox) -> Program:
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


def clang(box: Sandbox) -> Program:
    """A tool that compiles C++ with Clang's libraries."""
    require("/usr/lib/llvm-14/lib/libclangTooling.a")
    main = FOLDER / "clang.o"
    if not main.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        shutil.copy(box.compile(CLANG, "clang.o", "-I/usr/lib/llvm-14/include", lang="c++"), main)
    parts = "Tooling CodeGen Frontend Driver Serialization Parse Sema Analysis ASTMatchers Edit AST Lex Basic"
    archives = [f"/usr/lib/llvm-14/lib/libclang{part}.a" for part in parts.split()]
    components = "option lto coverage coroutines passes frontendopenmp"
    llvm = box.run(require("llvm-config-14"), "--link-static", "--libfiles", *components.split())
    inputs = [main, *archives, *(path for path in llvm.stdout.split() if "Polly" not in path)]
    flags = ["-Wl,--gc-sections", "-lz", "-ltinfo", "-lm"]
    return Program("g++", inputs, flags, ["int f() { return 1; }"], "ok\n")


def openssl(box: Sandbox) -> Program:
    """A shared library of all of OpenSSL, with a version script. `arguments` name a function."""
    archives = [require(f"{LIBRARIES}/lib{name}.a") for name in ("ssl", "crypto")]
    script = box.write("openssl.map", "V3 { global: SSL_*; EVP_*; OPENSSL_*; X509_*; local: *; };")
    flags = ["-shared", f"-Wl,--version-script={script},-z,defs,-z,now"]
    flags += ["-Wl,--whole-archive", *archives, "-Wl,--no-whole-archive"]
    return Program("gcc", [], flags, ["OPENSSL_version_major"], "3\n")
