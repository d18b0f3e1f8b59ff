"""What a capture must not keep or touch: choices made for one process, and other processes."""

import json

import pytest
from harness import quoted, require, skip
from probes import main_of, probe

RESOLVER = r"""
#include <cpuid.h>
#include <sched.h>
#include <sys/utsname.h>
#include <x86intrin.h>
extern long *__libc_stack_end;
extern char **_dl_argv;
void _dl_exception_create(char **copies, const char *name, const char *text);
static int is_fast(const char *text) { return text && text[0] == 'M' && text[5] == 'f'; }
static int lists_fast(char **list) {
  while (*list && !is_fast(*list)) list++;
  return *list != 0;
}
static int slow(void) { return 1; }
static int fast(void) { return 2; }
static void *choose(void) { return (CONDITION) ? fast : slow; }
LINKAGE int chosen(void) __attribute__((ifunc("choose")));
"""
SHOW_CHOICE = main_of('printf("%d", chosen());')
VARIABLES = "lists_fast((char **)__libc_stack_end + __libc_stack_end[0] + 2)"


def chooser(box, condition, *flags, place="library", binding="now"):
    """A program that prints 2 if `condition` holds in a resolver, and 1 if not."""
    source = RESOLVER.replace("CONDITION", condition)
    bind = f"-Wl,-z,{binding}"
    if place == "executable":
        return probe(box, source + SHOW_CHOICE, "program", "-DLINKAGE=static", "-fno-plt", *flags)
    if place == "library's own":
        source += "int call(void) { return chosen(); }"
        library = probe(box, source, "lib.so", "-DLINKAGE=static", "-fno-plt", *flags)
        return probe(box, "int call(void);" + SHOW_CHOICE, "program", "-Dchosen=call", library)
    library = probe(box, source, "lib.so", "-DLINKAGE=", "-fno-plt", *flags)
    return probe(box, "int chosen(void);" + SHOW_CHOICE, "program", library, bind)


def assert_falls_back(box, program, reason, *arguments, env=None):
    """There is no image, for `reason`, and the program gives what it gives natively."""
    refused = box.launch(program, *arguments, env=env, status=None)
    assert refused.stdout == "" and refused.returncode != 0
    assert reason in refused.stderr
    return box.same_as_native(program, *arguments, env=(env or {}) | {"OMOS_STRICT": None}).stdout


@pytest.mark.parametrize("place", ["executable", "library", "library's own"])
def test_a_resolver_that_reads_variables_gets_no_image(shared_box, place):
    program = chooser(shared_box, VARIABLES, place=place)
    reason = "an IFUNC resolver reads the arguments or the environment"
    assert assert_falls_back(shared_box, program, reason, env={"MODE": "fast"}) == "2"
    assert assert_falls_back(shared_box, program, reason) == "1"


@pytest.mark.parametrize(
    "condition, reason",
    [
        ("__libc_stack_end[0] == 2", "reads the arguments"),
        ("is_fast(_dl_argv[1])", "reads the arguments"),
        ("strlen(_dl_argv[0]) > 7", "reads the arguments"),
        (
            "({ long *p = __builtin_frame_address(0); while (*p != 0x7361663d45444f4d)"
            " p = (long *)((char *)p + 1); 1; })",
            "reads the arguments",
        ),
        (
            "({ Dl_info i; dladdr((void *)getauxval(AT_ENTRY), &i); strlen(i.dli_fname) > 7; })",
            "reads the arguments",
        ),
        (
            '({ char *c[3]; _dl_exception_create(c, (char *)__libc_stack_end, ""); *c[0] == 2; })',
            "has ld.so read the arguments",
        ),
        ("getauxval(AT_UID) == getauxval(AT_EUID)", "reads the auxiliary value of type 11"),
        ("getauxval(AT_EGID) != 54321", "reads the auxiliary value of type 14"),
        ("*(char *)getauxval(AT_EXECFN) == '/'", "reads the auxiliary value of type 31"),
        ("*(long *)getauxval(AT_RANDOM) != 0", "reads the auxiliary value of type 25"),
        ("__rdtsc() != 0", "reads the time stamp counter"),
        ("({ unsigned cpu; __rdtscp(&cpu) != 0; })", "reads the time stamp counter"),
        ("({ struct timespec t; !clock_gettime(CLOCK_REALTIME_COARSE, &t); })", "reads the clock"),
        ("sched_getcpu() >= 0", "calls the vDSO"),
        ("({ struct utsname u; uname(&u); u.nodename[0]; })", "makes system call 63"),
        ("({ long n; getrandom(&n, 8, 0); n != 0; })", "makes system call 318"),
        ("({ struct stat s; !fstat(1, &s); })", "makes system call"),
        ("({ struct rlimit r; !getrlimit(RLIMIT_STACK, &r); })", "makes system call 302"),
    ],
)
def test_a_resolver_that_looks_at_its_process_gets_no_image(shared_box, condition, reason):
    program = chooser(shared_box, condition)
    assert assert_falls_back(shared_box, program, reason, "MODE=fast") == "2"


@pytest.mark.parametrize(
    "condition",
    [
        '(__builtin_cpu_init(), __builtin_cpu_supports("sse2"))',
        "({ unsigned a, b, c, d; __cpuid(1, a, b, c, d); d & bit_SSE2; })",
        "getauxval(AT_HWCAP) != 0 && getauxval(AT_HWCAP2) != -1",
        "getauxval(AT_PAGESZ) == 4096 && !getauxval(AT_SECURE) && !getauxval(1000)",
        '!strcmp((char *)getauxval(AT_PLATFORM), "x86_64")',
        '!getenv("MODE")',  # libc has no environment yet, natively either
    ],
)
def test_an_ordinary_resolver_keeps_its_image(shared_box, condition):
    program = chooser(shared_box, condition, "-fstack-protector-all")
    assert shared_box.same_as_native(program, env={"MODE": "fast"}).stdout == "2"


def test_cloned_functions_keep_their_image(shared_box):
    source = '__attribute__((target_clones("avx2", "default"))) int chosen(void) { return 3; }'
    assert shared_box.same_as_native(probe(shared_box, source + SHOW_CHOICE)).stdout == "3"


@pytest.mark.parametrize("condition", [VARIABLES, 'getenv("MODE")'])
@pytest.mark.parametrize("version", ["OWN_1", "GLIBC_2.2.5"])
def test_a_lazily_bound_resolver_runs_in_each_process(shared_box, condition, version):
    script = shared_box.write("versions", version + " { global: chosen; };")
    program = chooser(shared_box, condition, f"-Wl,--version-script={script}", binding="lazy")
    assert shared_box.same_as_native(program).stdout == "1"
    assert shared_box.same_as_native(program, env={"MODE": "fast"}).stdout == "2"


def test_binding_now_by_variable_makes_a_lazy_resolver_run_in_the_capture(shared_box):
    program = chooser(shared_box, VARIABLES, binding="lazy")
    env = {"MODE": "fast", "LD_BIND_NOW": "1"}
    assert assert_falls_back(shared_box, program, "lib.so", env=env) == "2"


def test_a_resolver_that_the_bind_pass_calls_is_watched(shared_box):
    script = shared_box.write("versions", "GLIBC_2.22 { global: chosen; };")
    flags = (f"-Wl,--version-script={script}", "-Wl,-soname,libmvec.so.1")
    program = chooser(shared_box, VARIABLES, *flags, binding="lazy")
    (shared_box.dir / "lib.so").rename(shared_box.dir / "libmvec.so.1")
    env = {"MODE": "fast", "LD_LIBRARY_PATH": shared_box.dir}
    assert assert_falls_back(shared_box, program, "reads the arguments", env=env) == "2"


def test_code_lies_below_two_gigabytes_where_glibc_is_asked_for_that(shared_box):
    # ld.so's first mapping of a library must be executable for the setting to apply.
    library = probe(shared_box, "void f(void) {}", "lib.so", "-Wl,-z,noseparate-code")
    body = 'printf("%d", (size_t)dlsym(RTLD_DEFAULT, "f") < 1UL << 31);'
    program = probe(shared_box, main_of(body), "program", library)
    env = {"GLIBC_TUNABLES": "glibc.cpu.prefer_map_32bit_exec=1"}
    if shared_box.run(program, env=env).stdout != "1":
        skip("this glibc has no setting that maps code below 2 GiB")
    assert assert_falls_back(shared_box, program, "below 2 GiB", env=env) == "1"
    variable = {"LD_PREFER_MAP_32BIT_EXEC": "1"}
    assert assert_falls_back(shared_box, program, "LD_PREFER_MAP_32BIT_EXEC", env=variable) == "1"


def test_an_image_is_built_in_a_pid_namespace_with_an_outer_proc(box):
    """Both namespaces are the test's own. The outer one's sleepers hold the inner one's ids."""
    unshare = [require("unshare"), "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if box.run(*unshare, "true", status=None).returncode != 0:
        skip("PID namespaces cannot be made here")
    source = "int value; __attribute__((constructor)) void set(void) { value = 7; }"
    body = 'extern int value; printf("%d", value);'
    program = probe(box, main_of(body), "program", probe(box, source, "lib.so"))
    script = box.blueprint(f'(specialize "preinit" {quoted(program)})')
    box.write("inner", f"{script} && omosctl show --json {script} >shown; omosctl stop >/dev/null")
    outer = "for i in $(seq 60); do sleep 300 & done; unshare --pid --fork sh inner"
    assert box.run(*unshare, "sh", "-c", outer).stdout == "7"
    modules = json.loads((box.dir / "shown").read_text())["modules"]
    (library,) = (module for module in modules if module["path"].endswith("/lib.so"))
    assert library["counts"]["constructors_run_early"] > 0
