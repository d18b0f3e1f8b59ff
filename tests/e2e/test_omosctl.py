"""omosctl's command line, and its commands other than wrap."""

import json
import os
import re
import shutil
import xml.etree.ElementTree as ElementTree

import pytest
from harness import is_running, require, wait_until

ARGUMENTS = """#include <stdio.h>
int main(int argc, char** argv) { while (*argv) puts(*argv++); return 3; }"""


def command_names(box):
    listing = box.ctl("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+) ", listing, re.MULTILINE)


def test_every_command_has_help_with_an_example(box):
    names = command_names(box)
    assert {"wrap", "run", "doctor", "rerandomize"} <= set(names)
    for name in names:
        assert f"Examples:\n  omosctl {name}" in box.ctl(name, "--help").stdout
    assert not box.daemon_pids()


@pytest.mark.parametrize(
    "words, status, cause",
    [
        (["warp"], 125, "did you mean 'wrap'"),
        (["run"], 125, "expected PROGRAM"),
        (["run", "--frob", "true"], 125, "unknown option --frob"),
        (["wrap", "true", "--into"], 125, "--into"),
        (["stats", "extra"], 125, "unexpected 'extra'"),
        (["bench", "--runs", "0", "true"], 125, "positive number"),
        (["evict"], 125, "--all"),
        (["debug"], 125, "--pid"),
        (["debug", "--pid", "2000000000"], 127, "no process"),
        (["config", "colour"], 125, "no setting"),
        (["run", "no-such-program"], 127, "not found"),
        (["show", "./absent"], 127, "No such file"),
        (["run", "/tmp"], 126, "not a regular file"),
        (["run", "--with", "(hide", "true"], 126, "not closed"),
        (["run", "--with", '(hide "x)', "true"], 126, "not closed"),
        (["run", "--with", "(a) (b)", "true"], 126, "single call"),
        (["run", "--with", "hide x", "true"], 126, "parentheses"),
        (["run", "--with", "./absent.omos", "true"], 127, "No such file"),
    ],
)
def test_misuse_gets_one_line(box, words, status, cause):
    result = box.ctl(*words, status=status)
    assert result.stdout == ""
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_a_failure_under_json_is_an_object(box):
    assert box.ctl_json("show", "./absent", status=127)["status"] == 127


def test_run_passes_every_word_on(box):
    box.compile(ARGUMENTS, "show-arguments")
    words = ["show-arguments", "--help", "--with", "", "[a,b]", "--", "++", "{}", "-x=1"]
    for options in ([], ["--"], ["--with", '(specialize "no-hugepages")']):
        result = box.ctl("run", *options, *words, status=3, env={"PATH": box.dir})
        assert result.stdout.split("\n")[:-1] == words


def test_run_starts_the_interpreter_of_a_script_from_an_image(box):
    box.write("script", '#!/bin/sh -e\necho "$0 $1 $-"\n', 0o755)
    assert box.ctl("run", "./script", "one").stdout == box.run("./script", "one").stdout
    assert box.ctl_json("stats")["builds"] == 1


@pytest.mark.parametrize("name", ["a b/patch.omos", "{}/a b/patch.omos", "my patch", "{}/a;b"])
def test_with_takes_a_path_that_is_not_one_word(box, name):
    patch = '(interpose "^geteuid$" (source "c" "unsigned geteuid(void) { return 4242; }") $1)'
    box.write(name.removeprefix("{}/"), patch)
    assert box.ctl("run", "--with", name.format(box.dir), "id", "-u").stdout == "4242\n"


def test_with_stacks_in_order_and_finds_files_in_the_working_folder(box):
    box.write("sub/same.omos", "$1")
    calls = ["--with", "sub/same.omos", "--with", '(specialize "no-direct-calls") ; why']
    box.ctl("wrap", "true", "--into", "bin", *calls)
    assert (box.dir / "bin/true").read_text().splitlines()[2:] == [
        '(specialize "no-direct-calls"',
        f"({box.dir}/sub/same.omos",
        '"/usr/bin/true"))',
    ]
    for _ in range(2):
        box.ctl("run", *calls, "true")
    assert box.ctl_json("stats")["builds"] == 2
    assert "direct-calls" not in box.ctl_json("show", *calls, "true")["passes"]
    assert "direct-calls" in box.ctl_json("show", "true")["passes"]


def test_bench_times_images_and_never_a_fallback(box):
    result = box.ctl_json("bench", "--runs", "7", "echo", "hi", env={"OMOS_STRICT": None})
    assert (result["runs"], result["same_output"]) == (7, True)
    for side in (result["native"], result["image"]):
        assert 0 < side["min_ms"] <= side["q1_ms"] <= side["median_ms"] <= side["q3_ms"]
    ratio = result["native"]["median_ms"] / result["image"]["median_ms"]
    assert result["ratio"] == pytest.approx(ratio, abs=1e-3, rel=1e-3)
    assert box.ctl_json("stats")["hits"] >= 7
    static = box.compile("int main() {}", "static", "-static")
    refused = box.ctl("bench", static, status=None, env={"OMOS_STRICT": None})
    assert refused.returncode in (125, 126) and refused.stdout == ""


def test_build_ls_show_explain_and_evict(box):
    assert box.ctl_json("explain", "sort")["state"] == "absent"
    builds = box.ctl_json("build", "sort", "./absent", "sort", status=127)["builds"]
    assert [build["state"] for build in builds] == ["image", "refused", "image"]
    assert (builds[0]["cached"], builds[2]["cached"]) == (False, True)
    box.ctl("run", "sort")
    assert "last launch:  hit" in box.ctl("explain", "sort").stdout
    assert "/usr/bin/sort" in box.ctl("ls").stdout
    shown = box.ctl("show", "sort").stdout
    assert "libc.so.6" in shown and re.search(r"calls direct +[1-9]", shown)
    assert box.ctl("pin", "sort").stdout == "/usr/bin/sort\n"
    assert box.ctl_json("unpin", "sort")["pinned"] == []
    assert "damaged: 0" in box.ctl("verify").stdout
    assert "dropped: 0" in box.ctl("gc").stdout
    (image,) = box.ctl_json("ls")["images"]
    assert box.ctl_json("evict", str(image["id"]))["evicted"] == 1
    assert "no image" in box.ctl("evict", "sort", status=1).stderr


def test_map_agrees_with_the_process_and_draws_any_name(box):
    cat = box.write('<c&t>"\x01\udcff', open("/usr/bin/cat", "rb").read(), 0o755)
    maps = box.run(require("setarch"), "-R", box.omos, cat, "/proc/self/maps").stdout
    executable = re.findall(r"^(\w+)-(\w+) r-x", maps, re.MULTILINE)
    mappings = box.ctl_json("map", cat)["mappings"]
    code = [mapping["start"] for mapping in mappings if "x" in mapping["protection"]]
    assert code
    for start in code:
        assert any(int(low, 16) <= start < int(high, 16) for low, high in executable)
    assert len(box.ctl("map", cat).stdout.splitlines()) == len(mappings) + 1
    box.ctl("map", cat, "--svg", "map.svg")
    text = "".join(ElementTree.parse(box.dir / "map.svg").getroot().itertext())
    assert '<c&t>"\\x01\\xff' in text and "libc.so.6" in text


def test_start_status_log_config_and_stop(box):
    assert box.ctl_json("status", status=1)["pid"] is None
    pid = box.ctl_json("start", env={"OMOS_DISK_BUDGET": "1G"})["pid"]
    assert box.ctl_json("status")["pid"] == pid and pid in box.daemon_pids()
    assert len(wait_until(lambda: box.ctl_json("log", "-n", "1")["lines"])) == 1
    config = box.ctl("config")
    assert "OMOS_DISK_BUDGET" in config.stdout and "would have disk-budget" in config.stderr
    assert box.ctl("config", "socket").stdout == f"{box.socket}\n"
    assert re.search(r"hits +0", box.ctl("stats").stdout)
    assert box.ctl_json("stop")["pid"] == pid
    wait_until(lambda: not is_running(pid))
    assert box.ctl("stop").stdout == "no daemon runs\n"


def test_doctor_passes_a_sound_setup_and_finds_faults(box):
    def levels(result):
        return {(check["name"], check["level"]) for check in json.loads(result.stdout)["checks"]}

    assert {("launch", "ok"), ("ptrace", "ok")} <= levels(box.ctl("doctor", "--json"))
    gone = box.write("gone", open("/usr/bin/true", "rb").read(), 0o755)
    box.ctl("wrap", gone, "--into", "bin", "--no-build")
    gone.unlink()
    env = {"PATH": f"{box.dir}/bin:/usr/bin", "LD_BIND_NOT": "1"}
    faults = levels(box.ctl("doctor", "--json", env=env, status=1))
    assert {("wrappers", "problem"), ("environment", "warning")} <= faults


def test_debug_stops_in_a_program_that_runs_from_its_image(box):
    require("gdb")
    commands = ["break write", "run", "backtrace", "continue"]
    options = [word for command in commands for word in ("--ex", command)]
    output = box.ctl("debug", "--batch", *options, "echo", "two  words").stdout
    assert re.search(r"^#0 .*write", output, re.MULTILINE) and "two  words\n" in output
    assert box.ctl_json("stats")["hits"] == 1


def test_tools_need_no_daemon(box):
    box.compile("int answer(void) { return 42; }", "answer.o")
    box.write("answer.omos", "(merge answer.o)")
    assert "answer" in box.ctl("nm", "answer.omos").stdout
    assert box.ctl("graph", "answer.omos", "--dot").stdout.startswith("digraph")
    box.ctl("export", "answer.omos", "-o", "out.o", "--relocatable")
    assert " T answer" in box.run("nm", "out.o").stdout
    assert "libc.so.6" in box.ctl("explain", "sort", "malloc").stdout
    assert "interpose" in json.dumps(box.ctl_json("blueprints"))
    assert not box.daemon_pids()


@pytest.mark.parametrize("name", ["p.omos", "soft", "hard", "main.c", "answer.h", "libmine.so"])
def test_map_draws_over_no_input(box, name):
    box.write("answer.h", "int answer(void);")
    box.write("main.c", '#include "answer.h"\nint main() { return answer(); }')
    box.compile("int answer(void) { return 0; }", "libmine.so")
    blueprint = box.write("p.omos", '(merge /lib/crt0.o (source "c" main.c) libmine.so /lib/libc)')
    (box.dir / "soft").symlink_to(blueprint)
    os.link(blueprint, box.dir / "hard")
    before = (box.dir / name).read_bytes()
    assert "would overwrite" in box.ctl("map", "p.omos", "--svg", name, status=125).stderr
    assert (box.dir / name).read_bytes() == before
    other = box.write("old.svg", "")
    box.ctl("map", "p.omos", "--svg", other)
    assert other.read_text().startswith("<svg")


@pytest.mark.parametrize(
    "name",
    [b"caf\xe9", "café😀\uffff".encode(), b"\xf0\x9f\x98", b"\xc0\xaf\xed\xb2\x80", b'\xe9"\\\n'],
)
def test_json_and_svg_hold_any_path(box, name):
    path = str(box.write(f"{os.fsdecode(name)}/prog", open("/usr/bin/true", "rb").read(), 0o755))

    def output(command, *words, status=0):
        text = box.ctl(command, "--json", *words, status=status, text=False).stdout
        return json.loads(text.decode("ascii"))

    shown = output("show", path)
    assert shown["executable"] == shown["cache"]["file"] == path
    assert path in [module["path"] for module in output("map", path)["modules"]]
    assert output("ls")["images"][0]["file"] == path
    assert output("profile", path)["programs"][0]["path"] == path
    assert output("wrap", path)["wrapped"][0]["program"] == path
    assert "/prog-absent: " in output("show", f"{path}-absent", status=127)["error"]
    output("pin", path)
    box.ctl("stop")
    assert output("pin")["pinned"] == [path]
    title = ElementTree.fromstring(box.ctl("map", path, "--svg", "-").stdout)[0].text
    assert title.endswith("/prog") and ("café😀" in title) == ("café" in path)


def test_a_wrong_option_under_json_is_an_object(box):
    assert box.ctl_json("map", "true", "--svg", status=125)["status"] == 125


@pytest.mark.parametrize(
    "line",
    [
        "./show",
        "show",
        " \t./show \t one  two \t",
        "./show one\r",
        "./show one\0two",
        "./show " + "x" * 300,
        "./inner a",
        "inner",
        "./env show",
        "/usr/bin/env show",
        "/usr/bin/env ./inner",
        "/usr/bin/env -S show a b",
        "/usr/bin/env show a",
        "/usr/bin/env absent",
        "/usr/bin/env --version",
        "/usr/bin/env ./plain",
    ],
)
def test_run_reads_a_first_line_as_the_kernel_does(box, line):
    shutil.copy(box.compile(ARGUMENTS, "show"), box.dir / "env")
    box.write("elsewhere/show", '#!/bin/sh\necho on PATH "$0" "$@"\n', 0o755)
    box.write("inner", "#!./show b\n", 0o755)
    box.write("plain", "echo plain\n", 0o755)
    box.write("script", f"#!{line}\n", 0o755)
    options = {"env": {"PATH": f"{box.dir}/elsewhere:/usr/bin"}, "status": None, "text": False}
    native, served = box.run("./script", "x", **options), box.ctl("run", "./script", "x", **options)
    assert (served.returncode, served.stdout) == (native.returncode, native.stdout)
    assert served.stderr == native.stderr


@pytest.mark.parametrize(
    "line, mode, status, cause",
    [
        ("/bin/sh\r", 0o755, 127, "CR LF"),
        ("sh", 0o755, 127, "its interpreter sh"),
        ("/bin/sh", 0o644, 126, "chmod +x"),
        ("./plain", 0o755, 126, "neither a program nor a script"),
        ("/" * 260 + "bin/sh", 0o755, 126, "does not fit"),
    ],
)
def test_run_refuses_a_script_that_the_kernel_refuses(box, line, mode, status, cause):
    box.write("plain", "/bin/echo\n", 0o755)
    box.write("script", f"#!{line}\necho ran\n", mode)
    with pytest.raises(OSError):
        box.run("./script")
    assert cause in box.ctl("run", "./script", status=status).stderr


def test_run_follows_as_many_scripts_as_the_kernel(box):
    box.write("s1", '#!/bin/sh\necho "$0" "$@"\n', 0o755)
    for level in range(2, 7):
        box.write(f"s{level}", f"#!./s{level - 1}\n", 0o755)
    box.write("by-env", "#!/usr/bin/env ./s5\n", 0o755)
    for script in ("./s5", "./by-env"):
        assert box.ctl("run", script).stdout == box.run(script).stdout
    assert [image["file"] for image in box.ctl_json("ls")["images"]] == ["/bin/sh"]
    with pytest.raises(OSError):
        box.run("./s6")
    assert "more than 5 levels" in box.ctl("run", "./s6", status=126).stderr
    box.write("endless", "#!/usr/bin/env ./endless\n", 0o755)
    assert "its own interpreter" in box.ctl("run", "./endless", status=126).stderr


def test_bench_says_that_a_command_fails(box):
    result = box.ctl("bench", "--runs", "2", "ls", "absent", status=1)
    assert "fails both ways, with status 2" in result.stdout
    assert "cannot access 'absent'" in result.stderr
    assert box.ctl_json("bench", "--runs", "2", "false", status=1)["status"] == 1
    wears_out = "echo >>runs; test $(wc -l <runs) -le 2"
    assert "in a later run" in box.ctl("bench", "sh", "-c", wears_out, status=125).stderr


def test_a_program_that_is_not_found_gets_its_cause(box):
    box.write("tool", "")
    assert "write ./tool" in box.ctl("run", "tool", status=127).stderr
    assert "chmod +x" in box.ctl("run", "tool", status=126, env={"PATH": box.dir}).stderr
    box.write("orphan", "#!/absent\n", 0o755)
    assert "its interpreter" in box.ctl("run", "--children", "./orphan", status=127).stderr


def test_doctor_blames_nothing_that_is_sound(box):
    require("/usr/bin/cc")
    checks = box.ctl_json("doctor", env={"OMOS_CACHE_DIR": None, "PATH": box.dir})["checks"]
    (cache,) = (check for check in checks if check["name"] == "cache")
    assert cache["detail"].startswith(f"{box.home}/.cache/omos,") and "since" not in cache["detail"]
    assert "compiler" not in [check["name"] for check in checks]
