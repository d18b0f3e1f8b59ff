"""What build systems rely on: how options are spelled, where files are sought, and threads."""

import os
import re

import pytest
import real_links
from harness import require, tracer
from linking import both_direct, c_object, dynamic_symbols, link, readelf

SEVEN = "int seven(void) { return 7; }"


@pytest.mark.parametrize("paths", [["/a:::"], ["", "/a"], ["/a:/b", "/b", "/a/", "$ORIGIN"], [":"]])
def test_run_paths_are_kept_byte_for_byte(box, paths):
    options = [word for path in paths for word in ("-rpath", path)]
    files = both_direct(box, "-shared", c_object(box, "lib", SEVEN), *options)
    ours, theirs = (re.findall(r"runpath: .*", readelf(box, file, "-d")) for file in files)
    assert ours == theirs != []


def test_ld_run_path(box):
    box.run(box.ld, "-shared", c_object(box, "lib", SEVEN), env={"LD_RUN_PATH": "/a:"})
    assert "[/a:]" in readelf(box, "a.out", "-d")


@pytest.mark.parametrize(
    "arguments",
    [
        "-L=/extra -lseven",
        "-L$SYSROOT/extra -lseven",
        "=/extra/libseven.a",
        "$SYSROOT/extra/libseven.a",
        "root/extra/absolute.so",
        "marked.so",
        "-T search.ld -lseven",
    ],
)
def test_paths_under_a_sysroot(box, arguments):
    box.write("root/extra/absolute.so", "GROUP(/extra/libseven.a)")
    box.write("marked.so", "INPUT($SYSROOT/extra/libseven.a)")
    box.write("search.ld", 'SEARCH_DIR("=/extra") SECTIONS { .nothing : { } } INSERT AFTER .text;')
    box.run("ar", "rcs", "root/extra/libseven.a", c_object(box, "lib", SEVEN))
    for file in both_direct(
        box, "-shared", "-u", "seven", *arguments.split(), f"--sysroot={box.dir}/root"
    ):
        assert dynamic_symbols(box, file) == ["T seven"]


@pytest.mark.parametrize(
    "option", ["--version-script=map", "-version-script map", "--version-s=map"]
)
def test_scripts_are_sought_on_the_library_path(box, option):
    box.write("maps/map", "R1 { global: seven; local: *; };")
    for file in both_direct(box, "-share", "-Lmaps", c_object(box, "lib", SEVEN), *option.split()):
        assert dynamic_symbols(box, file) == ["T seven@@R1"]


def test_an_unknown_keyword_is_a_warning(box):
    arguments = "-shared", c_object(box, "lib", SEVEN), "-z", "frob"
    for linker in (box.ld, require("ld.bfd")):
        assert "warning: -z frob ignored" in box.run(linker, *arguments).stderr
    box.run(box.ld, *arguments, "--fatal-warnings", status=1)


def test_every_long_option_of_gnu_ld_is_known(box):
    """With one dash, an unknown one could pass for a letter with a value."""
    text = box.run(require("ld.bfd"), "--help").stdout.partition("i386pe")[0]
    names = set(re.findall(r"(?:^  |, )--?([A-Za-z][\w-]+)", text, re.MULTILINE)) - {"EB", "Ur"}
    assert len(names) > 150
    for name in sorted(name for name in names if name[0] not in "lo"):
        one, two = (box.run(box.ld, f"{dashes}{name}=x=y", status=None) for dashes in ("-", "--"))
        assert one.stderr == two.stderr.replace(f"--{name}=", f"-{name}=")


def test_the_version_is_read_as_gnu_lds(box):
    """libtool would take a first number of 0 or 1 for a release without version scripts."""
    assert re.findall(r" (\d\S*)", box.run(box.ld, "-v").stdout) == ["2.40"]


@pytest.mark.parametrize(
    "options", ["-pie", "-static -Wl,--gc-sections,--icf=all,-O2", "-rdynamic -Wl,-q", "-r"]
)
def test_any_number_of_threads_gives_the_same_bytes(box, options):
    source = """#include <iostream>
    #include <regex>
    int main(int, char **v) { std::cout << std::regex_replace(v[0], std::regex("o"), "0"); }"""
    main = box.compile(source, "main.o", "-g", "-fPIE", "-ffunction-sections", lang="c++")
    sqlite = real_links.sqlite(box).inputs[1]
    inputs = [main, "-Wl,-u,sqlite3_open", sqlite, "-static-libstdc++", *options.split()]
    outputs = {
        link(box, *inputs, f"-Wl,--threads={n}", driver="g++").read_bytes() for n in (1, 2, 3, 16)
    }
    assert len(outputs) == 1
    if options != "-r":
        assert box.run("./ours").stdout == "./0urs"


@pytest.mark.parametrize("style", ["fifo", "descriptors"])
@pytest.mark.parametrize("tokens", [b"", b"ab", b"abcde"])
@pytest.mark.parametrize("status", [0, 1])
def test_threads_are_borrowed_from_make(box, style, tokens, status):
    os.mkfifo(box.dir / "jobs")
    pipe = os.open(box.dir / "jobs", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, tokens)
    address = f"fifo:{box.dir}/jobs" if style == "fifo" else f"{pipe},{pipe}"
    inputs = [c_object(box, "lib", SEVEN), "-e", "absent" if status else "seven"]
    result = box.run(
        *tracer("-e", "trace=clone,clone3"),
        box.ld,
        "--threads=4",
        *inputs,
        env={"MAKEFLAGS": f"s -j9 --jobserver-auth={address}"},
        pass_fds=[pipe],
        status=status,
    )
    assert result.stderr.count("CLONE_THREAD") == min(len(tokens), 3)
    os.write(pipe, b"z")
    assert sorted(os.read(pipe, 100)) == sorted(tokens + b"z")
    os.close(pipe)


def test_descriptors_that_are_no_jobserver_are_left_alone(box):
    other = os.open(box.write("other", "precious"), os.O_RDWR)
    env = {"MAKEFLAGS": f"--jobserver-auth={other},{other}"}
    box.run(
        box.ld, "--threads=2", "-shared", c_object(box, "lib", SEVEN), env=env, pass_fds=[other]
    )
    assert os.read(other, 100) == b"precious"
    os.close(other)
