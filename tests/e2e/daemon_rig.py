"""What the daemon's tests and benchmarks share: a raw client, ways to harm a cache, and a program
whose library can be replaced by any of many versions of equal size."""

import contextlib
import fcntl
import os
import select
import resource
import shutil
import socket
import struct
import subprocess
import time
from pathlib import Path

from harness import is_running, skip, wait_until

MAGIC, VERSION = 0x534F4D4F, 4
LAUNCH, FELL_BACK = range(2)
WAIT, IN_JOB, RECHECK, COUNTED, CHANGES_BEHAVIOUR, IS_LOADER = 1, 2, 4, 8, 16, 128
IMAGE, MISS, REFUSED, OTHER_VERSION = range(4)
LENIENT = {"OMOS_STRICT": None}


def root_identity():
    root = os.open("/", os.O_PATH)
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/self/fdinfo/{root}").read_text().splitlines()
    )
    os.close(root)
    status = os.stat("/")
    device = os.major(status.st_dev) << 32 | os.minor(status.st_dev)
    return int(fields["mnt_id"]), device, status.st_ino


def request(file, flags=0, variables=(), version=VERSION, root=None):
    """A launch request, as proto/launch.h lays it out."""
    stack = resource.getrlimit(resource.RLIMIT_STACK)[0] % 2**64
    header = struct.pack(
        "<6I4Q", MAGIC, version, LAUNCH, flags, 0, len(variables), *(root or root_identity()), stack
    )
    return header + b"".join(os.fsencode(text) + b"\0" for text in (file, "/", *variables))


def connect(box, control=False):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM if control else socket.SOCK_SEQPACKET)
    client.settimeout(300)
    client.connect(f"{box.socket}.ctl" if control else str(box.socket))
    return client


def answer(client):
    """The outcome of the next reply, and its message if it is no image."""
    try:
        reply = client.recv(1 << 17)
    except ConnectionResetError:  # reported ahead of the reply if the request was left unread
        reply = client.recv(1 << 17)
    outcome = struct.unpack_from("<I", reply, 8)[0]
    return outcome, "" if outcome == IMAGE else reply[24:].split(b"\0")[0].decode()


def ask(box, message):
    with connect(box) as client:
        with contextlib.suppress(BrokenPipeError):
            client.send(message)
        return answer(client)


def start_daemon(box, **settings):
    """Starts a daemon with settings such as idle_exit=1, and returns its process id."""
    box.run(box.omosd, env={f"OMOS_{name.upper()}": value for name, value in settings.items()})
    return daemon_pid(box)


def daemon_pid(box):
    return box.ctl_json("status")["pid"]


def await_exit(pid):
    wait_until(lambda: not is_running(pid), "the daemon to exit")


def worker_pids(daemon):
    with contextlib.suppress(OSError):
        return [
            int(pid) for pid in Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split()
        ]
    return []


def await_builds(box):
    def idle():
        status = box.ctl_json("status")
        return status["builds_running"] + status["builds_queued"] == 0

    wait_until(idle, "the builds to end")


def await_age(path, seconds):
    wait_until(lambda: time.time() > path.stat().st_ctime + seconds, "the file to age")


def await_settled(path, launch):
    """Launches once the file is so old that the daemon goes by its stamp from then on."""
    await_age(path, 0.6)
    launch()


@contextlib.contextmanager
def stuck_builds(box):
    """Meanwhile no build gets past placing its modules."""
    with open(box.write(box.cache / "state/placement.lock", "")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def endless_build(box, **options):
    """Meanwhile a compiler reads from a pipe. Gives the launch that waits, and the pipe."""
    os.mkfifo(header := box.dir / "endless.h")
    box.write("hang.c", '#include "endless.h"\n')
    script = box.blueprint('(merge /usr/bin/true (source "c" hang.c))', "hang.omos")
    waiter = box.start(script, **options)

    def open_for_writing():
        with contextlib.suppress(OSError):  # until there is a reader
            return os.open(header, os.O_WRONLY | os.O_NONBLOCK)

    with open(wait_until(open_for_writing, "the compiler"), "wb") as writer:
        yield waiter, writer


def has_no_reader(pipe):
    watch = select.poll()
    watch.register(pipe, select.POLLERR)
    return bool(watch.poll(0))


def cached_files(box):
    return sorted(Path(image["file"]).name for image in box.ctl_json("ls")["images"])


def region_files(box):
    return sorted((box.cache / "regions").iterdir(), key=lambda path: path.stat().st_size)


def truncate_region(box):
    region = region_files(box)[-1]
    region.chmod(0o600)
    os.truncate(region, 4096)


def overwrite_regions(box):
    for region in region_files(box):
        before = region.stat()
        region.chmod(0o600)
        with open(region, "r+b") as file:
            file.write(b"\xcc" * before.st_size)
        os.utime(region, ns=(before.st_atime_ns, before.st_mtime_ns))


def delete_cache(box):
    wait_until(lambda: shutil.rmtree(box.cache, ignore_errors=True) or not box.cache.exists())


def overwrite_index(box):
    for file in box.cache.glob("index.sqlite*"):
        with contextlib.suppress(FileNotFoundError), open(file, "r+b") as index:
            index.write(b"\x55" * file.stat().st_size)


HARMS = [truncate_region, overwrite_regions, delete_cache, overwrite_index]


def is_sanitized(pid):
    return "libasan" in Path(f"/proc/{pid}/maps").read_text()


def is_sanitized_program(path):
    return b"libasan.so" in path.read_bytes()


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def status_field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))


def in_own_mounts(box, script, **options):
    """Runs a shell script in a mount namespace of its own. Skips where there can be none."""
    for flags in ("-m", "-rm"):
        unshare = ["unshare", flags, "sh", "-ec"]
        trial = box.run(*unshare, "mount -t tmpfs none .", status=None)
        if trial.returncode == 0:
            return box.run(*unshare, script, **options)
    skip(f"cannot mount in a new namespace: {trial.stderr.strip()}")


class Versioned:
    """`program` prints the number in `library`. With an argument, it does so for each input line."""

    def __init__(self, box, padding=1):
        self.box = box
        self.library = box.compile(
            f"const char padding[{padding}] = {{1}};"
            'const char *version(void) { return "version 00000000" + 8; }',
            "lib/libversion.so",
        )
        self.template = self.library.read_bytes()
        self.program = box.compile(
            """#include <stdio.h>
            const char *version(void);
            int main(int count, char **words) {
              do { puts(version()); fflush(stdout); } while (count > 1 && getchar() != EOF);
            }""",
            "program",
            f"-L{self.library.parent}",
            "-lversion",
            f"-Wl,--enable-new-dtags,-rpath,{box.dir}/earlier:{self.library.parent}",
        )

    def content(self, number):
        return self.template.replace(b"version 00000000", b"version %08d" % number)

    def replace(self, number, in_place=False):
        """Installs a version, and keeps the library's size and modification time."""
        before = self.library.stat()
        target = self.library if in_place else self.library.with_name("new")
        with open(target, "r+b" if in_place else "wb") as file:
            file.write(self.content(number))
        target.chmod(before.st_mode)
        os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
        target.rename(self.library)

    def launch(self, **options):
        return int(self.box.launch(self.program, **options).stdout)

    def hold(self):
        """Starts the program, and returns a function that asks the running process again."""
        process = self.box.start(self.box.omos, self.program, "hold", stdin=subprocess.PIPE)
        process.stdout.readline()

        def ask_again():
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        ask_again.pid = process.pid
        return ask_again
