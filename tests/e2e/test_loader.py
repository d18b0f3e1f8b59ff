"""The loader's forms, guards and fallbacks, with no daemon or with a scripted one."""

import os
import shutil
import socket
import struct
import threading

import pytest
from daemon_rig import FELL_BACK, IMAGE, IS_LOADER, LAUNCH, MAGIC, MISS, REFUSED, VERSION, WAIT
from harness import NOBODY, quoted, require, skip

LAX = {"OMOS_STRICT": None}
ARGUMENTS = "#include <stdio.h>\nint main(int n, char** v) { while (*v) puts(*v++); }"
CHANGES_BEHAVIOUR = '(hide "^puts$" /bin/echo)'


@pytest.fixture
def alone(box):
    """A sandbox whose loader has no omosd beside it."""
    (box.dir / "prefix/bin").mkdir(parents=True)
    box.omos = shutil.copy(box.omos, box.dir / "prefix/bin/omos")
    box.env["PATH"] = f"{box.dir}/prefix/bin:/usr/bin:/bin"
    del box.env["OMOS_STRICT"]
    return box


class ScriptedDaemon:
    """Answers each launch request with the next (message, regions); None is silence."""

    def __init__(self, path, *answers):
        self.answers, self.requests = list(answers), []
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(path))
        self.listener.listen()
        self.thread = threading.Thread(target=self.serve)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        # Connections that are already queued are still served.
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()

    def serve(self):
        while True:
            try:
                connection = self.listener.accept()[0]
            except OSError:
                return
            with connection:
                try:
                    self.converse(connection)
                except OSError:
                    continue

    def converse(self, connection):
        while request := connection.recv(65536):
            verb, flags = struct.unpack_from("<II", request, 8)
            self.requests.append((verb, flags, request[56:].decode().split("\0")[:-1]))
            if verb == LAUNCH and self.answers and (answer := self.answers.pop(0)):
                with open(os.memfd_create("inputs"), "rb") as no_inputs:
                    socket.send_fds(connection, [answer[0]], [*answer[1], no_inputs.fileno()])


def reply(outcome, body=b"\0\0\0", status=126, regions=(), version=VERSION):
    return struct.pack("<6I", MAGIC, version, outcome, 0, status, len(regions)) + body, regions


def image(region, status, address=0x2000_0000, size=4096, unset=b""):
    """An image whose one mapping holds code that exits with `status`."""
    os.pwrite(region, b"\xbf" + struct.pack("<I", status) + b"\xb8\xe7\0\0\0\x0f\x05", 0)
    strings = (b"name\0path\0" + unset).ljust(64, b"\0")
    manifest = struct.pack("<12I16Q", 0, 1, *[0] * 6, len(strings), *[0] * 10, address, *[0] * 8)
    mapping = struct.pack("<QQIHBB", address, size, 0, 0, 5, 0)
    return reply(IMAGE, manifest + mapping + strings, regions=[region])


@pytest.fixture
def region(box):
    with open(box.dir / "region", "w+b") as file:
        yield file.fileno()


def test_is_a_small_static_pie_without_relocations(box):
    for program in (box.omos, box.prefix / "libexec/omos/launcher"):
        box.run(require("strip"), program, "-o", "stripped")
        assert (box.dir / "stripped").stat().st_size <= 32768
        report = box.run(require("readelf"), "-hldrW", program).stdout
        assert "DYN (" in report and "There are no relocations" in report
        assert "INTERP" not in report and "NEEDED" not in report and "RWE" not in report


def test_mistakes_on_the_command_line(alone):
    assert "usage" in alone.run(alone.omos, status=125).stderr
    assert "unknown option --fast" in alone.run(alone.omos, "--fast", "x", status=125).stderr
    assert "needs a value" in alone.run(alone.omos, "--argv0", status=125).stderr
    assert "--argv0" in alone.run(alone.omos, "--help").stdout
    assert "absent: No such file" in alone.launch("absent", status=127).stderr
    assert "/absent: No such file" in alone.run(alone.blueprint("/absent"), status=127).stderr
    alone.write("truncated", b"\x7fELF" + b"\2" * 60, 0o755)
    assert "Exec format error" in alone.launch("truncated", status=126).stderr


@pytest.mark.parametrize(
    "text",
    [
        "/bin/echo",
        '"/bin/ech\\157"',
        '; a (comment\r\n"/bin/\\x65cho" ; another\r\n',
        '(specialize "no-hugepages"(specialize\n"no-direct-calls" /bin/echo;)\n))',
    ],
)
def test_recognises_a_harmless_blueprint(alone, text):
    assert alone.run(alone.blueprint(text), "a", "b").stdout == "a b\n"
    assert alone.launch(alone.write("marked", "\ufeff" + text), "a").stdout == "a\n"


def test_recognises_a_name_with_a_backslash_and_a_zero(alone):
    (alone.dir / "echo\\0").symlink_to("/bin/echo")
    assert alone.run(alone.blueprint(r'"echo\\0"'), "a").stdout == "a\n"


@pytest.mark.parametrize(
    "text",
    [
        CHANGES_BEHAVIOUR,
        '(specialize "verified" (list "sha256" "00") /bin/echo)',
        '(specialize "no-hugepages" /bin/echo',
        "/bin/echo /bin/echo",
        '"/bin/echo\\0"',
        "program.omos",
        "",
    ],
)
def test_never_runs_the_original_for_another_blueprint(alone, text):
    for variables in ({}, {"OMOS_DISABLE": "1"}, {"LD_DEBUG": "help"}):
        result = alone.run(alone.blueprint(text), "ran", status=125, env=variables)
        assert result.stdout == "" and "cannot run without an image" in result.stderr


def test_a_shell_script_is_no_blueprint(alone):
    assert alone.launch(alone.write("script", "#!/bin/sh\n/bin/echo"), status=125).stdout == ""


def test_a_namespace_root_shadows_a_name(alone):
    script = alone.blueprint("/bin/echo")
    alone.write("root/bin/echo.omos", CHANGES_BEHAVIOUR)
    alone.run(script, status=125, env={"OMOS_PATH": f"/absent:{alone.dir}/root"})
    alone.write("prefix/share/omos/blueprints/bin/echo.omos", "/bin/false")
    alone.run(script, status=1)


@pytest.mark.parametrize("served", [False, True])
def test_forms_of_the_first_line(request, served):
    box = request.getfixturevalue("shared_box" if served else "alone")
    program = str(box.compile(ARGUMENTS, "arguments"))

    def arguments(*command):
        return box.run(*command).stdout.splitlines()

    inner = box.blueprint(quoted(program), "inner")
    assert arguments(inner, inner) == [program, str(inner)]
    assert arguments(box.omos, inner, box.omos) == [program, str(box.omos)]
    assert arguments(box.omos, "./arguments", "a") == ["./arguments", "a"]
    assert arguments(box.omos, "--argv0", "-name", inner, "a") == ["-name", "a"]
    by_env = box.write("by-env", f"#!/usr/bin/env omos\n{quoted(program)}", 0o755)
    assert arguments(by_env, "a") == [program, "a"]
    named = box.write("named", f"#!{box.omos} inner\r\n/bin/false", 0o755)
    assert arguments(named, "a") == [program, "a"]
    for interpreter in (inner, named):
        script = box.write("script", f"#!{interpreter} -x\n", 0o755)
        assert arguments(script, "a") == [program, "-x", str(script), "a"]

    box.blueprint("../arguments", "real/relative")
    (box.dir / "far/away").mkdir(parents=True)
    (box.dir / "far/away/link").symlink_to("../../real/relative")
    assert arguments("far/away/link", "a") == ["../arguments", "a"]
    with open(inner) as file:
        by_descriptor = box.launch(f"/dev/fd/{file.fileno()}", pass_fds=[file.fileno()])
    assert by_descriptor.stdout == program + "\n"


@pytest.mark.parametrize("served", [False, True])
def test_launcher_keeps_a_name_that_is_not_its_own(request, served):
    box = request.getfixturevalue("shared_box" if served else "alone")
    program = str(box.compile(ARGUMENTS, "arguments"))
    template = (box.prefix / "libexec/omos/launcher").read_bytes()
    loader, text = os.fsencode(box.omos), quoted(program).encode()
    footer = struct.pack("<IIQ8s", len(loader), len(text), 1, b"OMOSLNCH")
    launcher = box.write("bin/tool", template + loader + text + footer, 0o755)

    def name_for(name, path="/bin"):
        result = box.run(name, "a", executable=launcher, env={"PATH": path})
        return result.stdout.removesuffix("\na\n")

    assert name_for("-tool") == "-tool"
    assert name_for("tool") == "tool"
    assert name_for("tool", f"/bin:{box.dir}/bin") == program
    assert name_for("bin/tool") == program
    by_descriptor = "import os; os.execve(os.open('bin/tool', os.O_RDONLY), ['x'], os.environ)"
    assert box.run(require("python3"), "-c", by_descriptor).stdout == "x\n"
    assert "no blueprint" in box.run(box.write("bare", template, 0o755), status=125).stderr


def test_a_long_name_stays_next_to_the_other_arguments(shared_box):
    box = shared_box
    name = "/usr/bin" + "/." * 1900 + "/cat"
    box.blueprint(name, "c")
    # Without randomization no gap lies below the strings, so the vectors have to move.
    fixed = [require("setarch"), "-R"]
    if box.run(*fixed, "true", status=None).returncode != 0:
        skip("address randomization cannot be switched off")
    shown = box.run(*fixed, "./c", "/proc/self/cmdline", "/proc/self/environ").stdout
    assert shown.split("\0")[:3] == [name, "/proc/self/cmdline", "/proc/self/environ"]
    assert shown.split("\0")[3:-1] == [f"{k}={v}" for k, v in box.environment().items()]


def test_request_holds_only_keyed_variables(alone, region):
    variables = {"LD_LIBRARY_PATH": "/a", "LD_RUN_PATH": "/b", "MALLOC_ARENA_MAX": "1"}
    with ScriptedDaemon(alone.socket, image(region, 42)) as daemon:
        alone.launch("./x", status=42, env=variables | {"OMOS_STRICT": "1"})
    strings = [f"{alone.dir}/x", str(alone.dir), "LD_LIBRARY_PATH=/a", "MALLOC_ARENA_MAX=1"]
    assert daemon.requests == [(LAUNCH, IS_LOADER | WAIT, strings)]


def test_asks_again_when_a_variable_is_set_against_the_image(alone, region):
    answers = image(region, 42, unset=b"A\0B\0C\0"), image(region, 42)
    with ScriptedDaemon(alone.socket, *answers) as daemon:
        alone.launch("/x", status=42, env={"C": "", "A": "1", "OMOS_STRICT": "1"})
    assert daemon.requests[1][2][2:] == ["OMOS_SET=A", "OMOS_SET=C"]


def test_a_miss_falls_back_or_waits(alone, region):
    with ScriptedDaemon(alone.socket, reply(MISS), image(region, 42)) as daemon:
        alone.run(alone.blueprint(CHANGES_BEHAVIOUR), status=42)
        assert [request[:2] for request in daemon.requests] == [
            (LAUNCH, IS_LOADER),
            (LAUNCH, IS_LOADER | WAIT),
        ]
        daemon.answers.append(reply(MISS))
        alone.launch("/bin/false", status=1)


def test_a_refusal_names_its_fallback_or_status(alone):
    script = alone.blueprint("(let ((e /bin/echo)) e)")
    harmless = reply(REFUSED, b"why\0/bin/echo\0echo\0")
    with ScriptedDaemon(alone.socket, harmless, harmless, reply(REFUSED, b"gone\0\0\0", 127)):
        assert alone.run(script, "a").stdout == "a\n"
        assert alone.run(script, status=126, env={"OMOS_STRICT": "1"}).stderr == "omos: why\n"
        assert alone.run(script, status=127).stderr == "omos: gone\n"


def test_a_silent_daemon_is_left(alone):
    with ScriptedDaemon(alone.socket, None) as daemon:
        assert alone.launch("/bin/echo", "a").stdout == "a\n"
    assert [request[0] for request in daemon.requests] == [LAUNCH, FELL_BACK]


@pytest.mark.parametrize(
    "fault, complaint",
    [
        ("short manifest", "damaged manifest"),
        ("short region", "cache is damaged"),
        ("no region", "enough files"),
        ("bad address", "cannot be mapped"),
    ],
)
def test_an_unusable_image_is_not_entered(alone, region, fault, complaint):
    answer = {
        "short manifest": (image(region, 42)[0][:120], [region]),
        "short region": image(region, 42, size=8192),
        "no region": (image(region, 42)[0], []),
        "bad address": image(region, 42, address=1 << 60),
    }[fault]
    with ScriptedDaemon(alone.socket, answer, answer):
        assert complaint in alone.launch("/bin/ls", status=125, env={"OMOS_STRICT": "1"}).stderr
        assert alone.launch("/bin/ls", "/proc/self/fd").stdout == "0\n1\n2\n3\n"


def test_one_free_descriptor_is_enough_to_fall_back(alone, region):
    limited = "sh", "-c", 'ulimit -n 4; exec "$@"', "sh"
    with ScriptedDaemon(alone.socket, image(region, 42), reply(MISS), reply(MISS)):
        for _ in range(2):
            assert alone.run(*limited, alone.omos, "/bin/echo", "a").stdout == "a\n"
        changed = alone.run(*limited, alone.blueprint(CHANGES_BEHAVIOUR), status=125)
    assert "enough files" in changed.stderr


def test_another_version_is_not_believed(alone, region):
    message, regions = image(region, 42)
    newer = message[:4] + struct.pack("<I", VERSION + 1) + message[8:], regions
    with ScriptedDaemon(alone.socket, *[newer] * 4):
        alone.launch("/bin/false", status=1)


@pytest.mark.parametrize("owned", ["folder", "socket", "region"])
def test_what_another_user_owns_is_refused(alone, region, owned):
    if os.geteuid() != 0:
        skip("only root can give files away")
    paths = {"folder": alone.socket.parent, "socket": alone.socket, "region": alone.dir / "region"}
    with ScriptedDaemon(alone.socket, image(region, 42), image(region, 42)):
        os.chown(paths[owned], NOBODY, NOBODY)
        assert (
            "another user" in alone.launch("/bin/true", status=125, env={"OMOS_STRICT": 1}).stderr
        )
        alone.launch("/bin/true")


def test_a_daemon_of_another_user_is_refused(user_box, region):
    if not user_box.user:
        skip("only root can be two users")
    with ScriptedDaemon(user_box.socket, image(region, 42)) as daemon:
        os.chown(user_box.socket, NOBODY, NOBODY)
        assert "another user" in user_box.launch("/bin/true", status=125).stderr
    assert daemon.requests == []


def test_variables_that_rule_an_image_out(alone, region):
    with ScriptedDaemon(alone.socket, image(region, 42)) as daemon:
        assert "libc.so" in alone.launch("/bin/true", env={"LD_TRACE_LOADED_OBJECTS": 1}).stdout
        alone.launch("/bin/true", env={"OMOS_DISABLE": 1, "OMOS_STRICT": 1})
        alone.launch("/bin/true", env={"LD_LIBRARY_PATH": "/x:" * 20000})
        strict = {"LD_AUDIT": "", "OMOS_STRICT": 1}
        assert "LD_AUDIT" in alone.launch("/bin/true", status=125, env=strict).stderr
    assert {request[0] for request in daemon.requests} == {FELL_BACK}


def test_starting_the_daemon_leaves_no_trace(box):
    program = box.compile(r"""
        #include <fcntl.h>
        #include <signal.h>
        #include <stdio.h>
        #include <sys/wait.h>
        int main() {
          sigset_t pending;
          sigpending(&pending);
          printf("%d %d", sigismember(&pending, SIGCHLD), waitpid(-1, 0, WNOHANG | __WALL));
          for (int fd = 3; fd < 300; fd++) if (fcntl(fd, F_GETFD) >= 0) printf(" fd %d", fd);
        }""")
    # The output's pipes reach their end only if the daemon has let go of them.
    assert box.run("env", "--block-signal=CHLD", box.omos, program).stdout == "0 -1"
    assert box.ctl_json("stats")["builds"] == 1


def test_finds_the_default_socket_and_a_long_one(box):
    runtime = box.dir / ("long" * 30)
    runtime.mkdir(mode=0o700)
    for place in (
        {"OMOS_SOCKET": None, "XDG_RUNTIME_DIR": runtime},
        {"OMOS_SOCKET": runtime / "s"},
    ):
        box.launch("/bin/true", env=place)
        box.launch("/bin/true", env=place)
        assert box.ctl_json("stats", env=place)["this_daemon"]["hits"] >= 1
        box.ctl("stop", env=place)


def test_the_heap_follows_a_program_at_a_fixed_address(shared_box):
    source = """#include <stdio.h>
        #include <stdlib.h>
        extern char end[];
        int main() { char* p = malloc(1); printf("%d", p > end && (unsigned long)p >> 32 == 0); }"""
    program = shared_box.compile(source, "low", "-no-pie")
    assert shared_box.same_as_native(program).stdout == "1"
