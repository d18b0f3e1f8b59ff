"""omosctl wrap and unwrap."""

import os
import shutil

import pytest
from harness import Sandbox

ARGV0 = "#include <stdio.h>\nint main(int argc, char** argv) { puts(argv[0]); }"
both_kinds = pytest.mark.parametrize("kind", [[], ["--elf"]], ids=["script", "elf"])


def first_on_path(box, *folders):
    return {"PATH": ":".join([*(str(box.dir / folder) for folder in folders), box.env["PATH"]])}


@both_kinds
def test_wrap_builds_the_image_that_the_launch_hits(box, kind):
    (wrapped,) = box.ctl_json("wrap", "echo", "--into", "bin", *kind)["wrapped"]
    assert (wrapped["wrapper"], wrapped["image"]) == (str(box.dir / "bin/echo"), True)
    assert box.run("bin/echo", "hi", env={"OMOS_STRICT": None}).stdout == "hi\n"
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["hits"], stats["fallbacks"]) == (1, 1, 0)


def test_only_the_launcher_keeps_argv0(box):
    program = box.compile(ARGV0)
    box.ctl("wrap", program, "--into", "script")
    box.ctl("wrap", program, "--into", "elf", "--elf")
    assert box.run("-login", executable="script/program").stdout == f"{program}\n"
    assert box.run("-login", executable="elf/program").stdout == "-login\n"


@both_kinds
def test_wrapping_again_with_wrappers_on_path_finds_the_original(box, kind):
    env = first_on_path(box, "links", "one", "two")
    (box.dir / "links").mkdir()
    (box.dir / "links/echo").symlink_to("../one/echo")
    for name, folder in (("echo", "one"), ("echo", "two"), ("echo", "one"), ("one/echo", "one")):
        result = box.ctl_json("wrap", name, "--into", folder, "--no-build", *kind, env=env)
        assert result["wrapped"][0]["program"] == "/usr/bin/echo"
    assert box.run("env", "echo", "hi", env=env).stdout == "hi\n"


def test_a_compiler_cache_that_would_find_the_wrapper_is_passed_over(box):
    ccache = box.write("masks/ccache", open("/usr/bin/false", "rb").read(), 0o755)
    (box.dir / "masks/gcc").symlink_to(ccache)
    wrap = ("wrap", "--into", "bin", "--no-build")
    result = box.ctl(*wrap, "gcc", env=first_on_path(box, "masks"))
    assert result.stdout.endswith("-> /usr/bin/gcc\n")
    assert "compiler_check" in result.stderr
    assert "would find the wrapper" in box.ctl(*wrap, "masks/gcc", status=126).stderr
    assert "ccache" not in box.ctl(*wrap, "sort").stderr


def test_files_of_others_are_left_alone(box):
    mine = box.blueprint("/usr/bin/echo", "bin/echo")
    text = mine.read_text()
    (box.dir / "bin/sort").symlink_to("nowhere")
    for command in ("wrap", "unwrap"):
        for name in ("echo", "sort"):
            assert "left alone" in box.ctl(command, name, "--into", "bin", status=125).stderr
    box.ctl("wrap", "true", "false", "--into", "bin", "--no-build")
    box.ctl("unwrap", "true", "--into", "bin")
    assert box.ctl_json("unwrap", "--into", "bin")["removed"] == [str(box.dir / "bin/false")]
    assert sorted(os.listdir(box.dir / "bin")) == ["echo", "sort"]
    assert mine.read_text() == text
    box.ctl("unwrap", "true", "--into", "bin", status=127)


def test_what_cannot_be_wrapped_is_named_and_the_rest_goes_on(box):
    script = box.write("tool", "#!/usr/bin/env python3\n", 0o755)
    data = box.write("data", "text", 0o755)
    result = box.ctl(
        "wrap", script, data, "no-such-program", "true", "--into", "bin", "--no-build", status=127
    )
    assert "wrap its interpreter, python3," in result.stderr
    assert "data is not a readable ELF" in result.stderr
    assert "no-such-program: not found" in result.stderr
    assert os.listdir(box.dir / "bin") == ["true"]


def test_a_blueprint_that_does_not_build_leaves_the_old_wrapper(box):
    broken = ("wrap", "true", "--into", "bin", "--with", "no-such-blueprint")
    assert box.ctl(*broken, status=None).returncode in (126, 127)
    assert os.listdir(box.dir / "bin") == []
    box.ctl("wrap", "true", "--into", "bin", "--no-build")
    before = (box.dir / "bin/true").read_text()
    assert "no-such-blueprint" in box.ctl(*broken, status=None).stderr
    assert (box.dir / "bin/true").read_text() == before


def test_a_program_without_an_image_is_wrapped_with_a_warning(box):
    static = box.compile("int main() { return 7; }", "static", "-static")
    assert "not-dynamic" in box.ctl("wrap", static, "--into", "bin").stderr
    box.run("bin/static", status=7, env={"OMOS_STRICT": None})


@both_kinds
def test_odd_names_stay_text(box, kind):
    odd = box.dir / 'a "b" \\ (c);\n$é'
    shutil.copy("/usr/bin/echo", odd)
    box.ctl("wrap", odd, "--into", "my bin", *kind)
    wrapper = box.dir / "my bin" / odd.name
    assert box.run(wrapper, "image").stdout == "image\n"
    assert (
        box.run(wrapper, "plain", env={"OMOS_DISABLE": 1, "OMOS_STRICT": None}).stdout == "plain\n"
    )
    assert box.ctl_json("wrap", wrapper, "--into", "again")["wrapped"][0]["program"] == str(odd)


def test_a_prefix_with_a_space_gets_launchers(box):
    prefix = shutil.copytree(box.prefix, box.dir / "my prefix", symlinks=True)
    with Sandbox(prefix=prefix) as moved:
        assert moved.ctl_json("wrap", "echo")["wrapped"][0]["elf"]
        assert moved.run(moved.home / ".local/share/omos/bin/echo", "hi").stdout == "hi\n"


@both_kinds
def test_a_program_that_becomes_a_script_still_runs(box, kind):
    shutil.copy("/bin/echo", box.dir / "tool")
    box.ctl("wrap", "./tool", "--into", "bin", *kind)
    box.write("new", '#!/bin/sh\necho script "$1"\n', mode=0o755).replace(box.dir / "tool")
    assert box.run("bin/tool", "x", env={"OMOS_STRICT": None}).stdout == "script x\n"
