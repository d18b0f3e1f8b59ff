"""What an image assumes of the machine, the limits and the kind of memory holds where it runs."""

import resource

import pytest
from harness import quoted, require, skip
from probes import confinement, main_of, probe

LENIENT = {"OMOS_STRICT": None}
MIB = 1 << 20


def limited(which, size):
    return {"preexec_fn": lambda: resource.setrlimit(which, (size, size))}


def emulator(name):
    options = ("-q", "--trace-children=yes") if name == "valgrind" else ()
    return require(name), *options


CLOCK = main_of("""
    struct timespec now;
    char text[4096];
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0 && time(0) > 0);
    SHOW("%zu", strlen(strcpy(text, argv[1])));
""")


@pytest.mark.parametrize("name", ["valgrind", "qemu-x86_64"])
def test_an_emulated_process_takes_no_image_of_the_real_machine(box, name):
    command = (*emulator(name), box.omos, probe(box, CLOCK), "four")
    expected = box.same_as_native(*command[-2:]).stdout
    result = box.run(*command, env=LENIENT)
    assert (result.stdout, result.stderr) == (expected, "")
    box.run(*command, status=125)


# Runs a command in which the auxiliary value of type argv[1] has one bit changed, or is absent.
FORGER = "#include <sys/ptrace.h>\n#include <sys/user.h>\n" + main_of("""
    struct user_regs_struct registers;
    int status;
    pid_t child = fork();
    if (child == 0) ptrace(PTRACE_TRACEME, 0, 0, 0), execv(argv[2], argv + 2), _exit(1);
    CHECK(wait(0) == child && ptrace(PTRACE_GETREGS, child, 0, &registers) == 0);
    long *word = (long *)registers.rsp + 1, type;
    for (int list = 0; list < 2; list++)
      while (ptrace(PTRACE_PEEKDATA, child, word++, 0)) {}
    for (; (type = ptrace(PTRACE_PEEKDATA, child, word, 0)) != atoi(argv[1]); word += 2)
      if (type == AT_NULL) return kill(child, SIGKILL), 77;
    if (type == AT_SYSINFO_EHDR) ptrace(PTRACE_POKEDATA, child, word, AT_IGNORE);
    else ptrace(PTRACE_POKEDATA, child, word + 1, ptrace(PTRACE_PEEKDATA, child, word + 1, 0) ^ 64);
    CHECK(ptrace(PTRACE_DETACH, child, 0, 0) == 0 && wait(&status) == child);
    return WEXITSTATUS(status);
""")
AUXILIARY_TYPES = {"AT_HWCAP": 16, "AT_HWCAP2": 26, "AT_SYSINFO_EHDR": 33, "AT_MINSIGSTKSZ": 51}


@pytest.mark.parametrize("name", AUXILIARY_TYPES)
def test_another_auxiliary_vector_refuses_the_image(shared_box, name):
    forger = probe(shared_box, FORGER, "forger")
    shared_box.launch("/bin/true")
    result = shared_box.run(
        forger, str(AUXILIARY_TYPES[name]), shared_box.omos, "/bin/true", status=None
    )
    if result.returncode == 77:
        skip(f"this kernel gives no {name}")
    assert result.returncode == 125 and "another processor or vDSO" in result.stderr


RSEQ = """
#include <sys/rseq.h>
static void *report(void *unused) {
  const struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
  SHOW("%u", __rseq_size);
  SHOW("%d", (int)area->cpu_id < 0 ? (int)area->cpu_id : 0);
  return unused;
}
unsigned size_at_start(void);
""" + main_of("""
    pthread_t thread;
    report(0);
    CHECK(pthread_create(&thread, 0, report, 0) == 0 && pthread_join(thread, 0) == 0);
    SHOW("%u", size_at_start());
""")

RSEQ_LIBRARY = """
#include <sys/rseq.h>
static unsigned size;
__attribute__((constructor)) static void look(void) { size = __rseq_size + 1; }
unsigned size_at_start(void) { return size - 1; }
"""


@pytest.mark.parametrize("denies_daemon", [False, True])
@pytest.mark.parametrize("kind", ["-fPIC", "-no-pie"])
def test_one_image_serves_processes_with_and_without_rseq(box, denies_daemon, kind):
    require("/usr/include/x86_64-linux-gnu/sys/rseq.h")
    deny = confinement(box, "SYS_rseq", "EPERM")
    program = probe(box, RSEQ, "program", kind, probe(box, RSEQ_LIBRARY, "libearly.so"))
    script = box.blueprint(f'(specialize "preinit" {quoted(program)})')
    box.run(*([deny] if denies_daemon else []), box.omosctl, "start")
    denied, allowed = box.run(deny, program).stdout, box.run(program).stdout
    if denied == allowed:
        skip("rseq is not available")
    assert box.run(deny, script).stdout == denied
    assert box.run(script).stdout == allowed
    assert box.ctl_json("stats")["builds"] == 1


LOCKER = main_of("""
    const char *lock(void);
    puts(lock());
""")


@pytest.mark.parametrize(
    "call",
    ["mlockall(", '((int (*)(int))dlsym(RTLD_DEFAULT, "mlockall"))(', "syscall(SYS_mlockall, "],
)
def test_padding_does_not_count_against_mlockall(user_box, call):
    box = user_box
    source = """const char filler[(2 << 20) + 4096] = {1};
        const char *lock(void) { return mlockall(MCL_CURRENT) ? strerror(errno) : "locked"; }"""
    source = source.replace("mlockall(", call)
    program = probe(box, LOCKER, "program", probe(box, source, "liblock.so"))
    limit = 6 * MIB
    if 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] < limit:
        skip("the limit on locked memory is too low")
    box.ctl("start")
    assert (
        box.same_as_native(program, **limited(resource.RLIMIT_MEMLOCK, limit)).stdout == "locked\n"
    )
    assert (
        "hugepages leaves out liblock.so: liblock.so may call mlockall"
        in box.ctl("show", program).stdout
    )


GAP = "extern char end[];" + main_of('printf("%ld", (char *)sbrk(0) - end);')


def test_a_fixed_programs_heap_is_as_random_as_the_kernels(shared_box):
    program = probe(shared_box, GAP, "program", "-no-pie")
    # The widest of 40 gaps is below half of the spread once in 2^40 tries.
    native = max(int(shared_box.run(program).stdout) for _ in range(40))
    image = max(int(shared_box.launch(program).stdout) for _ in range(40))
    assert native / 2 <= image <= native * 2


def test_without_randomisation_the_heap_adjoins_a_fixed_program(shared_box):
    program = probe(shared_box, GAP, "program", "-no-pie")
    fixed = (require("setarch"), "-R")
    native = shared_box.run(*fixed, program, status=None)
    if native.returncode != 0:
        skip("randomisation cannot be switched off")
    shared_box.launch(program)
    assert shared_box.run(*fixed, shared_box.omos, program).stdout == native.stdout


SECRET = """
static char secret[3 * 4096];
char *page(void) { return (char *)((long)secret + 8191 & -4096); }
__attribute__((constructor)) static void fill(void) { page()[4] = 7; }
"""
WIPE = """
char *page(void);
void wipe(void) {
  int status;
  CHECK(page()[4] == 7 && madvise(page(), 4096, MADV_WIPEONFORK) == 0);
  if (fork() == 0) _exit(page()[4]);
  CHECK(wait(&status) > 0 && status == 0 && page()[4] == 7);
  CHECK(madvise(page(), 4096, MADV_FREE) == 0);
}
"""


@pytest.mark.parametrize("switches", [(), ("split",), ("preinit",), ("split", "preinit")], ids=str)
@pytest.mark.parametrize(
    ("in_program", "in_library"),
    [(SECRET + WIPE, ""), ("", SECRET + WIPE), (WIPE, SECRET), (SECRET, WIPE)],
    ids=["program", "library", "the program advises", "the library advises"],
)
def test_a_small_bss_is_anonymous_memory(shared_box, in_program, in_library, switches):
    libraries = [
        probe(shared_box, in_library, "libone.so"),
        probe(shared_box, "int other = 1;", "libother.so"),
    ]
    source = in_program + "void wipe(void);" + main_of('wipe(); puts("wiped");')
    program = probe(shared_box, source, "program", *libraries)
    text = quoted(program)
    for switch in switches:
        text = f'(specialize "{switch}" {text})'
    assert shared_box.run(shared_box.blueprint(text)).stdout == "wiped\n"


def test_an_aligned_bss_is_anonymous_whatever_is_imported(shared_box):
    source = "static char secret[4096] __attribute__((aligned(4096)));" + main_of("""
        int (*advise)(void *, size_t, int) = dlsym(RTLD_DEFAULT, "madvise");
        SHOW("%d", advise(secret, sizeof secret, MADV_WIPEONFORK));""")
    assert shared_box.same_as_native(probe(shared_box, source)).stdout.endswith("= 0\n")


@pytest.mark.parametrize("name", ["valgrind", "qemu-x86_64"])
def test_an_emulated_first_launch_leaves_no_useless_daemon(box, name):
    program = probe(box, CLOCK)
    result = box.run(*emulator(name), box.omos, program, "four", env=LENIENT, timeout=60)
    assert result.stderr == ""
    assert box.same_as_native(program, "four").stdout == result.stdout


# Prints "image" or "native". The path is an argument, so that OMOS maps the program as usual.
ORIGIN = r"""
static void print_origin(const char *maps) {
  static char text[1 << 18];
  fread(text, 1, sizeof text - 1, fopen(maps, "r"));
  puts(strstr(text, "libc.so.6") ? "native" : "image");
}
"""
MAPS = "/proc/self/maps"


@pytest.mark.parametrize("which", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["as", "data"])
def test_only_a_tight_limit_on_memory_gives_up_the_image(box, which):
    program = probe(box, ORIGIN + main_of("print_origin(argv[1]);"))
    box.launch(program, MAPS)
    for size, origin in ((8 * MIB, "native\n"), (1024 * MIB, "image\n")):
        assert box.launch(program, MAPS, env=LENIENT, **limited(which, size)).stdout == origin
