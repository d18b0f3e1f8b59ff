"""Runs the staged OMOS in scratch folders, for the scenarios and the benchmarks.

def test_greeting(box):
    hello = box.compile('#include <stdio.h>\\nint main() { puts("hi"); }')
    assert box.same_as_native(hello).stdout == "hi\\n"
    assert box.ctl_json("stats")["builds"] == 1
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ.get("OMOS_TEST_PREFIX", ROOT / "build/dev/stage")).resolve()
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
NOBODY = 65534
TIMEOUT = 300  # seconds for one command: generous, since the machine may be busy


def skip(reason):
    """Skips the running test; pytest understands unittest's exception."""
    raise unittest.SkipTest(reason)


def require(program):
    """The path of a system program or file. Skips the test where it is missing."""
    path = program if "/" in str(program) else shutil.which(program, path=SYSTEM_PATH)
    if not path or not os.path.exists(path):
        skip(f"{program} is not installed")
    return str(path)


def tracer(*options):
    """strace, for a program of OMOS's. A sanitizer build's leak check cannot run under it."""
    return require("strace"), "-E", "LSAN_OPTIONS=detect_leaks=0", *options


def wait_until(condition, what="the condition", timeout=120):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def quoted(text):
    """A path or other text as a blueprint string."""
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def with_fixed_addresses(file):
    """The text of a blueprint for a program whose addresses are those that omosctl reports."""
    return f'(specialize "fixed-addresses" {quoted(file)})'


def is_running(pid):
    """The first thread is a zombie while the others still hold the process's files."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
        return state not in "ZX" or len(os.listdir(f"/proc/{pid}/task")) > 1
    except (OSError, IndexError):
        return False


class Sandbox:
    """A scratch folder `dir`, and an environment `env` that keeps OMOS strict and inside it."""

    def __init__(self, daemon_of=None, unprivileged=False, prefix=PREFIX):
        self.root = Path(tempfile.mkdtemp(prefix="omos-test-")).resolve()
        self.dir = self.root / "work"
        self.home = self.root / "home"
        self.socket = daemon_of.socket if daemon_of else self.root / "run/socket"
        self.cache = daemon_of.cache if daemon_of else self.root / "cache"
        self.user = NOBODY if unprivileged and os.geteuid() == 0 else None
        self.prefix = Path(prefix)
        for folder in (self.dir, self.home, self.root / "run"):
            folder.mkdir(mode=0o700)
        if self.user:
            # The checkout may lie where only root can go.
            self.prefix = Path(shutil.copytree(prefix, self.root / "prefix", symlinks=True))
            for path in (self.root, *self.root.rglob("*")):
                os.lchown(path, self.user, self.user)
        self.omos, self.omosd, self.omosctl = (
            self.prefix / "bin" / name for name in ("omos", "omosd", "omosctl")
        )
        self.ld = self.prefix / "libexec/omos/ld"
        self.env = {
            "PATH": f"{self.prefix}/bin:{SYSTEM_PATH}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OMOS_SOCKET": str(self.socket),
            "OMOS_CACHE_DIR": str(self.cache),
            "OMOS_STRICT": "1",
        }
        self.env |= {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        self.kill_daemons()
        subprocess.run(["chmod", "-R", "u+rwX", self.root], capture_output=True)
        shutil.rmtree(self.root, ignore_errors=True)

    # Files

    def write(self, name, content, mode=0o644):
        """Writes text or bytes to `name` in the scratch folder, and returns its path."""
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        if self.user:
            for owned in (path, *(p for p in path.parents if self.dir in p.parents)):
                os.lchown(owned, self.user, self.user)
        return path

    def blueprint(self, text, name="program.omos"):
        """Writes an executable blueprint script."""
        return self.write(name, f"#!{self.omos}\n{text}\n", 0o755)

    def compile(self, source, name="program", *flags, lang="c", compiler=None):
        """Compiles a string of "c", "c++" or "asm" into `name`: NAME.o is an object, NAME.so[.N]
        a shared library, and anything else a program. `flags` follow the source."""
        suffix = {"c": ".c", "c++": ".cc", "asm": ".S"}[lang]
        file = self.write(f"{name}{suffix}", source + "\n")
        kind = []
        if name.endswith(".o"):
            kind = ["-c"]
        elif name.endswith(".so") or ".so." in name:
            kind = ["-shared", "-fPIC"]
        compiler = require(compiler or ("g++" if lang == "c++" else "gcc"))
        self.run(compiler, *kind, file, "-o", self.dir / name, *flags)
        return self.dir / name

    # Commands

    def environment(self, changes=None):
        """`env` with some changes; the value None removes a variable."""
        return {k: str(v) for k, v in (self.env | (changes or {})).items() if v is not None}

    def _options(self, env, options):
        defaults = {"cwd": self.dir, "env": self.environment(env)}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        if options.get("text", True):
            defaults |= {"text": True, "errors": "surrogateescape"}
        if self.user:
            defaults |= {"user": self.user, "group": self.user, "extra_groups": []}
        return defaults | {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options

    def run(self, *command, status=0, env=None, timeout=TIMEOUT, **options):
        """Runs a command to its end and asserts its `status`, unless that is None.
        Other options are those of subprocess.run."""
        command = [os.fspath(word) if isinstance(word, Path) else word for word in command]
        result = subprocess.run(command, timeout=timeout, **self._options(env, options))
        assert status is None or result.returncode == status, (
            f"{command[:20]} gave status {result.returncode}, not {status}\n"
            f"stdout: {result.stdout}\nstderr: {result.stderr}"
        )
        return result

    def start(self, *command, env=None, **options):
        """Starts a command and returns its Popen. It is killed when the sandbox closes."""
        self._started.append(subprocess.Popen(command, **self._options(env, options)))
        return self._started[-1]

    def launch(self, file, *arguments, **options):
        """Runs `omos FILE ARG...`."""
        return self.run(self.omos, file, *arguments, **options)

    def ctl(self, *arguments, **options):
        return self.run(self.omosctl, *arguments, **options)

    def ctl_json(self, command, *arguments, **options):
        return json.loads(self.ctl(command, "--json", *arguments, **options).stdout)

    def same_as_native(self, program, *arguments, status=0, **options):
        """Runs a program by execve and from an image, and asserts equal output and status."""
        native = self.run(program, *arguments, status=status, **options)
        image = self.launch(program, *arguments, status=None, **options)
        assert image.stderr == native.stderr
        assert image.stdout == native.stdout
        assert image.returncode == native.returncode
        return image

    # The daemon

    def daemon_pids(self):
        """The daemons and build workers whose socket or cache lies in this sandbox."""
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                name = os.path.basename(os.readlink(process / "exe")).removesuffix(" (deleted)")
                if name == "omosd" and self._holds(process):
                    pids.append(int(process.name))
        return pids

    def _holds(self, process):
        inside = f"{self.root}/"
        variables = (process / "environ").read_text(errors="replace").split("\0")
        for name in ("OMOS_SOCKET", "XDG_RUNTIME_DIR"):
            for variable in variables:
                if variable.startswith(f"{name}="):
                    return variable.startswith(f"{name}={inside}")
        return any(os.readlink(fd).startswith(inside) for fd in (process / "fd").iterdir())

    def kill_daemons(self):
        while pids := self.daemon_pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, pids)), "the daemon to end")

    def log_tail(self, lines=30):
        logs = [*self.cache.glob("*.log"), *self.socket.parent.glob("*.log")]
        with contextlib.suppress(OSError):
            text = "".join(log.read_text(errors="replace") for log in logs)
            return "\n".join(text.splitlines()[-lines:])
        return ""
