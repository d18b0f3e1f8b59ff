"""The installed copy, the Debian package, the systemd units, manual pages and completion."""

import re
import shutil
import socket
import sys

import pytest
from daemon_rig import is_sanitized_program
from harness import PREFIX, ROOT, Sandbox, require
from linking import needed

GREETING = r"""#!/usr/bin/env omos
(merge /lib/crt0.o (source "c" "int puts(const char*); int main() { puts(\"hi\"); }") /lib/libc)
"""


def assert_stands_alone(prefix):
    """An ordinary user can work with a copy of `prefix`, which loads nothing from the checkout."""
    with Sandbox(prefix=prefix, unprivileged=True) as user:
        inspect = user.prefix / "libexec/omos/inspect"
        assert "libc.so.6" in user.run(inspect, user.omosd).stdout
        for program in (user.omosd, user.omosctl, user.ld, inspect):
            if not needed(user, program):
                continue
            for library in re.findall(r"=> (\S+)", user.run("ldd", program).stdout):
                assert library.startswith((f"{user.prefix}/", "/lib/", "/usr/lib/")), library
        user.ctl("wrap", "echo", "--into", "bin")
        assert user.run("bin/echo", "hi").stdout == "hi\n"
        assert user.run(user.write("greet", GREETING, 0o755)).stdout == "hi\n"


def notices_in(prefix):
    """For each work in the copyright file: the files that hold it, and the text of its licence."""
    text = (prefix / "share/doc/omos/copyright").read_text()
    parts = re.split(r"^==== (\S+), in (.*) ====$", text, flags=re.MULTILINE)
    return {n: (f.split(), t) for n, f, t in zip(parts[1::3], parts[2::3], parts[3::3])}


def without_notice(prefix):
    """The bundled libraries, and the well-known works compiled into any file, that lack a notice."""
    notices = {
        name: files
        for name, (files, text) in notices_in(prefix).items()
        if re.search("permission|redistribution|licen[sc]e|public domain", text, re.IGNORECASE)
        and "MISSING" not in text
    }
    bundled = {str(path.relative_to(prefix)) for path in prefix.glob("lib/omos/*.so*")}
    covered = {file for files in notices.values() for file in files}
    lacking = {file for file in bundled - covered if "libomos" not in file}
    # How each shows in the names of C++ types.
    marks = {"Boost": b"N5boost", "CLI11": b"N3CLI", "spdlog": b"6spdlog"}
    marks |= {"nlohmann-json": b"8nlohmann", "tcb-span": b"N3tcb"}
    marks |= {"JsonCpp": b"N4Json", "protobuf": b"N6google8protobuf", "RE2": b"N3re2"}
    for path in [
        *prefix.glob("bin/*"),
        *prefix.glob("libexec/omos/*"),
        *prefix.glob("lib/**/*.so*"),
    ]:
        content, file = path.read_bytes(), str(path.relative_to(prefix))
        lacking |= {
            f"{name} in {file}"
            for name, mark in marks.items()
            if mark in content and not file.startswith(tuple(notices.get(name, [])))
        }
    return lacking


def install(box, prefix):
    box.run(ROOT / "scripts/copy-stage.sh", PREFIX, prefix, prefix)
    return prefix


def test_an_installed_copy_stands_alone(box):
    prefix = install(box, box.dir / "prefix")
    unit = (prefix / "share/systemd/user/omosd.service").read_text()
    assert f'ExecStart="{prefix}/bin/omosd"' in unit
    assert (prefix / "share/doc/omos/docs/reference/commands.md").exists()
    assert without_notice(prefix) == set()
    assert_stands_alone(prefix)


def test_only_inspect_loads_lief(box):
    programs = [*PREFIX.glob("bin/*"), *PREFIX.glob("libexec/omos/*")]
    assert [p.name for p in programs if "libLIEF.so" in needed(box, p)] == ["inspect"]


def test_omosctl_loads_no_library_and_so_no_audit_module(box):
    if is_sanitized_program(box.omosctl):
        pytest.skip("sanitizers need ld.so")
    assert box.ctl("--version", env={"LD_AUDIT": "/absent.so"}).stderr == ""


def test_every_listed_notice_has_its_text():
    notices = notices_in(PREFIX)
    assert [name for name, (_, text) in notices.items() if "MISSING" in text] == []
    assert "Apache License" in notices["LIEF"][1] and "Gabi Melman" in notices["spdlog"][1]
    assert "Kohlhoff" in notices["Boost"][1] and "Permission is hereby" in notices["Boost"][1]
    assert "University of Illinois" in notices["LLVM"][1]


def test_a_missing_notice_is_found_and_stops_the_package(box):
    prefix = shutil.copytree(PREFIX, box.dir / "prefix", symlinks=True)
    box.write("prefix/lib/omos/libnew.so.1", "")
    assert without_notice(prefix) == {"lib/omos/libnew.so.1"}
    env = {"MESON_INSTALL_DESTDIR_PREFIX": prefix}
    result = box.run(ROOT / "packaging/notices.sh", box.dir / "no-conda", env=env)
    assert "the licence of mbedtls is not installed" in result.stderr
    assert "lib/omos/libmbedcrypto.so.16" in without_notice(prefix)
    refusal = box.run(ROOT / "scripts/make-deb.sh", prefix, box.dir, status=1).stderr
    assert "conda:mbedtls" in refusal and not list(box.dir.glob("*.deb"))


def test_the_debian_package_stands_alone(box):
    require("dpkg-shlibdeps")
    deb = box.run(ROOT / "scripts/make-deb.sh", PREFIX, box.dir).stdout.strip()
    depends = box.run("dpkg-deb", "--field", deb, "Depends").stdout
    assert "libsqlite3-0" in depends and "lief" not in depends.lower()
    box.run("dpkg-deb", "--extract", deb, "unpacked")
    assert (box.dir / "unpacked/usr/share/man/man1/omosctl.1.gz").exists()
    assert without_notice(box.dir / "unpacked/usr") == set()
    assert_stands_alone(box.dir / "unpacked/usr")


def test_the_daemon_serves_the_sockets_that_the_unit_describes(box):
    """Plays systemd's part: listens, runs the unit's commands, and passes the descriptors."""
    runtime = box.socket.parent
    (runtime / "omos").mkdir(mode=0o700)
    box.env["XDG_RUNTIME_DIR"] = str(runtime)
    del box.env["OMOS_SOCKET"]

    def setting(unit, name):
        text = (PREFIX / "lib/systemd/user" / unit).read_text()
        value = re.search(f"^{name}=(.*)", text, re.MULTILINE)[1]
        return value.replace("%t", str(runtime)).replace("$$", "$").replace("/usr", str(PREFIX))

    launch = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    control = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    with launch, control:
        for listener, name in ((launch, "ListenSequentialPacket"), (control, "ListenStream")):
            listener.bind(setting("omosd.socket", name))
            listener.listen()
        box.run("sh", "-c", setting("omosd.socket", "ExecStartPost"))
        activate = """import os, shlex, sys
copies = [os.dup2(int(fd), 100 + i) for i, fd in enumerate(sys.argv[2:])]
for i, copy in enumerate(copies): os.dup2(copy, 3 + i)
os.closerange(5, 102)
command = shlex.split(sys.argv[1])
os.execve(command[0], command, os.environ | {"LISTEN_FDS": "2", "LISTEN_PID": str(os.getpid())})
"""
        descriptors = [launch.fileno(), control.fileno()]
        service = setting("omosd.service", "ExecStart")
        for _ in range(2):  # the sockets outlast a daemon
            daemon = box.start(
                sys.executable,
                "-c",
                activate,
                service,
                *map(str, descriptors),
                pass_fds=descriptors,
            )
            assert box.ctl_json("status")["pid"] == daemon.pid
            assert box.launch("/usr/bin/echo", "hi").stdout == "hi\n"
            box.ctl("stop")
            assert daemon.wait(120) == 0


@pytest.mark.parametrize("name", ["omos", "omosd", "omosctl"])
def test_manual_pages_render_without_warnings(box, name):
    require("groff")
    page = PREFIX / f"share/man/man1/{name}.1"
    result = box.run("groff", "-man", "-ww", "-Tutf8", "-P-cbou", page)
    assert result.stderr == "" and "SEE ALSO" in result.stdout


@pytest.mark.parametrize(
    "line, expected",
    [("rer", "rerandomize"), ("wrap --in", "--into"), ("run --with interp", "interpose")],
)
def test_bash_completion(box, line, expected):
    script = """source "$0"; COMP_WORDS=(omosctl "$@"); COMP_CWORD=$#
        _omosctl omosctl "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    completion = PREFIX / "share/bash-completion/completions/omosctl"
    assert box.run("bash", "-c", script, completion, *line.split()).stdout == f"{expected}\n"


def test_zsh_completion_offers_a_command_its_options(box):
    script = """_arguments() { print -l -- "$@" }; words=(omosctl wrap --); CURRENT=3
        complete() { source $1 }; complete $1"""
    completion = PREFIX / "share/zsh/vendor-completions/_omosctl"
    offered = box.run(require("zsh"), "-f", "-c", script, "zsh", completion).stdout
    assert "*--into[" in offered and "--children" not in offered


def test_dev_run_installs_only_a_missing_program_of_the_suite(box):
    box.write("tools/cmake", "#!/bin/sh\n", 0o755)
    (box.dir / "tools/grep").symlink_to("/usr/bin/grep")
    script = """source "$0"; need_debian() { echo "$@"; }; PATH=$PWD/tools
        for name in clang-14 cmake clang unlisted --help; do need_program $name; done"""
    assert box.run("bash", "-c", script, ROOT / "scripts/common.sh").stdout == "clang-14\n"


def apt_requests(box, installed, succeeds=True):
    """What `./dev` asks of a mock apt-get for a build, where just these packages are installed."""
    listing = "".join(f"installed {package}\\n" for package in installed)
    box.write("tools/dpkg-query", f"#!/bin/sh\nprintf '{listing}'\n", 0o755)
    box.write(
        "tools/apt-get", f'#!/bin/sh\necho "$@" >>requests\nexit {int(not succeeds)}\n', 0o755
    )
    script = """source "$0"; as_root() { "$@"; }; install_conda() { :; }; PATH=$PWD/tools:$PATH
        need build"""
    result = box.run("bash", "-c", script, ROOT / "scripts/common.sh", status=int(not succeeds))
    requests = [line.split() for line in (box.dir / "requests").read_text().splitlines()]
    return [words for words in requests if "install" in words], result.stderr


@pytest.mark.parametrize(
    "installed, wanted",
    [
        ([], ["libboost-dev"]),
        (["libboost-dev", "libboost1.74-dev"], []),
        (["libboost1.81-dev"], []),
    ],
)
def test_dev_builds_with_the_boost_that_is_there(box, installed, wanted):
    (request,), _ = apt_requests(box, installed)
    assert "meson" in request
    assert [word for word in request if "boost" in word] == wanted


def test_dev_never_lets_apt_remove_a_package(box):
    requests, message = apt_requests(box, [], succeeds=False)
    assert len(requests) == 2 and all("--no-remove" in request for request in requests)
    assert "apt-get install --no-remove" in message


def test_dev_installs_from_conda_forge_with_its_own_client(box):
    """The virtual environment is a mock. A conda program on PATH must not be needed."""
    for client in ("micromamba", "mamba", "conda"):
        box.write(f"tools/{client}", "#!/bin/sh\nexit 1\n", 0o755)
    box.write("venv/bin/python", '#!/bin/sh\necho "$@" >>requests\n', 0o755)
    box.write("deps/conda-meta/present-1-h0_0.json", "{}")
    script = """source "$0"; PATH=$PWD/tools:$PATH venv=$PWD/venv deps=$PWD/deps
        mkdir -p "venv/lib/python3/site-packages/${rattler/==/-}.dist-info"
        need_conda present=1=h0_0; need_conda present=1=h0_0 absent=2=h0_0"""
    box.run("bash", "-c", script, ROOT / "scripts/common.sh")
    request = (box.dir / "requests").read_text()
    assert request == f"-I {ROOT}/scripts/install_conda.py {box.dir}/deps absent=2=h0_0\n"


def test_dev_fetches_the_licences_that_an_existing_folder_lacks(box):
    script = """source "$0"; deps=$PWD/deps; install_conda() { printf '%s\\n' "${@:3}"; }
        need_licences"""
    wanted = box.run("bash", "-c", script, ROOT / "scripts/common.sh").stdout.split()
    assert {"liblief", "mbedtls", "spdlog"} <= {spec.split("=")[0] for spec in wanted}
    assert all(spec.count("=") == 2 for spec in wanted)
    for spec in wanted[1:]:
        box.write(f"deps/share/licenses/{spec}.txt", "text")
    assert box.run("bash", "-c", script, ROOT / "scripts/common.sh").stdout.split() == wanted[:1]
