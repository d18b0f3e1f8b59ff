"""omosctl wrap and unwrap."""

import os
import shutil
import struct

import pytest
from harness import Sandbox, require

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
    wrap = ("wrap", "--into", "bin", "--no-build", "--allow-compiler")
    result = box.ctl(*wrap, "gcc", env=first_on_path(box, "masks"))
    assert result.stdout.endswith("-> /usr/bin/gcc\n")
    assert "would find the wrapper" in box.ctl(*wrap, "masks/gcc", status=126).stderr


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


def change_text(box, path, change):
    """Passes a script's text through `change`, or a launcher's as if it were a script."""
    content = path.read_bytes()
    if content.startswith(b"#!"):
        path.write_text(change(content.decode()))
        return
    loader_size, size = struct.unpack("<II", content[-24:-16])
    text = f"#!{box.omos}\n{content[-24 - size : -24].decode()}"
    loader, text = (part.encode() for part in change(text)[2:].split("\n", 1))
    sizes = struct.pack("<II", len(loader), len(text))
    path.write_bytes(content[: -24 - size - loader_size] + loader + text + sizes + content[-16:])


def drop_checksum(text):
    """Gives the form that OMOS 0.1.0 wrote."""
    first, _, rest = text.split("\n", 2)
    return f"{first}\n; Written by omosctl wrap.\n{rest}"


def assert_kept(box, name="id"):
    path = box.dir / "bin" / name
    before = path.read_bytes()
    commands = [["unwrap", name], ["unwrap", path], ["unwrap"]]
    for command in commands + ([["wrap", "id", "--no-build"]] if name == "id" else []):
        message = box.ctl(*command, "--into", "bin", status=125).stderr
        assert "was edited" in message and "delete it yourself" in message
        assert path.read_bytes() == before


# The first group shows even without a checksum.
PLAIN_EDITS = {
    "comment": lambda text: text + "; mine\n",
    "comment above": lambda text: text.replace("\n", "\n; mine\n", 1),
    "call in the line": lambda text: text.replace('"/usr/bin/id"', '(hide "x" "/usr/bin/id")'),
    "indented": lambda text: text.replace('"/usr/bin/id"', '  "/usr/bin/id"'),
    "other program": lambda text: text.replace("/usr/bin/id", "/usr/bin/who"),
    "first line": lambda text: "#!/usr/bin/env omos\n" + text.split("\n", 1)[1],
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "open string": lambda text: text + '"',
}
SUBTLE_EDITS = {
    "argument": lambda text: text.replace('"split"', '"no-hugepages"'),
    "call": lambda text: text.replace('"/usr/bin/id"', '(hide "x"\n"/usr/bin/id")'),
    "folder": lambda text: text.replace("/usr/bin/id", "/bin/id"),
    "loader": lambda text: text.replace("#!/", "#!/opt/", 1),
}


@both_kinds
@pytest.mark.parametrize("edit", PLAIN_EDITS | SUBTLE_EDITS)
def test_an_edited_wrapper_is_kept(box, kind, edit):
    box.ctl("wrap", "id", "--into", "bin", "--no-build", "--fastest", *kind)
    change_text(box, box.dir / "bin/id", (PLAIN_EDITS | SUBTLE_EDITS)[edit])
    assert_kept(box)
    result = box.ctl_json("wrap", "id", "--no-build", env=first_on_path(box, "bin"))
    assert result["wrapped"][0]["program"] == "/usr/bin/id"


@both_kinds
@pytest.mark.parametrize("form", [str, drop_checksum], ids=["checksum", "none"])
def test_a_copy_under_another_name_is_kept(box, kind, form):
    box.ctl("wrap", "id", "--into", "bin", "--no-build", *kind)
    change_text(box, box.dir / "bin/id", form)
    shutil.copy(box.dir / "bin/id", box.dir / "bin/my-id")
    assert_kept(box, "my-id")
    assert os.listdir(box.dir / "bin") == ["my-id"]


@both_kinds
@pytest.mark.parametrize("edit", PLAIN_EDITS)
def test_an_edit_that_shows_without_a_checksum_is_kept(box, kind, edit):
    box.ctl("wrap", "id", "--into", "bin", "--no-build", *kind)
    change_text(box, box.dir / "bin/id", lambda text: PLAIN_EDITS[edit](drop_checksum(text)))
    assert_kept(box)


@both_kinds
@pytest.mark.parametrize("command", [["unwrap"], ["wrap", "id", "--no-build"]])
@pytest.mark.parametrize(
    "calls", [[], ["--fastest"], ["--with", '(f (g "a\n(b" () 1))', "--with", "count-allocations"]]
)
def test_a_wrapper_without_a_checksum_goes_but_leaves_a_copy(box, kind, command, calls):
    box.ctl("wrap", "id", "--into", "bin", "--no-build", *kind, *calls)
    wrapper = box.dir / "bin/id"
    change_text(box, wrapper, drop_checksum)
    before = wrapper.read_bytes()
    message = box.ctl(*command, "--into", "bin").stderr
    (copy,) = (box.home / ".local/share/omos/replaced").iterdir()
    assert copy.read_bytes() == before and str(copy) in message
    assert b"Checksum" in wrapper.read_bytes() if command[0] == "wrap" else not wrapper.exists()


def test_a_wrapper_without_a_checksum_stays_if_no_copy_can_be_kept(box):
    box.ctl("wrap", "id", "--into", "bin", "--no-build")
    change_text(box, box.dir / "bin/id", drop_checksum)
    box.write(box.home / ".local", "")
    assert "no copy" in box.ctl("unwrap", "--into", "bin", status=125).stderr
    assert os.listdir(box.dir / "bin") == ["id"]


@both_kinds
def test_the_loader_falls_back_from_a_wrapper_by_itself(box, kind):
    box.ctl("wrap", "echo", "--into", "bin", "--no-build", "--fastest", *kind)
    assert box.run("bin/echo", "hi", env={"OMOS_DISABLE": 1}).stdout == "hi\n"
    assert not box.daemon_pids()


@pytest.mark.parametrize("build", [[], ["--no-build"]])
@pytest.mark.parametrize("name", ["bin/true", "./soft", "./hard", "./indirect.omos"])
def test_a_wrapper_replaces_no_file_that_it_reads(box, build, name):
    box.ctl("wrap", "true", "--into", "bin", "--no-build")
    wrapper = box.dir / "bin/true"
    before = wrapper.read_bytes()
    (box.dir / "soft").symlink_to(wrapper)
    os.link(wrapper, box.dir / "hard")
    box.write("indirect.omos", f"(merge {wrapper})")
    call = f"(merge {name})"
    result = box.ctl("wrap", "true", "--into", "bin", "--with", call, *build, status=None)
    assert result.returncode in (125, 126) and wrapper.read_bytes() == before


def test_a_wrapper_does_not_land_on_its_program(box):
    program = shutil.copy("/usr/bin/true", box.dir / "tool")
    (box.dir / "here").symlink_to(".")
    message = box.ctl("wrap", program, "--into", "here", status=125).stderr
    assert "would overwrite the input" in message
    box.run(program)


def test_wrap_says_when_the_program_comes_first_on_path(box):
    wrap = ("wrap", "sort", "--into", "bin", "--no-build")
    assert "first on PATH" in box.ctl(*wrap, env={"PATH": f"/usr/bin:{box.dir}/bin"}).stderr
    assert box.ctl(*wrap, env=first_on_path(box, "bin")).stderr == ""


@pytest.mark.parametrize(
    "name", ["cc", "x86_64-linux-gnu-gcc-12", "clang++-14", "g++12", "mingw32-g++-posix", "rustc"]
)
def test_a_compiler_is_refused_even_before_a_cache_is_installed(box, name):
    program = box.write(f"tools/{name}", open("/usr/bin/true", "rb").read(), 0o755)
    (box.dir / "tools/alias").symlink_to(program)
    for word in (name, "alias"):
        result = box.ctl("wrap", word, "--into", "bin", status=126, env={"PATH": program.parent})
        assert "run --children" in result.stderr and not (box.dir / "bin").exists()


@pytest.mark.parametrize("compiler", ["gcc", "clang-14"])
def test_a_compiler_is_known_under_any_name(box, compiler):
    copy = shutil.copy(require(compiler), box.dir / "translate")
    assert "is a compiler" in box.ctl("wrap", copy, status=126).stderr
    box.ctl("wrap", copy, "--allow-compiler", "--no-build")


def test_a_compilers_tools_are_wrapped(box):
    for name in ("gcc-ar-12", "clang-format", "gccgo-tool"):
        box.ctl("wrap", shutil.copy("/usr/bin/true", box.dir / name), "--no-build")
    box.ctl("wrap", require("as"), require("ld"), box.omosctl, "--no-build")


def test_ccache_sees_an_upgrade_under_run_children(box):
    def install(answer):
        source = f"""#include <unistd.h>
            int main(int argc, char** argv) {{
              char* words[64] = {{"gcc", "-DANSWER={answer}"}};
              for (int i = 1; i < argc; ++i) words[i + 1] = argv[i];
              execv("/usr/bin/gcc", words); }}"""
        os.utime(box.compile(source, "tools/cc"), (answer, answer))

    def build():
        script = f"{require('ccache')} cc -c main.c && /usr/bin/gcc main.o && ./a.out"
        env = first_on_path(box, "tools") | {"OMOS_STRICT": None}
        return box.ctl("run", "--children", "sh", "-c", script, env=env, status=None).returncode

    box.write("main.c", "int main() { return ANSWER; }")
    install(3)
    assert [build(), build()] == [3, 3]
    assert "cache_miss\t1\n" in box.run("ccache", "--print-stats").stdout
    install(4)
    assert build() == 4


def test_doctor_reports_wrapped_compilers(box):
    def level(*folders, **env):
        path = ":".join(str(box.dir / folder) for folder in ("bin", *folders))
        checks = box.ctl_json("doctor", env={"PATH": path, **env}, status=None)["checks"]
        (check,) = (check for check in checks if check["name"] == "ccache")
        assert "bin/gcc" in check["detail"] and "run --children" in check["remedy"]
        return check["level"]

    require("ccache")
    box.write("bin/gcc", f'#!{box.omos}\n; Written by omosctl wrap.\n"/usr/bin/gcc"\n', 0o755)
    box.write("other/sccache", "", 0o755)
    assert level() == "warning"
    assert level("other") == level("/usr/bin") == "problem"
    assert level("/usr/bin", CCACHE_COMPILERCHECK="content") == "problem"
    assert level("/usr/bin", CCACHE_COMPILERCHECK="%compiler% -v") == "warning"
