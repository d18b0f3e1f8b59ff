"""A program sees its own name, file, arguments and process, and nothing of OMOS."""

import os
import resource
import signal
import subprocess

import pytest
from harness import quoted, require
from probes import main_of, probe
from procfs import mappings

OWN_FILE = """
    char path[PATH_MAX] = "", own[64], tiny[4];
    struct stat status;
    struct stat original;
    sprintf(own, "/proc/%d/exe", getpid());
    CHECK(stat(argv[0], &original) == 0);
    const char *names[] = {"/proc/self/exe", own, "/proc/thread-self/exe"};
    for (int i = 0; i < 3; i++) {
      SHOW("%zd", readlink(names[i], path, sizeof path));
      SHOW("%zd", readlinkat(AT_FDCWD, names[i], path, sizeof path));
      SHOW("%zd", readlink(names[i], tiny, sizeof tiny));
      SHOW("%s", path);
      SHOW("%s", realpath(names[i], NULL));
      CHECK(stat(names[i], &status) == 0 && status.st_ino == original.st_ino);
      CHECK(lstat(names[i], &status) == 0 && S_ISLNK(status.st_mode));
      CHECK(fstat(open(names[i], O_RDONLY), &status) == 0 && status.st_ino == original.st_ino);
      CHECK(fstat(fileno(fopen(names[i], "r")), &status) == 0 && status.st_ino == original.st_ino);
    }
    SHOW("%zd", readlink("/proc/self/exe2", path, sizeof path));
    SHOW("%d", errno);
"""

AGAIN = """
    char *self = "/proc/self/exe", *words[] = {"again", "child", NULL};
    if (argc > 1) return printf("%s %s\\n", argv[0], argv[1]) < 0;
    pid_t child;
    int status;
    CHECK(posix_spawn(&child, self, NULL, NULL, words, envp) == 0 && wait(&status) > 0 && !status);
    if (vfork() == 0) execl(self, "again", "vfork", NULL), _exit(1);
    CHECK(wait(&status) > 0 && !status);
    if (fork() == 0) fexecve(open(self, O_RDONLY), words, envp), _exit(1);
    CHECK(wait(&status) > 0 && !status);
    execv(self, words);
    return 1;
"""

NAMES = """
    extern const ElfW(Ehdr) __ehdr_start;
    extern char _start[];
    char text[4096];
    SHOW("%s", (char *)getauxval(AT_EXECFN));
    SHOW("%s", (char *)getauxval(AT_PLATFORM));
    SHOW("%lx", getauxval(AT_HWCAP));
    SHOW("%s", program_invocation_name);
    SHOW("%s", program_invocation_short_name);
    CHECK(getauxval(AT_PHDR) == (size_t)&__ehdr_start + __ehdr_start.e_phoff);
    CHECK(getauxval(AT_PHNUM) == __ehdr_start.e_phnum);
    CHECK(getauxval(AT_ENTRY) == (size_t)_start);
    CHECK(getauxval(AT_BASE) == _r_debug.r_ldbase);
    ElfW(auxv_t) entry;
    for (int fd = open("/proc/self/auxv", O_RDONLY); read(fd, &entry, 16) == 16 && entry.a_type;)
      CHECK(entry.a_type == AT_HWCAP || entry.a_un.a_val == getauxval(entry.a_type));
    const char *files[] = {"/proc/self/comm", "/proc/self/cmdline", "/proc/self/environ"};
    for (int i = 0; i < 3; i++)
      fwrite(text, 1, read(open(files[i], O_RDONLY), text, sizeof text), stdout);
"""

INHERITED = """
    for (int fd = 0; fd < 1024; fd++)
      if (fcntl(fd, F_GETFD) >= 0) printf("fd %d %x\\n", fd, fcntl(fd, F_GETFD));
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
    char line[256];
    for (FILE *file = fopen("/proc/self/status", "r"); fgets(line, sizeof line, file);)
      for (char **key = (char *[]){"SigP", "Shd", "SigB", "SigI", "SigC", "Umask", "Threads",
                                   "Cpus_allowed", "NoNewPrivs", "TracerPid", NULL}; *key; key++)
        if (!strncmp(line, *key, strlen(*key))) fputs(line, stdout);
    struct itimerval timer;
    CHECK(getitimer(ITIMER_REAL, &timer) == 0 && !timerisset(&timer.it_value));
    SHOW("%s", getcwd(NULL, 0));
    while (*envp) puts(*envp++);
"""

ARGUMENTS = """
    unsigned long sum = 0;
    for (int i = 1; i < argc; i++)
      for (char *c = argv[i]; *c; c++) sum = sum * 31 + *c;
    printf("%d %lx\\n", argc, sum);
    CHECK(argv[argc] == NULL && envp == argv + argc + 1 && envp == environ);
    CHECK((size_t)(argv - 1) % 16 == 0 && (size_t)__builtin_frame_address(0) % 16 == 0);
    while (*envp) puts(*envp++);
"""

WAITING = main_of('puts("ready"); fflush(stdout); getchar();')


def start_waiting(box, *command):
    process = box.start(*command, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    return process


def test_own_file_through_libc(shared_box):
    shared_box.same_as_native(probe(shared_box, main_of(OWN_FILE)))


def test_starting_itself_again(shared_box):
    assert shared_box.same_as_native(probe(shared_box, main_of(AGAIN))).stdout.count("again") == 4


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_names_and_auxiliary_vector(user_box, flag):
    program = probe(user_box, main_of(NAMES), "a-name-of-over-15-bytes", flag)
    native = user_box.same_as_native(program, "one", "", "two words").stdout
    script = user_box.blueprint(quoted(program))
    assert user_box.run(script, "one", "", "two words").stdout == native


def test_ps_and_pgrep_find_the_program(shared_box):
    program = probe(shared_box, WAITING, "waiter")
    pid = str(start_waiting(shared_box, shared_box.blueprint(quoted(program)), "word").pid)
    listed = shared_box.run(require("ps"), "-ww", "-o", "comm=,args=", "-p", pid).stdout
    assert listed.split() == ["waiter", str(program), "word"]
    assert pid in shared_box.run(require("pgrep"), "-x", "waiter").stdout.split()


def test_launcher_keeps_the_name_of_a_login_shell(shared_box):
    shared_box.ctl("wrap", "--elf", require("bash"), "--into", "bin")
    launcher = shared_box.dir / "bin/bash"
    words = ["-bash", "--noprofile", "-c", "echo $0; shopt login_shell"]
    native = shared_box.run(*words, executable=require("bash"))
    assert shared_box.run(*words, executable=launcher).stdout == native.stdout
    by_descriptor = main_of("fexecve(open(argv[1], O_RDONLY | O_CLOEXEC), argv + 2, envp);")
    assert (
        shared_box.run(probe(shared_box, by_descriptor), launcher, *words).stdout == native.stdout
    )


@pytest.mark.parametrize("form", [[], ["--elf"]], ids=["script", "launcher"])
def test_gcc_finds_its_files_behind_wrappers_first_on_path(shared_box, form):
    shared_box.ctl(
        "wrap", *form, require("gcc"), require("as"), "--into", "bin", "--allow-compiler"
    )
    source = shared_box.write("f.c", "#include <stddef.h>\nsize_t f(void) { return 7; }\n")
    shared_box.run(require("gcc"), "-c", source, "-o", "native.o")
    shared_box.run("gcc", "-c", source, env={"PATH": f"{shared_box.dir}/bin:/usr/bin"})
    assert (shared_box.dir / "f.o").read_bytes() == (shared_box.dir / "native.o").read_bytes()


def test_forms_of_the_first_line(shared_box):
    program = probe(shared_box, main_of('printf("%s %d %s\\n", argv[0], argc, argv[1]);'))
    expected = shared_box.run(program, "word").stdout
    named = shared_box.write("named.omos", quoted(program))
    for text in (f"#!/usr/bin/env omos\n{quoted(program)}", f"#!{shared_box.omos} {named}\n"):
        assert shared_box.run(shared_box.write("script", text, 0o755), "word").stdout == expected


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
def test_origin_through_two_links_in_a_prefix_with_spaces(shared_box, tags):
    box = shared_box
    needed = probe(box, "int one(void) { return 1; }", "my prefix/lib/libone.so").parent
    probe(box, "int two(void) { return 2; }", "my prefix/lib/libtwo.so")
    probe(box, "int three(void) { return 3; }", "my prefix/plugins/three.so")
    body = """
        int one(void);
        CHECK(one() == 1 && chdir("/") == 0);
        CHECK(dlopen("libtwo.so", RTLD_NOW));
        CHECK(dlopen("$ORIGIN/../plugins/three.so", RTLD_NOW));"""
    flags = [f"-L{needed}", "-lone", f"-Wl,{tags},-rpath,$ORIGIN/../lib"]
    (box.dir / "first").symlink_to(probe(box, main_of(body), "my prefix/bin/program", *flags))
    (box.dir / "second").symlink_to("first")
    box.same_as_native(box.dir / "second")
    box.same_as_native("./second")


def test_origin_that_only_dlopen_asks_for(shared_box):
    probe(shared_box, "int plugin;", "prefix/plugin.so")
    body = 'CHECK(dlopen("$ORIGIN/plugin.so", RTLD_NOW));'
    shared_box.same_as_native(probe(shared_box, main_of(body), "prefix/program"))


def unusual_state():
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGCHLD])
    os.umask(0o027)
    os.close(0)


def ignore_children():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


@pytest.mark.parametrize("strict", ["1", None], ids=["strict", "lenient"])
@pytest.mark.parametrize("prepare", [None, unusual_state, ignore_children])
def test_nothing_leaks_from_the_launch_that_starts_the_daemon(box, prepare, strict):
    program = probe(box, main_of(INHERITED))
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        for _ in range(2):
            env = {"OMOS_STRICT": strict}
            box.same_as_native(program, preexec_fn=prepare, pass_fds=[writer], env=env)
        os.close(writer)
        assert pipe.read() == b""  # which a daemon that held the pipe would block


def test_any_number_of_arguments(shared_box):
    program = probe(shared_box, main_of(ARGUMENTS))
    script = shared_box.blueprint(quoted(program))
    for count in (0, 1, 2, 3, 100_000):
        arguments = [str(n % 1000) for n in range(count)]
        native = shared_box.same_as_native(program, *arguments).stdout
        assert shared_box.run(script, *arguments).stdout == native
    shared_box.same_as_native(program, "x" * 100_000, "--trap", "--argv0", "\udcff\n")


def test_smallest_environment(shared_box):
    """Only OMOS's own variables stay, to keep the test off the user's daemon."""
    env = {name: None for name in shared_box.env if not name.startswith("OMOS_")}
    shared_box.same_as_native(probe(shared_box, main_of(ARGUMENTS)), env=env)


@pytest.mark.parametrize("needs", ["nothing", "program", "library", "plugin"])
def test_stack_is_executable_only_on_demand(shared_box, needs):
    def build(part, source, name, *flags):
        stack = "-zexecstack" if part == needs else "-znoexecstack"
        return probe(shared_box, source, name, stack, *flags)

    library, plugin = (build(part, "int unused;", f"{part}.so") for part in ("library", "plugin"))
    source = f"__attribute__((constructor)) void load(void) {{ dlopen({quoted(plugin)}, 1); }}"
    program = build("program", source + WAITING, "program", library)

    def writable_code(*command):
        pid = start_waiting(shared_box, *command).pid
        return [m.path for m in mappings(pid) if "wx" in m.permissions]

    assert writable_code(shared_box.omos, program) == writable_code(program)


@pytest.mark.parametrize("limit", [256 << 10, 64 << 20, resource.RLIM_INFINITY])
def test_stack_limit_reaches_threads(shared_box, limit):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the stack has a hard limit")
    body = """
        pthread_attr_t attributes;
        size_t size;
        char *stack;
        pthread_getattr_default_np(&attributes);
        pthread_attr_getstacksize(&attributes, &size);
        SHOW("%zu", size);
        CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
        pthread_attr_getstack(&attributes, (void **)&stack, &size);
        CHECK(stack < (char *)&size && (char *)&size < stack + size);
        CHECK(sbrk(64 << 20) != (void *)-1);"""
    program = probe(shared_box, main_of(body))
    shared_box.same_as_native(program)
    limits = (limit, resource.RLIM_INFINITY)
    shared_box.same_as_native(
        program, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, limits)
    )


@pytest.mark.parametrize("layout", ["--addr-compat-layout", "--addr-no-randomize"])
def test_other_address_layouts(shared_box, layout):
    setarch = [require("setarch"), layout]
    if shared_box.run(*setarch, "true", status=None).returncode:
        pytest.skip("personality() is denied")
    assert shared_box.run(*setarch, shared_box.omos, require("echo"), "hi").stdout == "hi\n"


def test_a_hit_reads_and_maps_no_library(shared_box):
    program = probe(shared_box, main_of(""), "program", "-lm")
    shared_box.launch(program)
    for command, opens in (([program], True), ([shared_box.omos, program], False)):
        shared_box.run(require("strace"), "-yo", "trace", "-e", "read,pread64,mmap", *command)
        assert ("libm.so" in (shared_box.dir / "trace").read_text()) == opens
