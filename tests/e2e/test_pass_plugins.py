"""(pass FILE [ARGS] M): the interface, the installed pass, and passes that go wrong."""

import re

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT
from harness import quoted, require, wait_until

PRELUDE = r"""
#include <omos-pass.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static const struct omos_image *o;
static uint64_t address_of(const char *name) {
  for (size_t m = 0, n; m < o->module_count; m++)
    for (const struct omos_symbol *s = o->symbols(m, &n); n--; s++)
      if (!strcmp(s->name, name)) return s->address;
  o->fail("no symbol %s", name);
}
static const struct omos_reference *reference_to(const char *name) {
  size_t n;
  for (const struct omos_reference *r = o->references(0, &n); n--; r++)
    if (!strcmp(r->name, name)) return r;
  o->fail("no reference to %s", name);
}
static int get(const char *name) { int value; o->read(address_of(name), &value, 4); return value; }
static void set(const char *name, int value) { o->write(address_of(name), &value, 4); }
"""

NUMBER = '#include <stdio.h>\nint number = 1; int main() { printf("%d\\n", number); }'


def pass_source(body, extra=""):
    return f"{PRELUDE}{extra}\nvoid omos_pass(const struct omos_image *i) {{ o = i; {body} }}\n"


def pass_library(box, body, *flags, extra=""):
    include = f"-I{box.prefix}/include"
    return box.compile(pass_source(body, extra), "mine.so", "-w", include, *flags)


def number_under(box, file, *flags):
    box.compile(NUMBER, "program", *flags)
    return box.blueprint(f"(pass {file} program)", "run.omos")


def setting(box, *settings, module="program"):
    text = f"(set-values (list {' '.join(map(quoted, settings))}) {module})"
    return box.blueprint(text, "run.omos")


def shown(box, script, name):
    return next(m for m in box.ctl_json("show", script)["modules"] if m["path"].endswith(name))


# The interface


@pytest.mark.parametrize("file", ["mine.so", "mine.c", "mine.cc"])
def test_a_library_or_a_source_file(shared_box, file):
    box = shared_box
    body = 'set("number", get("number") + 41); o->count(0, "sums", 2); o->count(0, "sums", 3);'
    if file == "mine.so":
        pass_library(box, body, "-fvisibility=hidden")
    elif file == "mine.c":
        box.write(file, pass_source(body))
    else:
        caught = f'try {{ throw std::string("x"); }} catch (const std::string&) {{ {body} }}'
        box.write(file, pass_source(caught, "#include <string>"))
    script = number_under(box, file)
    assert box.run(script).stdout == "42\n"
    assert box.run(box.dir / "program").stdout == "1\n"
    assert shown(box, script, "/program")["counts"]["pass_sums"] == 5
    assert re.search(r"pass sums +5\n", box.ctl("show", script).stdout)


@pytest.mark.parametrize(
    "arguments, seen", [("", ""), ('"a b"', "<a b>"), ('(list "x" "" 7)', "<x><><7>")]
)
def test_arguments(shared_box, arguments, seen):
    body = """char text[99] = "";
        for (size_t n = 0; n < o->argument_count; n++)
          sprintf(text + strlen(text), "<%s>", o->arguments[n]);
        o->fail("saw %s.", text);"""
    pass_library(shared_box, body)
    script = shared_box.blueprint(f"(pass mine.so {arguments} /bin/true)")
    complaint = shared_box.run(script, status=126).stderr
    assert f"{script}:2:1: pass mine.so: saw {seen}.\n" in complaint


def test_nested_passes_run_from_the_inside_and_share_no_state(shared_box):
    box = shared_box
    body = 'static int runs; set("number", get("number") * 10 + atoi(o->arguments[0]) * ++runs);'
    pass_library(box, body)
    box.compile(NUMBER)
    script = box.blueprint('(pass mine.so "4" (pass mine.so "3" (pass mine.so "2" program)))', "r")
    assert box.run(script).stdout == "1234\n"


def test_a_pass_has_only_the_modules_of_its_operand(shared_box):
    box = shared_box
    library = box.compile("static int n = 1; int theirs(void) { return n; }", "libpart.so")
    source = """#include <stdio.h>
        static int n = 1; int theirs(void); int exported;
        int main() { printf("%d %d\\n", n, theirs()); }"""
    box.compile(source, "program", library, "-rdynamic")
    assert box.run(setting(box, "n=5")).stdout == "5 5\n"
    script = box.blueprint('(merge program (set-values "n=5" libpart.so))', "part.omos")
    assert box.run(script).stdout == "1 5\n"
    pass_library(box, 'o->write(o->look_up("exported")->address, "x", 1);')
    script = box.blueprint("(merge program (pass mine.so libpart.so))", "outside.omos")
    assert "outside the modules of M" in box.run(script, status=126).stderr


def test_a_pass_in_one_program_of_a_multiplex_leaves_the_others(shared_box):
    shared_box.compile("int getppid(void); int main() { return getppid() == -7; }", "main.o")
    linked = "(merge /lib/crt0.o main.o /lib/libc)"
    script = shared_box.blueprint(
        f'(multiplex (list "a" (set-values "getppid()=-7" {linked})) (list "b" {linked}))'
    )
    shared_box.run(script, "a", status=1)
    shared_box.run(script, "b", status=0)


@pytest.mark.parametrize("libc", ["/lib/libc", "/lib/libc-static"])
def test_a_program_that_the_blueprint_links(shared_box, libc):
    shared_box.compile(NUMBER, "main.o")
    script = setting(shared_box, "number=8", module=f"(merge /lib/crt0.o main.o {libc})")
    assert shared_box.run(script).stdout == "8\n"


@pytest.mark.parametrize("flags", [[], ["-fno-plt"], ["-no-pie", "-fno-pie"]])
def test_references_and_calls_lead_to_new_code(shared_box, flags):
    box = shared_box
    source = """#include <stdio.h>
        #include <unistd.h>
        int sites;
        void report() { int first = getppid(); printf("%d %d %d\\n", first, getppid(), sites); }
        int main() { report(); }"""
    box.compile(source, "program", *flags)
    body = r"""
        const struct omos_reference *r = reference_to("getppid");
        if (r->state != OMOS_REFERENCE_BOUND || r->target != o->look_up("getppid")->address)
          o->fail("wrong target");
        size_t n;
        for (const struct omos_call *c = o->calls(0, &n); n--; c++)
          if (c->slot == r->slot && c->address > address_of("report")) set("sites", get("sites") + 1);
        /* movabs $counter, %rcx; incl (%rcx); mov (%rcx), %eax; ret */
        char code[] = "\x48\xb9........\xff\x01\x8b\x01\xc3";
        uint64_t counter = o->allocate_data(4), function = o->allocate_code(sizeof code);
        memcpy(code + 2, &counter, 8);
        o->write(counter, &(int){6}, 4);
        o->write(function, code, sizeof code);
        o->write(r->slot, &function, 8);"""
    pass_library(box, body)
    script = box.blueprint("(pass mine.so program)", "run.omos")
    for _ in range(2):
        *results, sites = box.run(script).stdout.split()
        assert results == ["7", "8"]
    if "-no-pie" not in flags:  # there, chance decides which calls can be told from data
        assert sites == "2"


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,pack-relative-relocs"]])
def test_pointers_in_data_are_references(shared_box, flags):
    source = "int target, number; int *pointer = &target; int main() { return number; }"
    shared_box.compile(source, "program", "-pie", "-fPIE", *flags)
    body = """size_t n;
        for (const struct omos_reference *r = o->references(0, &n); n--; r++)
          if (r->slot == address_of("pointer") && r->target == address_of("target"))
            set("number", 3);"""
    pass_library(shared_box, body)
    shared_box.run(shared_box.blueprint("(pass mine.so program)", "run.omos"), status=3)


def test_a_file_without_section_headers_has_its_exports(shared_box):
    content = shared_box.compile(NUMBER, "program", "-rdynamic").read_bytes()
    shared_box.write(
        "program", content[:40] + bytes(8) + content[48:60] + bytes(4) + content[64:], 0o755
    )
    assert shared_box.run(setting(shared_box, "number=2")).stdout == "2\n"


def test_a_large_write_from_another_thread(shared_box):
    source = """#include <stdio.h>
        char big[3 << 20];
        int main() { long sum = 0; for (int i = 0; i < sizeof big; i++) sum += big[i];
                     printf("%ld\\n", sum); }"""
    shared_box.compile(source)
    extra = """#include <pthread.h>
        static void *fill(void *bytes) {
          o->write(address_of("big"), memset(bytes, 2, 3 << 20), 3 << 20); return 0; }"""
    body = "pthread_t t; pthread_create(&t, 0, fill, malloc(3 << 20)); pthread_join(t, 0);"
    pass_library(shared_box, body, extra=extra)
    script = shared_box.blueprint("(pass mine.so program)", "run.omos")
    assert shared_box.run(script).stdout == f"{6 << 20}\n"


# Inputs


def test_a_changed_file_rebuilds_the_image(box):
    script = number_under(box, "mine.so")
    for value in (2, 3):
        pass_library(box, f'set("number", {value});')
        assert [box.run(script).stdout for _ in range(2)] == [f"{value}\n"] * 2
    assert box.ctl_json("stats")["builds"] == 2


def test_a_changed_source_or_header_rebuilds_the_image(shared_box):
    box = shared_box
    script = number_under(box, "mine.c")
    for in_source, in_header in ((10, 1), (20, 1), (20, 2)):
        if in_header == 1:
            box.write("mine.c", pass_source(f'set("number", {in_source} + N);', '#include "n.h"'))
        if in_source == 10 or in_header == 2:
            box.write("n.h", f"#define N {in_header}\n")
        assert box.run(script).stdout == f"{in_source + in_header}\n"


def test_the_libraries_of_a_pass_are_inputs(shared_box):
    box = shared_box
    helper = box.compile("int value(void) { return 2; }", "libhelper.so")
    pass_library(box, 'set("number", value());', "-L.", "-lhelper", "-Wl,-rpath,$ORIGIN")
    script = number_under(box, "mine.so")
    assert box.run(script).stdout == "2\n"
    helper.unlink()
    assert "pass mine.so: it needs libhelper.so" in box.run(script, status=126).stderr
    box.compile("int value(void) { return 3; }", "libhelper.so")
    assert box.run(script).stdout == "3\n"


def test_a_file_that_a_pass_depends_on_is_an_input(shared_box):
    box = shared_box
    path = quoted(box.dir / "value")
    body = f"""o->depend_on({path}); FILE *file = fopen({path}, "r");
        set("number", file ? fgetc(file) - '0' : -1);"""
    pass_library(box, body)
    script = number_under(box, "mine.so")
    assert box.run(script).stdout == "-1\n"
    for value in "45":
        box.write("value", value)
        assert box.run(script).stdout == f"{value}\n"


# The built-in passes keep what a plugin wrote


def test_direct_calls_do_not_skip_a_changed_plt_entry(shared_box):
    box = shared_box
    source = '#include <stdio.h>\nint getppid(void); int main() { printf("%d\\n", getppid()); }'
    box.compile(source, "program", "-fplt")
    body = r"""size_t n; int distance;
        for (const struct omos_call *c = o->calls(0, &n); n--; c++) {
          if (c->slot != reference_to("getppid")->slot || c->size != 5) continue;
          o->read(c->address + 1, &distance, 4);
          o->write(c->address + c->size + distance, "\x6a\xf9\x58\xc3", 4); /* return -7 */
        }"""
    pass_library(box, body)
    script = box.blueprint("(pass mine.so program)", "run.omos")
    assert box.run(script).stdout == "-7\n"
    left_out = shown(box, script, "/program")["left_out"]
    assert left_out["direct-calls"] == "the pass mine.so changed its code"
    assert shown(box, script, "/libc.so.6")["counts"]["calls_direct"] > 0


def test_an_empty_constructor_that_a_pass_fills_is_run(shared_box):
    box = shared_box
    library = box.compile("int part;", "libpart.so")
    box.compile("int main() {}", "program", "-Wl,--no-as-needed", library)
    body = r"""char exit_9[] = "\x6a\x09\x5f\x6a\x3c\x58\x0f\x05";
        o->write(address_of("frame_dummy"), exit_9, 8);"""
    pass_library(box, body)
    box.run(box.blueprint("(merge program (pass mine.so libpart.so))", "run.omos"), status=9)


def test_constructors_see_the_change_under_preinit(shared_box):
    box = shared_box
    source = """static int seed = 1, grown;
        __attribute__((constructor)) static void grow(void) { grown = seed * 2; }
        int result(void) { return grown; }"""
    library = box.compile(source, "libpart.so")
    box.compile("int result(void); int main() { return result(); }", "program", library)
    plain = box.blueprint('(specialize "preinit" program)', "plain.omos")
    assert shown(box, plain, "libpart.so")["counts"]["constructors_run_early"] > 0
    script = setting(box, "seed=21", module='(specialize "preinit" program)')
    box.run(script, status=42)
    assert "the pass passes/set-values.c" in shown(box, script, "libpart.so")["left_out"]["preinit"]


def test_the_moved_data_of_split_libraries(shared_box):
    box = shared_box
    part = """int shared_N = 1; static int own_N = 1, zero_N; static const int fixed_N = 1;
        int sum_N(void) { return shared_N + own_N + zero_N + *(volatile int *)&fixed_N; }"""
    libraries = [box.compile(part.replace("N", n), f"lib{n}.so") for n in "ab"]
    source = '#include <stdio.h>\nint main() { printf("%d %d\\n", sum_a(), sum_b()); }'
    box.compile(source, "program", "-w", "-std=c99", *libraries)
    settings = "shared_b=2000", "own_b=300", "zero_b=40", "fixed_b=5"
    script = setting(box, *settings, module='(specialize "split" program)')
    assert box.run(script).stdout == "3 2345\n"
    assert "data" in shown(box, script, "libb.so")


def test_images_that_share_a_library_do_not_share_its_changes(shared_box):
    box = shared_box
    source = "const char padding[2 << 20] = {1}; int answer(void) { return 1; }"
    library = box.compile(source, "liblarge.so")
    program = box.compile("int answer(void); int main() { return answer(); }", "program", library)
    box.launch(program, status=1)
    script = setting(box, "answer()=2")
    box.run(script, status=2)
    assert shown(box, script, "liblarge.so")["huge_bytes"] > 0
    box.launch(program, status=1)


# The installed pass

VALUES = r"""
#include <stdio.h>
static signed char tiny = 1; static char guard = 9; short small = 1; static long large;
static const unsigned constant = 1; float single = 1; double real = 1;
static char array[8] = "earlier"; static const char *pointer = "old";
__thread int per_thread = 1; char odd[3];
static int answer(void) { return 1; }
static long wide(void) { return puts("wide"); }
static void noisy(void) { puts("noise"); }
int main() {
  noisy();
  printf("%d %d %d %ld %u %g %g %s %d %d %ld", tiny, guard, small, large,
         *(volatile unsigned *)&constant, single, real, array, array[6], answer(), wide());
  printf(" %s\n", pointer);
}
"""


@pytest.mark.parametrize("flags", [[], ["-no-pie", "-fcf-protection"]])
def test_set_changes_each_kind_of_definition(shared_box, flags):
    shared_box.compile(VALUES, "program", *flags)
    settings = "tiny=-128 small=0x100 large=-5000000000 constant=4294967295 single=0.5 real=-2e10"
    settings += " array[]=a=b answer()=7 wide()=-3 noisy()= *pointer=new"
    result = shared_box.run(setting(shared_box, *settings.split()))
    assert result.stdout == "-128 9 256 -5000000000 4294967295 0.5 -2e+10 a=b 0 7 -3 new\n"


def test_set_in_a_stock_program(shared_box):
    call = '(set-values "geteuid()=4242")'
    assert shared_box.ctl("run", "--with", call, require("id"), "-u").stdout == "4242\n"


def test_set_reaches_calls_inside_a_stripped_library(shared_box):
    source = """__attribute__((noipa)) int allowed(void) { return 0; }
        int check(void) { return allowed() + 10; }"""
    library = shared_box.compile(source, "libpart.so", "-O2", "-s", "-Wl,-Bsymbolic")
    shared_box.compile("int check(void); int main() { return check(); }", "program", library)
    script = setting(shared_box, "allowed()=1")  # longer than the function, so it uses the padding
    shared_box.run(script, status=11)
    assert shown(shared_box, script, "libpart.so")["counts"]["pass_functions_set"] == 1


def test_set_finds_the_executables_copy_of_a_variable(shared_box):
    box = shared_box
    library = box.compile("int level = 1; int twice(void) { return 2 * level; }", "libpart.so")
    source = "extern int level; int twice(void); int main() { return level + twice(); }"
    box.compile(source, "program", "-no-pie", "-fno-pie", library)
    box.run(setting(box, "level=5"), status=15)
    script = box.blueprint('(merge program (set-values "level=5" libpart.so))', "part")
    assert "put the pass around the whole program" in box.run(script, status=126).stderr


def test_set_does_not_overwrite_the_next_function(shared_box):
    source = r"""__asm__(".text; .p2align 4; .type brief, @function; brief: ret; .size brief, 1;"
                         ".globl main; main: xor %eax, %eax; ret; .p2align 4");"""
    shared_box.compile(source)
    complaint = shared_box.run(setting(shared_box, "brief()=1"), status=126).stderr
    assert "the new code takes 6 bytes, and the function has 1" in complaint


@pytest.mark.parametrize(
    "text, message",
    [
        ("tiny", "is none of NAME=NUMBER"),
        ("=1", "is none of NAME=NUMBER"),
        ("absent=1", "no module of M defines absent"),
        ("tiny=256", "does not fit in 8 bits"),
        ("tiny=-129", "does not fit in 8 bits"),
        ("tiny=1.5", "does not fit in 8 bits"),
        ("single=1e50", "does not fit in 32 bits"),
        ("large=99999999999999999999", "does not fit in 64 bits"),
        ("small=yes", "not a number"),
        ("large=09", "not a number"),
        ("small=", "not a number"),
        ("odd=1", "the variable has 3 bytes"),
        ("array[]=12345678", "take 9 bytes, and the array has 8"),
        ("*small=x", "it is no pointer"),
        ("answer=1", "answer is a function"),
        ("answer()=x", "return an integer"),
        ("small()=1", "small is a variable"),
        ("per_thread=2", "thread-local"),
        ("strlen()=2", "an IFUNC"),
    ],
)
def test_set_explains_a_wrong_setting(shared_box, text, message):
    shared_box.compile(VALUES)
    complaint = shared_box.run(setting(shared_box, text), status=126).stderr
    assert "set-values.c: " in complaint and text in complaint and message in complaint


# Passes that go wrong


def complaint_about(box, script, status=126):
    """The message of a launch that would be allowed to fall back, and must not."""
    result = box.run(script, env=LENIENT, status=status)
    assert result.stdout == ""
    return result.stderr


@pytest.mark.parametrize(
    "body, message",
    [
        ("size_t n; o->symbols(o->module_count, &n);", "there is no module 2: M has 2"),
        ("size_t n; o->references(-1, &n);", "there is no module"),
        ("o->calls(0, NULL);", "gave calls a null pointer"),
        ('o->count(9, "x", 1);', "there is no module 9"),
        ('o->count(0, "a\\n", 1);', "the name of a count"),
        ('o->write(0, "x", 1);', "cannot write 1 bytes at 0x0: that is outside the modules of M"),
        ("char c; o->read(-1, &c, 1);", "cannot read 1 bytes at 0xffffffffffffffff"),
        ('char c; o->read(address_of("number"), &c, -1);', "past the end of a segment of"),
        ('o->write(address_of("number"), NULL, 4);', "gave write a null pointer"),
        ('o->write(o->look_up("_r_debug")->address, "x", 1);', "outside the modules of M"),
        ('o->write(reference_to("time")->slot + 7, "x", 1);', "filled at each launch"),
        ('char c[2]; o->read(reference_to("time")->slot - 1, c, 2);', "filled at each launch"),
        ('set("initial_values", 2);', "thread-local variables"),
        ('o->write(o->allocate_data(2), "abc", 3);', "past the end of the room"),
        ("o->allocate_code(1 << 20);", "no room for 1048576 more bytes of code"),
        ("o->allocate_data(-1);", "cannot allocate"),
        ('o->depend_on("relative");', "needs an absolute path"),
        ("o->fail(NULL);", "gave no reason"),
    ],
)
def test_misuse_is_refused(shared_box, body, message):
    source = """#include <time.h>
        __thread int per_thread = 1; int number; void *clock_pointer[] = {0, time};
        int main() { return per_thread; }"""
    shared_box.compile(source, "program", "-Wl,--defsym=initial_values=ADDR(.tdata)")
    pass_library(shared_box, body)
    complaint = complaint_about(shared_box, shared_box.blueprint("(pass mine.so program)", "run"))
    assert "pass mine.so: " in complaint and message in complaint


@pytest.mark.parametrize(
    "body, message",
    [
        ('o->write(reference_to("")->slot, "x", 1);', "filled at each launch"),  # an IFUNC's
        ("o->allocate_code(1);", "no spare room"),
    ],
)
def test_misuse_in_a_static_program(shared_box, body, message):
    shared_box.compile(NUMBER, "main.o")
    pass_library(shared_box, body)
    script = shared_box.blueprint("(pass mine.so (merge /lib/crt0.o main.o /lib/libc-static))")
    assert message in complaint_about(shared_box, script)


@pytest.mark.parametrize(
    "body, message",
    [
        (
            'puts("so far"); raise(SIGSEGV);',
            "crashed: Segmentation fault\nThe pass printed:\nso far",
        ),
        ("abort();", "it crashed: Aborted"),
        ('set("number", 2); exit(0);', "it exited with status 0 instead of returning"),
        ("_exit(3);", "it exited with status 3"),
        ("closefrom(3);", "closed a descriptor that is not its own"),
    ],
)
def test_a_pass_that_does_not_return_costs_only_its_request(box, body, message):
    daemon = rig.start_daemon(box)
    pass_library(box, body)
    script = number_under(box, "mine.so")
    complaint = complaint_about(box, script)
    assert "pass mine.so: " in complaint and message in complaint
    pass_library(box, 'set("number", 2);')
    assert box.run(script).stdout == "2\n"
    assert rig.daemon_pid(box) == daemon


def test_an_exception_is_reported(shared_box):
    shared_box.write(
        "mine.cc", pass_source('throw std::range_error("far");', "#include <stdexcept>")
    )
    complaint = complaint_about(shared_box, number_under(shared_box, "mine.cc"))
    assert "pass mine.cc: it threw an exception: far" in complaint


def test_a_pass_that_hangs_is_stopped(box):
    daemon = rig.start_daemon(box, build_time_limit=5)
    pass_library(box, 'for (;;) { puts("still here"); usleep(1000); }')
    complaint = complaint_about(box, number_under(box, "mine.so"), status=125)
    assert "build-time-limit" in complaint and "running the pass mine.so" in complaint
    wait_until(lambda: box.daemon_pids() == [daemon], "the pass's process to end")
    assert box.launch(box.dir / "program").stdout == "1\n"


def test_what_a_pass_prints_or_does_to_its_process_is_harmless(box):
    body = """for (int n = 0; n < 50000; n++) { puts("chatter"); fputs("more\\n", stderr); }
        puts("last words"); chdir("/"); umask(0777); set("number", getchar());"""
    pass_library(box, body, extra="#include <sys/stat.h>")
    result = box.run(number_under(box, "mine.so"))
    assert (result.stdout, result.stderr) == ("-1\n", "")
    assert "last words" in box.log_tail()


@pytest.mark.parametrize(
    "source, message",
    [
        ("int other;", "it exports no function omos_pass"),
        ("void omos_pass(void) {}", "it exports no omos_pass_version"),
        (
            "const unsigned omos_pass_version = 99; void omos_pass(void) {}",
            "it was built for version 99 of omos-pass.h",
        ),
        ("void absent(void); void omos_pass(void) { absent(); }", "undefined symbol: absent"),
    ],
)
def test_a_library_that_is_no_pass(shared_box, source, message):
    shared_box.compile(source, "mine.so")
    complaint = complaint_about(shared_box, number_under(shared_box, "mine.so"))
    assert "pass mine.so: " in complaint and message in complaint


@pytest.mark.parametrize("kind", ["text", "other machine", "truncated", "object", "program"])
def test_a_file_that_is_no_library(shared_box, kind):
    box = shared_box
    good = pass_library(box, "").read_bytes()
    content = {
        "text": b"hello\n",
        "other machine": good[:18] + (183).to_bytes(2, "little") + good[20:],
        "truncated": good[:2000],
        "object": box.compile("int x;", "x.o").read_bytes(),
        "program": box.compile("int main() {}", "x").read_bytes(),
    }
    box.write("mine.so", content[kind])
    complaint = complaint_about(box, number_under(box, "mine.so"))
    assert "pass mine.so: " in complaint and "a pass is a shared library" in complaint


def test_no_fallback_before_the_image_exists_or_without_a_daemon(box):
    box.compile(NUMBER)
    script = setting(box, "number=2")
    unreachable = {"OMOS_SOCKET": box.write("plain-file", "") / "socket"}
    plain = box.blueprint("program", "plain.omos")
    assert box.run(plain, env=LENIENT | unreachable).stdout == "1\n"
    assert box.run(script, env=LENIENT | unreachable, status=125).stdout == ""
    assert box.run(script, env=LENIENT).stdout == "2\n"
    assert box.run(script, env=LENIENT | {"OMOS_DISABLE": "1"}).stdout == "2\n"
