"""A wrapper that is reached through a link of another name passes that name on."""

import os
from pathlib import Path

import pytest
from harness import quoted, require

FORMS = pytest.mark.parametrize("form", [[], ["--elf"]], ids=["script", "launcher"])
# From an image, and by falling back.
WAYS = pytest.mark.parametrize("way", [{}, {"OMOS_DISABLE": "1"}], ids=["image", "fallback"])


def wrap_and_link(box, program, form, name, link=os.symlink):
    box.ctl("wrap", *form, program, "--into", "bin", "--allow-compiler")
    (box.dir / "links").mkdir(exist_ok=True)
    link(box.dir / "bin" / Path(program).name, box.dir / "links" / name)
    box.env["PATH"] = f"{box.dir}/links:{box.env['PATH']}"
    return box.dir / "links" / name


def name_printer(box):
    return box.compile("int main(int n, char** v) { __builtin_puts(*v); }", "real/tool")


@FORMS
@WAYS
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_xzcat_does_not_compress(shared_box, form, way, link):
    box = shared_box
    wrap_and_link(box, require("xz"), form, "xzcat", link)
    box.write("packed", box.run(require("xz"), input=b"hello", text=False).stdout)
    for command in ("xzcat", "links/xzcat"):
        assert box.run(command, "packed", env=way).stdout == "hello"
    assert not (box.dir / "packed.xz").exists()
    assert not (box.home / ".local").exists(), "the system's own xzcat serves"


@FORMS
@WAYS
def test_gcc_and_cmake_find_their_files(shared_box, form, way):
    box = shared_box
    wrap_and_link(box, require("gcc"), form, "my-cc")
    wrap_and_link(box, require("cmake"), form, "my-cmake")
    box.write("f.c", "#include <stddef.h>\nint main() { return sizeof(size_t); }\n")
    box.run("my-cc", "f.c", "-o", "f", env=way)
    box.run("./f", status=8)
    assert box.run("my-cc", "--version", env=way).stdout.startswith("my-cc ")
    script = box.write("root.cmake", 'message("${CMAKE_ROOT}")')
    native = box.run(require("cmake"), "-P", script).stderr
    assert box.run("my-cmake", "-P", script, env=way).stderr == native


@FORMS
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--fastest"],
        ["--private"],
        ["--children"],
        ["--children", "--fastest"],
        ["--follow", "--fastest"],
    ],
    ids=" ".join,
)
def test_omosctl_run_passes_the_name_on(shared_box, form, options):
    program = name_printer(shared_box)
    wrap_and_link(shared_box, program, form, "other")
    name = Path(shared_box.ctl("run", *options, "other").stdout.strip())
    assert (name.name, name.resolve()) == ("other", program)


@FORMS
def test_any_other_way_to_a_wrapper_gives_the_programs_name(shared_box, form):
    box = shared_box
    program = name_printer(box)
    same_name = wrap_and_link(box, program, form, "tool")
    copy = box.write("copy", same_name.read_bytes(), 0o755)
    for path in (same_name, box.dir / "bin/tool", copy):
        assert box.run(path).stdout == f"{program}\n"


def test_a_blueprint_stands_for_its_program_only_under_that_name(shared_box):
    box = shared_box
    program = name_printer(box)
    for file, expected in (("tool", "link-to-tool"), ("fast.omos", "tool")):
        link = box.dir / f"link-to-{file}"
        link.symlink_to(box.blueprint(quoted(program), file))
        assert Path(box.run(link).stdout.strip()).name == expected


@WAYS
def test_a_descriptor_is_no_name(shared_box, way):
    program = name_printer(shared_box)
    shared_box.ctl("wrap", program, "--into", "bin")
    by_descriptor = shared_box.run("sh", "-c", "exec 3<bin/tool; /dev/fd/3", env=way)
    assert by_descriptor.stdout == f"{program}\n"


@FORMS
def test_commands_and_blueprints_that_name_a_link(shared_box, form):
    box = shared_box
    link = wrap_and_link(box, require("xz"), form, "xzcat")
    box.write("packed", box.run(require("xz"), input=b"hello", text=False).stdout)
    box.ctl("bench", "--runs", "2", link, "packed")
    box.ctl("wrap", link, "--into", "again")
    for program in ("again/xzcat", box.blueprint(quoted(link))):
        for way in ({}, {"OMOS_DISABLE": "1"}):
            assert box.run(program, "packed", env=way).stdout == "hello"
    (box.dir / "links/unknown").symlink_to(link)
    assert "link of another name" in box.ctl("wrap", "links/unknown", status=126).stderr


@FORMS
def test_a_link_in_a_virtual_environment_stays_in_it(shared_box, form):
    box = shared_box
    box.ctl("wrap", *form, require("python3"), "--into", "bin")
    box.write("venv/pyvenv.cfg", "home = /usr/bin\n")
    (box.dir / "venv/bin").mkdir()
    (python := box.dir / "venv/bin/python").symlink_to(box.dir / "bin/python3")
    assert box.run(python, "-c", "import sys; print(sys.prefix)").stdout == f"{box.dir}/venv\n"
