"""In a job the kernel executes the real file, and a program without an image starts as natively."""

import os
import shutil
import subprocess

import pytest
from harness import Sandbox, require, skip
from probes import confinement, go_build, main_of, probe, rust_compiler, witness

LAX = {"OMOS_STRICT": None}
JOB = "run", "--children"
LD_SO = "/lib64/ld-linux-x86-64.so.2"


@pytest.fixture(scope="module")
def job(session_box):
    with Sandbox(daemon_of=session_box) as box:
        witness(box)
        yield box


def same_in_job(box, *command, env=None, **options):
    """Asserts that the command does in a job what it does natively."""
    native = box.run(*command, env=env, status=None, **options)
    served = box.ctl(*JOB, *command, env=env, status=None, **options)
    assert (served.stdout, served.stderr) == (native.stdout, native.stderr)
    assert served.returncode == native.returncode
    return native


def in_namespace(box):
    unshare = require("unshare"), "--mount", "--map-root-user"
    if box.run(*unshare, "true", status=None).returncode != 0:
        skip("namespaces are not allowed here")
    return unshare


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_other_processes_see_the_program(job, flag):
    body = 'puts("ready"); fflush(stdout); getchar(); memset(argv[0], 84, strlen(argv[0])); puts("titled"); fflush(stdout); getchar();'
    program = witness(job, f"waiter{flag}", flag, body=body)
    process = job.start(job.omosctl, *JOB, program, "word", stdin=subprocess.PIPE)
    assert (process.stdout.readline(), process.stderr.readline()) == ("ready\n", "image\n")
    assert os.readlink(f"/proc/{process.pid}/exe") == str(program)
    with pytest.raises(OSError, match="Text file busy"):
        open(program, "ab").close()
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "titled\n"
    with open(f"/proc/{process.pid}/cmdline") as title:
        assert title.read() == "T" * len(str(program)) + "\0word\0"


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
@pytest.mark.parametrize("env", [{}, {"OMOS_DISABLE": "1"}], ids=["image", "restarted"])
def test_the_process_is_in_order(job, flag, env):
    body = """
        extern const ElfW(Ehdr) __ehdr_start;
        extern const unsigned __rseq_size;
        extern const long __rseq_offset;
        extern char _start[], end[];
        CHECK(getauxval(AT_PHDR) == (size_t)&__ehdr_start + __ehdr_start.e_phoff);
        CHECK(getauxval(AT_ENTRY) == (size_t)_start && getauxval(AT_BASE) == _r_debug.r_ldbase);
        SHOW("%u", __rseq_size);
        SHOW("%d", *(int *)((char *)__builtin_thread_pointer() + __rseq_offset + 4) >= 0);
        SHOW("%s", getenv("GLIBC_TUNABLES"));
        SHOW("%d", *((char *)malloc(99) + 50));
        SHOW("%d", (char *)sbrk(0) - end < 1l << 31 || (size_t)end > 1l << 32);
        SHOW("%d", dup(0));
        SHOW("%d", _r_debug.r_version);
        for (struct link_map *map = _r_debug.r_map; map; map = map->l_next) puts(map->l_name);"""
    program = probe(job, main_of(body), f"orderly{flag}", flag, "-lm")
    tunables = {"GLIBC_TUNABLES": "glibc.malloc.perturb=3:glibc.malloc.tcache_count=0"}
    assert "= -4\n" in same_in_job(job, program, env=env | tunables).stdout


def test_any_number_of_arguments_from_a_small_stack(job):
    source = """
        static char *words[20001] = {"witness"};
        static int child(void *unused) { return execv("./witness", words); }
        int main(void) {
          for (int i = 1; i < 20000; i++) words[i] = "w";
          char *stack = mmap(0, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          mprotect(stack + (1 << 19), 4096, PROT_READ | PROT_WRITE);
          int status;
          waitpid(clone(child, stack + (1 << 19) + 4096, SIGCHLD, 0), &status, 0);
          return status != 0;
        }"""
    program = probe(job, source, "small-stack", "-znow")
    assert job.ctl(*JOB, program).stderr == "image\n"
    assert job.ctl("run", "--follow", "--with", "(fake-time 0)", program).stderr == "image\n"


def test_the_file_that_was_executed_runs_even_if_it_is_replaced_at_once(job):
    for number in (1, 2):
        probe(job, main_of(f"return {number};"), f"version{number}", "-lm")
    script = """if True:
        import os
        def point(target):
            os.symlink(target, "next")
            os.rename("next", "current")
        for _ in range(60):
            point("version1")
            child = os.posix_spawn("current", ["current"], os.environ)
            point("version2")
            assert os.waitpid(child, 0)[1] == 1 << 8
            assert os.waitpid(os.posix_spawn("current", ["current"], os.environ), 0)[1] == 2 << 8"""
    for env in ({}, LAX):
        job.ctl(*JOB, require("python3"), "-c", script, env=env)


def test_binfmt_misc_and_noexec_are_the_kernels(job):
    job.write("handler", "#!/bin/sh\necho handled\n", 0o755)
    shutil.copy(job.dir / "witness", job.dir / "tool.boxed")
    script = """mkdir -p misc mount && mount -t binfmt_misc none misc || exit 9
        echo ":boxed:E::boxed::$PWD/handler:" >misc/register
        mount -t tmpfs -o noexec none mount && cp witness mount
        unset OMOS_STRICT; export OMOS_SOCKET=$PWD/inner/socket OMOS_CACHE_DIR=$PWD/inner/cache
        omosctl build ./tool.boxed >/dev/null
        omosctl run --children sh -c './tool.boxed; mount/witness; echo $?'; omosctl stop >/dev/null"""
    result = job.run(*in_namespace(job), "sh", "-c", script, status=None)
    if result.returncode == 9:
        skip("binfmt_misc needs Linux 6.7 in a user namespace")
    assert result.stdout == "handled\n126\n"


@pytest.mark.parametrize(
    "call", "socket open prctl statx madvise getcwd execveat close_range ppoll pwrite64".split()
)
def test_a_new_seccomp_filter_meets_no_call_of_ours(job, call):
    confined = confinement(job, f"SYS_{call}", 0)
    for command in (["./witness"], [require("python3"), "-ISc", "print(1)"]):
        native = job.run(confined, *command, status=None)
        served = job.ctl(*JOB, confined, *command, env=LAX, status=None)
        assert (served.returncode, served.stderr) == (native.returncode, native.stderr)
    assert "witness runs without an image" in job.ctl(*JOB, confined, "./witness").stderr


def test_a_filter_that_the_job_began_with_keeps_the_images(job):
    confined = confinement(job, "SYS_reboot", 0)
    assert job.run(confined, job.omosctl, *JOB, "./witness").stderr == "image\n"


def test_a_preloaded_library_sees_each_exec(job):
    guard = job.compile("int fexecve() { return -1; } int execve() { return -1; }", "guard.so")
    body = (
        'fexecve(open("witness", O_RDONLY), argv, envp); execve("witness", argv, envp); puts("no");'
    )
    program = probe(job, main_of(body), "guarded")
    for env in ({}, LAX):
        assert same_in_job(job, "env", f"LD_PRELOAD={guard}", program, env=env).stdout == "no\n"


def test_the_job_goes_on_below_a_static_program(job):
    probe(job, main_of('execl("./witness", "witness", NULL);'), "static", "-static")
    assert job.ctl(*JOB, "./static").stderr == "image\n"


def test_the_job_goes_on_below_go(job):
    source = """package main
        import ("os"; "os/exec")
        func main() { child := exec.Command("./witness"); child.Stderr = os.Stderr; child.Run() }"""
    for mode in ("exe", "pie"):
        assert job.ctl(*JOB, go_build(job, source, mode, f"-buildmode={mode}")).stderr == "image\n"


def test_the_job_goes_on_below_fakeroot(user_box):
    witness(user_box, body='SHOW("%d", getuid());')
    result = user_box.ctl(*JOB, require("fakeroot"), "./witness")
    assert (result.stdout, result.stderr) == ("getuid() = 0\n", "image\n")


def test_a_32_bit_child_prints_nothing(job):
    libc = require("/usr/lib32/libc.so.6")
    large = job.compile(
        '__thread __attribute__((tls_model("initial-exec"))) char large[99999];'
        "int touch(void) { return ++large[9]; }",
        "large.so",
        "-m32",
        "-nostdlib",
    )
    source = "int touch(void); void exit(int); void _start(void) { exit(touch() + 6); }"
    program = job.compile(source, "narrow", "-m32", "-nostdlib", large, libc)
    try:
        job.run(program, status=7)
    except OSError:
        skip("this kernel runs no 32-bit program")
    assert same_in_job(job, program).returncode == 7
    job.write("narrow-script", f"#!{program} word\n", 0o755)
    assert same_in_job(job, "./narrow-script").returncode == 7
    assert "GNU C Library" in same_in_job(job, "/usr/lib32/ld-linux.so.2", libc).stdout


def test_a_32_bit_program_stays_under_its_emulator(job):
    source = """void exit(int);
        void _start(void) { int model = 1; asm("cpuid" : "+a"(model) :: "ebx", "ecx", "edx"); exit(model); }"""
    program = job.compile(source, "model", "-m32", "-nostdlib", require("/usr/lib32/libc.so.6"))
    emulated = same_in_job(job, require("qemu-i386"), "-cpu", "pentium3", program, env=LAX)
    assert emulated.returncode == 0x73


def test_a_small_stack_limit_suffices_as_natively(job):
    program = probe(job, main_of(""), "shallow", "-lm", "-znow")
    job.ctl("build", program)
    # Without randomisation, the stack's start is the same in each run.
    limited = require("setarch"), "-R", require("prlimit")
    sizes = [f"--stack={pages * 4096}" for pages in range(3, 14)]
    enough = [
        size for size in sizes if job.run(*limited, size, program, status=None).returncode == 0
    ]
    assert len(enough) > 8
    for size in enough[1:]:
        job.ctl(*JOB, *limited, size, program, env=LAX)


def test_a_program_with_its_own_ld_so_runs_natively(job):
    program = witness(job, "foreign", f"-Wl,-I,{shutil.copy(LD_SO, job.dir / 'ld.copy')}")
    followed = job.ctl("run", "--follow", "--with", "(fake-time 0)", "env", program)
    assert followed.stderr == f"omos: {program} runs without the job's blueprints\nnative\n"
    assert job.ctl(*JOB, program).stderr == f"omos: {program} runs without an image\nnative\n"


def test_nothing_is_printed_for_a_user_who_cannot_read_the_module(box):
    if os.geteuid() != 0:
        skip("only root can drop privilege")
    prefix = shutil.copytree(box.prefix, box.dir / "prefix", symlinks=True)
    command = prefix / "bin/omosctl", *JOB, require("setpriv"), "--reuid", "65534", "/bin/true"
    for env in (LAX, {}):
        assert box.run(*command, env=env).stderr == ""


def test_the_last_preload_counts(job):
    library = require("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2")
    body = """char *twice[] = {"LD_PRELOAD=", argv[1], 0, 0, 0}, **next = twice + 2;
        for (; *envp; envp++) if (!strncmp(*envp, "LD_AUDIT=", 9)) *next++ = *envp;
        execle("/bin/echo", "echo", "hi", NULL, twice);"""
    assert (
        same_in_job(job, probe(job, main_of(body), "twice"), f"LD_PRELOAD={library}").stdout
        == "hi\n"
    )


def test_a_set_uid_child_prints_nothing(user_box):
    if user_box.user is None:
        skip("only root can make a program of another user's")
    program = shutil.copy(require("id"), user_box.dir / "id")
    os.chmod(program, 0o4755)
    same_in_job(user_box, program, "-u")


CHROOTS = {
    "coreutils": ["chroot", "root", "/echo", "inside"],
    "copied environment": [
        "python3",
        "-c",
        "import os; os.chroot('root'); os.execve('/echo', ['echo', 'inside'], os.environ)",
    ],
    "spawn": ["perl", "-e", "chroot 'root'; system '/echo', 'inside'"],
}


@pytest.mark.parametrize("way", CHROOTS)
@pytest.mark.parametrize("env", [{}, {"OMOS_DISABLE": "1"}], ids=["image", "native"])
def test_nothing_is_printed_after_chroot(job, way, env):
    if os.geteuid() != 0:
        skip("chroot needs root")
    for file, name in (
        (LD_SO, LD_SO),
        ("/lib/x86_64-linux-gnu/libc.so.6",) * 2,
        ("/bin/echo", "/echo"),
    ):
        (job.dir / f"root{name}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, job.dir / f"root{name}")
    program, *arguments = CHROOTS[way]
    settings = [f"{name}={value}" for name, value in env.items()]
    assert same_in_job(job, "env", *settings, require(program), *arguments).stdout == "inside\n"


def test_a_program_that_could_chroot_passes_the_job_on(job):
    command = require("python3"), "-c", "import subprocess; subprocess.run('./witness')"
    assert job.ctl(*JOB, *command).stderr == "image\n"
    assert job.ctl(*JOB, "--except", "python", *command).stderr == "image\n"


def with_large_tls(box, kind):
    """A command whose libraries need more static TLS than ld.so keeps in reserve."""
    if kind == "rustc":
        return [rust_compiler(box), "--version"]
    if kind == "jemalloc":
        library = require("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2")
        return ["env", f"LD_PRELOAD={library}", "echo", "hi"]
    program = probe(box, main_of('puts("hi");'), kind, f"-fsanitize={kind}")
    if box.run(program, status=None).returncode != 0:
        skip(f"-fsanitize={kind} does not run here")
    return [program]


@pytest.mark.parametrize("kind", ["rustc", "jemalloc", "thread", "leak", "address"])
def test_large_static_tls_starts_in_every_state(box, kind):
    command = with_large_tls(box, kind)
    native = same_in_job(box, *command, env=LAX).stdout
    assert native
    as_command = (
        [*command[:2], LD_SO, "/bin/echo", "hi"] if kind == "jemalloc" else [LD_SO, *command]
    )
    same_in_job(box, *as_command, env=LAX)

    debugger = require("gdb"), "-q", "-nx", "-batch", "-ex", "run", "--args"
    debugged = box.ctl(
        *JOB, *debugger, *command, env=LAX | {"ASAN_OPTIONS": "detect_leaks=0"}, status=None
    )
    assert native in debugged.stdout or kind == "leak"  # whose check refuses a tracer
    assert "static TLS" not in debugged.stdout + debugged.stderr

    no_daemon = 'eval "$(omosctl env)" && exec "$@"'
    served = box.run(
        "sh", "-c", no_daemon, "sh", *command, env=LAX | {"OMOS_SOCKET": "/dev/null/s"}
    )
    assert (served.stdout, served.stderr) == (native, "")


def test_a_program_with_tls_and_no_library_starts(job):
    source = '__thread int value = 7; void _start(void) { asm("syscall" :: "a"(231), "D"(value)); }'
    assert same_in_job(job, job.compile(source, "bare", "-nostdlib"), env=LAX).returncode == 7


def test_breakpoints_work_in_a_job(job):
    program = witness(job, "debugged", "-g")
    job.ctl("build", program)
    script = "-ex", "break main", "-ex", "run", "-ex", "info sharedlibrary", "-ex", "continue"
    result = job.ctl(*JOB, require("gdb"), "-q", "-nx", "-batch", *script, program, env=LAX)
    assert "Breakpoint 1, main" in result.stdout and "libm.so" in result.stdout
    assert result.stderr.endswith("native\n")


def test_valgrind_finds_no_fault_of_ours(job):
    assert same_in_job(job, require("valgrind"), "-q", "./witness", env=LAX).stderr == "native\n"


@pytest.mark.parametrize(
    "command",
    [
        [LD_SO, "--argv0", "", "--library-path", "/absent", "/bin/sh", "-c", 'echo "[$0]"'],
        [LD_SO, "--argv0", "name", "/usr/bin/ls"],
        ["bash", "-c", f"exec -a -name {LD_SO} /bin/ls -d /; "],
        ["bash", "-c", f"exec -a '' {LD_SO} /bin/ls -d /; "],
        [LD_SO, "--verify", "/bin/ls"],
        ["sh", "-c", "ldd -r /bin/ls /usr/lib/x86_64-linux-gnu/libm.so.6 | cut -d'(' -f1"],
        ["sh", "-c", "LD_SHOW_AUXV=1 ls -d / | cut -d: -f1"],
    ],
)
def test_ld_so_obeys_its_own_options(job, command):
    assert same_in_job(job, *command, env=LAX).returncode == 0


def test_another_audit_module_runs_once(job):
    source = '#include <unistd.h>\nint la_version(int v) { write(1, "audit ", 6); return v; }'
    audit = job.compile(source, "other.so")
    for modules in (f"$LD_AUDIT:{audit}", f"{audit}:$LD_AUDIT"):
        result = job.ctl(*JOB, "sh", "-c", f"LD_AUDIT={modules} ./witness", env=LAX)
        assert (result.stdout, result.stderr) == ("audit ", "native\n")
    for command in (("run", "--follow", "--with", "(fake-time 0)"), ("profile",)):
        assert "LD_AUDIT" in job.ctl(*command, "true", env={"LD_AUDIT": audit}, status=125).stderr


def test_opening_the_module_later_does_nothing(job):
    body = 'puts("once"); fflush(stdout); CHECK(dlopen(argv[1], RTLD_NOW));'
    program = witness(job, "opener", body=body)
    assert job.ctl(*JOB, program, job.prefix / "lib/omos/libomos-audit.so").stdout == "once\n"


def test_a_program_that_cannot_be_read_starts(user_box):
    program = witness(user_box)
    program.chmod(0o111)
    assert same_in_job(user_box, "sh", "-c", program, env=LAX).stderr == "native\n"
