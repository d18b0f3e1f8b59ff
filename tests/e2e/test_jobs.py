"""omosctl run --children, run --private and profile."""

import itertools
import json
import os
import re
import shutil
import signal

import pytest
from harness import Sandbox, require, skip, wait_until

LAX = {"OMOS_STRICT": None}

# Only a raw system call sees the loader behind an image.
WITNESS = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char** argv) {
  char file[4096] = "", name[16];
  syscall(SYS_readlink, "/proc/self/exe", file, sizeof file);
  fputs(strcmp(strrchr(file, '/'), "/omos") ? "native\n" : "image\n", stderr);
  prctl(PR_GET_NAME, name);
  if (strcmp(argv[0], "by-descriptor")) printf("%s %s", name, (char*)getauxval(AT_EXECFN));
  while (*argv) printf(" [%s]", *argv++);
  for (char** entry = environ; *entry; entry++) printf(" %s", *entry);
  puts("");
}"""

STARTER = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#define CHILD(fork, call) if (fork() == 0) { call; _exit(1); } wait(0)
int main(int argc, char** argv) {
  char *words[] = {"-name", "a b", 0}, *none[] = {0}, *named[] = {"by-descriptor", 0}, line[9999];
  char* preload[] = {"A=1", "LD_PRELOAD=libm.so.6", "B=2", 0};
  pid_t pid;
  setbuf(stdout, 0);
  if (argc > 1) {
    while (*++argv) {
      int spawned = posix_spawn(&pid, *argv, 0, 0, words, none);
      execve(*argv, words, none);
      printf("%s %d %d\n", *argv, spawned, errno);
    }
    return 0;
  }
  CHILD(fork, execve("./witness", words, none));
  CHILD(fork, execve("./witness", words, preload));
  CHILD(vfork, execv("./witness", words));
  CHILD(fork, execlp("witness", "x", NULL));
  CHILD(fork, execv("./outer", words));
  CHILD(fork, execl("/usr/bin/env", "env", "-i", "/usr/bin/env", "./witness", NULL));
  CHILD(fork, fexecve(open("witness", O_RDONLY | O_CLOEXEC), named, none));
  CHILD(fork, execveat(open(".", O_PATH), "witness", named, none, 0));
  posix_spawnp(&pid, "witness", 0, 0, words, environ);
  wait(0);
  system("./witness system");
  fputs(fgets(line, sizeof line, popen("witness popen", "r")), stdout);
  wait(0);
}"""
STARTS = 11


@pytest.fixture(scope="module")
def job(session_box):
    with Sandbox(daemon_of=session_box) as box:
        box.compile(WITNESS, "witness")
        box.compile(STARTER, "starter", "-w")
        box.write("inner", "#! ./witness  one argument \n", 0o755)
        box.write("outer", "#!./inner\n", 0o755)
        box.env["PATH"] = f"/absent:{box.dir}:{box.env['PATH']}"
        yield box


def profile(box, *command, **options):
    """The job's output, and how often each program started."""
    result = box.ctl("profile", "--json", *command, **options)
    report = json.loads(result.stdout)
    starts = {os.path.basename(entry["path"]): entry["starts"] for entry in report["programs"]}
    return result.stderr, starts


def test_every_way_to_exec_reaches_an_image(job):
    native = job.run("./starter")
    served = job.ctl("run", "--children", "./starter")
    assert native.stderr == "native\n" * STARTS
    assert served.stderr == "image\n" * STARTS
    assert served.stdout == native.stdout


def test_the_shim_follows_every_way_and_leaves_no_variable(job):
    output, starts = profile(job, "./starter")
    assert output.replace("native\n", "") == job.run("./starter").stdout
    assert (starts["starter"], starts["witness"], starts["env"]) == (1, STARTS, 2)


def test_without_the_flag_children_are_left_alone(job):
    assert job.ctl("run", "./starter").stderr == "native\n" * STARTS


def test_blueprints_follow_only_where_asked(job):
    year = f"{require('date')} -u +%Y"
    job.ctl("wrap", "date", "--into", "wrapped")
    job.write("plain-text", year, 0o755)
    script = f"{year}; env -i {year}; OMOS_DISABLE=1 {year}; wrapped/date -u +%Y; ./plain-text"
    command = "--with", "(fake-time 1000000000)", "sh", "-c", script
    assert "2001" not in job.ctl("run", "--children", *command, env=LAX).stdout
    followed = job.ctl("run", "--follow", *command, env=LAX)
    assert (followed.stdout, followed.stderr) == ("2001\n" * 5, "")


def test_a_program_that_blueprints_cannot_follow_is_named(job):
    job.compile("int main() { return 7; }", "static", "-static")
    command = "run", "--follow", "--with", "(fake-time 0)", "sh", "-c", "./static"
    assert (
        job.ctl(*command, status=7).stderr == "omos: ./static runs without the job's blueprints\n"
    )
    assert "--with" in job.ctl("run", "--follow", "true", status=125).stderr


def test_fastest_follows_and_may_fall_back(job):
    command = "run", "--follow", "--fastest", "sh", "-c", "./witness"
    assert job.ctl(*command, env=LAX).stderr == "native\n"
    assert job.ctl(*command).stderr == "image\n"


def test_a_failed_exec_gives_its_own_errno(job):
    program = (job.dir / "witness").read_bytes()
    job.write("forbidden", program)
    job.write("text", "echo\n", 0o755)
    job.write("truncated", program[:100], 0o755)
    job.write("no-ld", program.replace(b"/lib64/ld-", b"/lib64/no-"), 0o755)
    job.write("orphan", "#!/absent\n", 0o755)
    job.write("barred", "#!./forbidden\n", 0o755)
    job.write("endless", "#!./endless\n", 0o755)
    job.write("cut", "#!" + "/" * 260 + "bin/true\n", 0o755)
    job.run("mkfifo", "-m755", "fifo")
    targets = (
        "absent . text/x forbidden text truncated no-ld orphan barred endless cut fifo".split()
    )
    with open(job.write("busy", program, 0o755), "ab"):
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 14):
            targets.append("busy")
        native = job.run("./starter", *targets).stdout
        assert len(native.splitlines()) == len(targets)
        assert job.ctl("run", "--children", "./starter", *targets).stdout == native
        assert profile(job, "./starter", *targets)[0] == native


def test_an_image_starts_below_a_parent_that_fell_back(job):
    job.ctl("build", "./witness")
    names = (f"./shell{number}" for number in itertools.count())

    # A busy machine may make the child fall back too.
    def child_is_served():
        shell = next(names)
        shutil.copy("/bin/sh", job.dir / shell)
        script = "readlink /proc/$$/exe; ./witness >/dev/null; true"
        result = job.ctl("run", "--children", shell, "-c", script, env=LAX)
        assert result.stdout == f"{job.dir / shell}\n"
        return result.stderr == "image\n"

    wait_until(child_is_served, "an image below the shim")
    assert not [entry for entry in job.ctl_json("ls")["images"] if "/shell" in entry["file"]]


def test_a_program_may_be_deleted_once_it_is_spawned(job):
    script = """if True:
        import os, shutil
        for _ in range(30):
            child = os.posix_spawn(shutil.copy("/bin/ls", "brief"), ["ls", "/proc/self/fd"], {})
            os.unlink("brief")
            assert os.waitpid(child, 0)[1] == 0"""
    result = job.ctl("run", "--children", require("python3"), "-c", script, env=LAX)
    assert result.stdout == "0\n1\n2\n3\n" * 30
    assert job.ctl("run", "--children", "ls", "/proc/self/fd").stdout == "0\n1\n2\n3\n"


def test_the_initial_environment_holds_no_variable_of_the_shim(job):
    source = "int puts(); int main(int n, char** v) { for (v += n + 1; *v; v++) puts(*v); }"
    job.compile(source, "walker", "-w")
    assert set(profile(job, "env", "-i", "A=1", "./walker")[0].splitlines()) == {"A=1"}


def test_wrappers_stay_in_the_job(job):
    job.ctl("wrap", "/usr/bin/env", "--into", "scripts")
    job.ctl("wrap", "/usr/bin/env", "--into", "launchers", "--elf")
    script = "scripts/env ./witness; launchers/env ./witness; omos /usr/bin/env ./witness"
    assert job.ctl("run", "--children", "sh", "-c", script).stderr == "image\n" * 3
    assert job.ctl("run", "--children", "scripts/env", "./witness").stderr == "image\n"


def test_programs_that_take_no_shim_run_unchanged(job):
    job.compile(WITNESS, "static", "-static")
    job.compile(WITNESS, "sanitized", "-fsanitize=address")
    job.write("setuid", (job.dir / "witness").read_bytes(), 0o4755)
    script = "for p in static sanitized setuid; do env -i ASAN_OPTIONS=detect_leaks=0 ./$p; done"
    native = job.run("sh", "-c", script, status=None)
    if native.returncode != 0 or native.stderr != "native\n" * 3:
        skip("AddressSanitizer does not run here")
    assert profile(job, "sh", "-c", script)[0].replace("native\n", "") == native.stdout


def test_a_traced_child_is_the_program_itself(job):
    source = r"""
        #include <stdio.h>
        #include <signal.h>
        #include <sys/ptrace.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main() {
          char link[64], file[4096] = "";
          pid_t pid = fork();
          if (pid == 0) ptrace(PTRACE_TRACEME, 0, 0, 0), execl("./witness", "witness", NULL);
          wait(0);
          sprintf(link, "/proc/%d/exe", pid);
          readlink(link, file, sizeof file);
          kill(pid, SIGKILL);
          puts(file);
        }"""
    job.compile(source, "tracer", "-w")
    assert job.ctl("run", "--children", "./tracer").stdout == f"{job.dir}/witness\n"
    assert profile(job, "./tracer")[0] == f"{job.dir}/witness\n"


def test_a_build_tree_is_the_same(job):
    job.write("tree/main.c", "int main() { return 7; }")
    job.write("tree/Makefile", "main: main.c\n\tgcc -g -MD -o $@ $<\n")

    def build(*prefix):
        job.run(*prefix, require("make"), "-sBC", "tree")
        return {path.name: path.read_bytes() for path in (job.dir / "tree").iterdir()}

    assert build(job.omosctl, "run", "--children") == build()
    assert any(entry["file"].endswith("/cc1") for entry in job.ctl_json("ls")["images"])


def test_profile_prints_a_table_and_keeps_the_status(job):
    result = job.ctl("profile", "sh", "-c", "/bin/true; /bin/true; exit 3", status=3)
    assert re.search(r"^ +2 +[\d.]+ +[\d.]+ +/usr/bin/true$", result.stdout, re.MULTILINE)
    assert "3 starts of 2 " in result.stdout


def test_a_private_job_leaves_nothing_behind(box):
    (box.dir / "tmp").mkdir()
    # Neither a home nor a runtime folder, as under cron.
    box.env = {key: box.env[key] for key in ("PATH", "OMOS_STRICT", "OMOS_CACHE_DIR")}
    box.env["TMPDIR"] = str(box.dir / "tmp")
    private = "run", "--private", "--children", "sh", "-c"
    first = box.ctl(*private, "/bin/true; /bin/true; /bin/true; exit 3", status=3)
    assert re.search(r"\d+ hits, 2 builds, 0 fallbacks", first.stderr)
    second = box.ctl(*private, "/bin/true; kill -TERM $$", status=-signal.SIGTERM)
    assert "2 hits, 0 builds, 0 fallbacks" in second.stderr
    assert box.daemon_pids() == []
    assert list((box.dir / "tmp").iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_private_daemon_ends_with_omosctl(box, ending):
    command = box.omosctl, "run", "--private", "sh", "-c", "echo; read line"
    reader, writer = os.pipe()
    with open(reader) as source, open(writer, "w"):
        process = box.start(*command, stdin=source, env={"TMPDIR": box.dir})
        assert process.stdout.readline() == "\n"
        assert box.daemon_pids()
        process.send_signal(ending)
        assert process.wait() == -ending
        wait_until(lambda: not box.daemon_pids(), "the private daemon to end")


def test_a_prefix_with_a_space_keeps_the_shim(job):
    prefix = shutil.copytree(job.prefix, job.dir / "a prefix", symlinks=True)
    result = job.run(prefix / "bin/omosctl", "profile", "sh", "-c", "/bin/true; /bin/true")
    assert "3 starts of 2 " in result.stdout


def test_another_mount_namespace_falls_back(job):
    unshare = require("unshare"), "--mount", "--map-root-user"
    if job.run(*unshare, "true", status=None).returncode != 0:
        skip("namespaces are not allowed here")
    job.ctl("build", "./witness")
    script = "mount --bind /bin/echo witness && ./witness other"
    result = job.ctl("run", "--children", *unshare, "sh", "-c", script, env=LAX)
    assert result.stdout == "other\n"


@pytest.mark.parametrize(
    ("options", "env"),
    [
        (["--children"], {}),
        (["--private"], {}),
        (["--children"], {"OMOS_DISABLE": "1"}),
        (["--children"], {"OMOS_SOCKET": "script/socket", **LAX}),
        (["--fastest"], {"OMOS_SOCKET": "script/socket", **LAX}),
    ],
)
def test_a_script_runs_by_its_own_name_with_or_without_images(box, options, env):
    box.write("script", '#!/bin/sh\necho "$0" "$1"\n', mode=0o755)
    assert box.ctl("run", *options, "./script", "x", env=env).stdout == "./script x\n"


def test_a_job_does_not_wait_for_a_stopped_daemon(box):
    box.ctl("start")
    os.kill(box.ctl_json("status")["pid"], signal.SIGSTOP)
    for option in ("--children", "--fastest"):
        assert box.ctl("run", option, "echo", "hi", env=LAX, timeout=30).stdout == "hi\n"
