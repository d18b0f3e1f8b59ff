"""Real programs give the same results from images as under execve.

They share one cache, so they are in one file: a large program's first build costs seconds.
"""

import shutil
import subprocess

import pytest
from harness import quoted, require, wait_until
from procfs import is_waiting_on_pipe, mappings, total_kib
from startup_suite import COMMANDS

THROWING_PROGRAM = """
#include <cstdio>
#include <stdexcept>
int main() {
  try { throw std::runtime_error("thrown"); } catch (std::exception& e) { std::puts(e.what()); }
}
"""

PYTHON_WORK = """
import ctypes, decimal, hashlib, os, signal, sqlite3, ssl, subprocess, sys, zlib
from concurrent.futures import ThreadPoolExecutor
print(ctypes.CDLL(None).strlen(b"four"), decimal.Decimal(1) / 7, ssl.OPENSSL_VERSION)
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchall(), zlib.crc32(b"omos"))
print(*ThreadPoolExecutor(4).map(lambda n: hashlib.sha1(bytes(n)).hexdigest(), range(0, 9999, 999)))
signal.signal(signal.SIGUSR1, lambda *_: print("signal"))
signal.raise_signal(signal.SIGUSR1)
print(subprocess.check_output([sys.executable, "-c", "print(1)"]), os.readlink("/proc/self/exe"))
"""


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
def test_command_through_a_wrapper(shared_box, words):
    program = require(words[0])
    native = shared_box.run(program, *words[1:])
    script = shared_box.blueprint(quoted(program), words[0])
    for _ in ("build", "hit"):
        image = shared_box.run(script, *words[1:])
        assert (image.stdout, image.stderr) == (native.stdout, native.stderr)


def test_clang_finds_its_headers_and_compiles(shared_box):
    clang = require("clang-14")
    shared_box.same_as_native(clang, "-print-resource-dir")
    source = "#include <stddef.h>\nsize_t f(size_t n) { return n ? n * f(n - 1) : 1; }"
    for mode in ("-fintegrated-cc1", "-fno-integrated-cc1"):
        shared_box.same_as_native(clang, mode, "-O2", "-S", "-o-", "-xc", "-", input=source)
    shared_box.same_as_native(clang, "-fsyntax-only", "-xc", "-", input="int f(", status=1)


def test_clang_builds_a_program_that_throws(shared_box):
    source = shared_box.write("throw.cc", THROWING_PROGRAM)
    shared_box.launch(require("clang-14"), source, "-lstdc++", "-o", "throw")
    assert shared_box.same_as_native(shared_box.dir / "throw").stdout == "thrown\n"


def test_clang_has_no_writable_code_and_half_the_anonymous_memory(shared_box):
    command = [require("clang-14"), "-fintegrated-cc1", "-fsyntax-only", "-xc", "-"]
    native = shared_box.start(*command, stdin=subprocess.PIPE)
    image = shared_box.start(shared_box.omos, *command, stdin=subprocess.PIPE)
    wait_until(lambda: is_waiting_on_pipe(native.pid) and is_waiting_on_pipe(image.pid))
    assert not [m for m in mappings(image.pid) if "wx" in m.permissions]
    assert total_kib(image.pid, "Anonymous") <= total_kib(native.pid, "Anonymous") / 2


def test_ffmpeg_encodes(shared_box):
    inputs = "-f lavfi -i testsrc=d=0.4:s=160x120 -f lavfi -i sine=d=0.4"
    codecs = "-c:v libx264 -threads 2 -pix_fmt yuv420p -c:a libmp3lame"
    arguments = f"-v error {inputs} {codecs} -f streamhash -".split()
    assert "SHA256=" in shared_box.same_as_native(require("ffmpeg"), *arguments).stdout


def test_python_imports_extension_modules(shared_box):
    assert "(42,)" in shared_box.same_as_native(require("python3"), "-c", PYTHON_WORK).stdout


def test_gdb_debugs(shared_box):
    program = shared_box.compile("int f(int n) { return n; }\nint main() { f(42); }", "f", "-g")
    steps = ["-ex", "break f", "-ex", "run", "-ex", "bt", "-ex", "print nothing", "-ex", "print n"]
    result = shared_box.same_as_native(require("gdb"), "-nx", "-batch", *steps, program)
    assert "$1 = 42" in result.stdout


def test_imagemagick_loads_its_coders(shared_box):
    arguments = "-size 32x32 gradient:red-blue -blur 2x2 -strip png:-".split()
    image = shared_box.same_as_native(require("convert"), *arguments, text=False)
    assert image.stdout.startswith(b"\x89PNG")


def test_php_and_sqlite_compute(shared_box):
    code = 'echo hash("sha256", "omos"), preg_replace("/o+/", "0", "foo"), PHP_BINARY;'
    shared_box.same_as_native(require("php"), "-n", "-r", code)
    query = "select sum(sqrt(value)) from generate_series(1, 1000)"
    shared_box.same_as_native(require("sqlite3"), ":memory:", query)


def test_git_works_on_a_repository(shared_box):
    date = "2020-01-01T00:00:00Z"
    env = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date, "EMAIL": "a@example.org"}
    env |= {"GIT_AUTHOR_NAME": "A", "GIT_COMMITTER_NAME": "A"}
    steps = ["init -q", "add .", "commit -m one", "gc -q", "fsck", "grep -n two", "log --stat"]

    def history(*git):
        folder = shared_box.write("repository/file", "one\ntwo\n").parent
        printed = [shared_box.run(*git, *s.split(), cwd=folder, env=env).stdout for s in steps]
        shutil.rmtree(folder)
        return printed

    assert history(shared_box.omos, require("git")) == history(require("git"))


def test_openssl_digests_and_ciphers(shared_box):
    """Its assembly keeps tables among the instructions."""
    openssl = require("openssl")
    data = shared_box.write("data", bytes(range(256)) * 64)
    for digest in ("md5", "sha1", "sha256", "sha512", "sha3-256", "blake2b512"):
        shared_box.same_as_native(openssl, "dgst", f"-{digest}", data)
    key = ["-K", "12" * 32, "-iv", "34" * 16]
    for cipher in ("aes-256-cbc", "aes-256-ctr", "chacha20", "camellia-256-cbc"):
        shared_box.same_as_native(openssl, "enc", f"-{cipher}", *key, "-a", "-in", data)


def test_cmake_finds_its_modules_behind_a_launcher(shared_box):
    shared_box.ctl("wrap", "--elf", require("cmake"), "--into", "bin")
    script = shared_box.write("root.cmake", "include(FindPackageMessage)\nmessage(${CMAKE_ROOT})\n")
    native = shared_box.run(require("cmake"), "-P", script)
    wrapped = shared_box.run("cmake", "-P", script, env={"PATH": f"{shared_box.dir}/bin:/usr/bin"})
    assert wrapped.stderr == native.stderr != ""
