"""omosctl run --children, run --private and profile."""

import itertools
import json
import os
import re
import shutil
import signal

import pytest
from harness import Sandbox, require, skip, tracer, wait_until
from probes import witness

LAX = {"OMOS_STRICT": None}

NAMES = r"""
  int prctl(int, ...);
  char name[16];
  prctl(16 /* PR_GET_NAME */, name);
  printf("%s %s %s", name, (char*)getauxval(AT_EXECFN), realpath("/proc/self/exe", 0));
  while (*argv) printf(" [%s]", *argv++);
  for (; *envp; envp++)
    if (strncmp(*envp, "LD_AUDIT=", 9) && strncmp(*envp, "OMOS_JOB=", 9)) printf(" %s", *envp);
  puts("");"""

STARTER = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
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
  CHILD(fork, syscall(SYS_execve, "./witness", words, environ));
  CHILD(fork, fexecve(open("witness", O_RDONLY | O_CLOEXEC), named, environ));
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
STARTS = 13
WITH_OWN_ENVIRONMENT = 5
FOLLOW = "run", "--follow", "--with", "(fake-time 1000000000)"


@pytest.fixture(scope="module")
def job(session_box):
    with Sandbox(daemon_of=session_box) as box:
        witness(box, body=NAMES)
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
    assert served.stderr.count("image\n") == STARTS - WITH_OWN_ENVIRONMENT
    assert served.stdout == native.stdout


def test_a_job_that_changes_behaviour_outlasts_any_environment(job):
    served = job.ctl(*FOLLOW, "./starter")
    assert served.stderr == "image\n" * STARTS
    assert served.stdout == job.run("./starter").stdout


def test_profile_counts_every_way_to_exec(job):
    output, starts = profile(job, "./starter")
    assert output.replace("native\n", "") == job.run("./starter").stdout
    assert starts["witness"] == STARTS - WITH_OWN_ENVIRONMENT
    assert (starts["starter"], starts["env"]) == (1, 1)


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
    job.compile('int main() { return system("date -u +%Y") + 7; }', "static", "-static", "-w")
    job.write("script", "#!./static\n", 0o755)
    job.write("setuid", (job.dir / "witness").read_bytes(), 0o4755)
    for program in ("./static", "./script"):
        for command in ([program], ["sh", "-c", program], ["env", "-i", program]):
            result = job.ctl(*FOLLOW, *command, status=7)
            assert result.stderr == f"omos: {program} runs without the job's blueprints\n"
            assert result.stdout == "2001\n"
    assert "omos: ./setuid runs without" in job.ctl(*FOLLOW, "env", "./setuid").stderr
    by_hand = job.ctl(*FOLLOW, "env", "/lib64/ld-linux-x86-64.so.2", "/bin/true").stderr
    assert by_hand == "omos: /bin/true runs without the job's blueprints\n"
    assert "--with" in job.ctl("run", "--follow", "true", status=125).stderr


def test_a_job_that_changes_behaviour_is_not_ended_by_a_profile_script(job):
    for options in ("", "--off"):
        script = f'eval "$(omosctl env {options})"; date -u +%Y'
        assert job.ctl(*FOLLOW, "sh", "-c", script).stdout == "2001\n"


def test_a_tracer_around_a_job_sees_its_blueprints_at_work(job):
    result = job.run(
        *tracer("-fo", "/dev/null"), job.omosctl, *FOLLOW, "sh", "-c", "date -u +%Y; :"
    )
    assert (result.stdout, result.stderr) == ("2001\n", "")


def test_excepted_programs_run_natively_and_pass_the_job_on(job):
    witness(job, "parent", body='system("./witness >/dev/null");')
    for pattern in ("/parent$", "*/pa?ent", "/*/work/par*"):
        result = job.ctl("run", "--children", "--except", pattern, "./parent")
        assert result.stderr == "native\nimage\n"
    script = "date -u +%Y; env -i date -u +%Y"
    assert job.ctl(*FOLLOW, "--except", "/(env|sh)$", "sh", "-c", script).stdout == "2001\n" * 2
    assert "2001" not in job.ctl(*FOLLOW, "--except", "/date$", "sh", "-c", script).stdout
    for pattern in ("(", "g++", "git, sed", '["git","sed"]', "*git */sed"):
        assert (
            "bad pattern"
            in job.ctl("run", "--children", "--except", pattern, "true", status=125).stderr
        )
    assert "--children" in job.ctl("run", "--except", "x", "true", status=125).stderr


def test_a_small_program_does_not_ask_the_daemon(box):
    box.ctl("run", "--children", "sh", "-c", "for i in 1 2 3; do /bin/true; done", env=LAX)
    stats = box.ctl_json("stats")
    assert (stats["hits"], stats["misses"], stats["fallbacks"]) == (0, 0, 0)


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
        targets.append("busy")
        native = job.run("./starter", *targets).stdout
        assert len(native.splitlines()) == len(targets)
        assert job.ctl("run", "--children", "./starter", *targets).stdout == native
        followed = job.ctl(*FOLLOW, "./starter", *targets)
        assert (followed.stdout, followed.stderr) == (native, "")


def test_an_image_starts_below_a_parent_that_fell_back(job):
    job.ctl("build", "./witness")
    names = (f"./shell{number}" for number in itertools.count())

    # A busy machine may make the child fall back too.
    def child_is_served():
        shell = shutil.copy(require("bash"), job.dir / next(names))
        result = job.ctl("run", "--children", shell, "-c", "./witness >/dev/null; true", env=LAX)
        return result.stderr == "image\n"

    wait_until(child_is_served, "an image below a native parent")
    assert not [entry for entry in job.ctl_json("ls")["images"] if "/shell" in entry["file"]]


def test_a_program_may_be_deleted_once_it_is_spawned(job):
    script = """if True:
        import os, shutil
        for _ in range(30):
            child = os.posix_spawn(shutil.copy("/bin/ls", "brief"), ["ls", "/proc/self/fd"], os.environ)
            os.unlink("brief")
            assert os.waitpid(child, 0)[1] == 0"""
    result = job.ctl("run", "--children", require("python3"), "-c", script, env=LAX)
    assert result.stdout == "0\n1\n2\n3\n" * 30
    assert job.ctl("run", "--children", "ls", "/proc/self/fd").stdout == "0\n1\n2\n3\n"


def test_only_two_variables_show(job):
    native = set(job.run("env").stdout.splitlines())
    for env in ({}, LAX):
        added = set(job.ctl("run", "--children", "env", env=env).stdout.splitlines()) - native
        assert sorted(line.partition("=")[0] for line in added) == ["LD_AUDIT", "OMOS_JOB"]


def test_wrappers_stay_in_the_job(job):
    job.ctl("wrap", "/usr/bin/env", "--into", "scripts")
    job.ctl("wrap", "/usr/bin/env", "--into", "launchers", "--elf")
    script = "scripts/env ./witness; launchers/env ./witness; omos /usr/bin/env ./witness"
    assert job.ctl("run", "--children", "sh", "-c", script).stderr == "image\n" * 3
    assert job.ctl("run", "--children", "scripts/env", "./witness").stderr == "image\n"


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
    result = job.ctl("profile", "sh", "-c", "/bin/true; cd /bin; ./true; exit 3", status=3)
    assert re.search(r"^ +2 +[\d.]+ +0 +[\d.]+ +/usr/bin/true$", result.stdout, re.MULTILINE)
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


@pytest.mark.parametrize("name", ["a prefix", "a:prefix", "$LIB", "it's, 100%"])
def test_any_prefix_serves(box, name):
    prefix = shutil.copytree(box.prefix, box.dir / name, symlinks=True)
    result = box.run(prefix / "bin/omosctl", "profile", "sh", "-c", "/bin/true; /bin/true")
    assert "3 starts of 2 " in result.stdout
    result = box.run(prefix / "bin/omosctl", *FOLLOW, "env", "-i", "date", "-u", "+%Y")
    assert (result.stdout, result.stderr) == ("2001\n", "")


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
