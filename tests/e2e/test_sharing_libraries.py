"""Libraries that are linked from objects: "lib-constrained" and "lib-dynamic"."""

from pathlib import Path

import pytest
from harness import quoted, require, skip
from test_sharing import backing_of, start

LIBRARY = """
int puts(const char*);
int count = 40;
static const char* const words[] = {"called", "again"};
__attribute__((constructor)) static void prepare(void) { ++count; }
void* code(void) { puts(words[count++ != 41]); return code; }
int* counter(void) { return &count; }
"""
CLIENT = """
#include <stdio.h>
void* code(void); int* counter(void); extern int count;
int main() {
  void* address = code();
  printf("%p %p NAME\\n", address, &count);
  fflush(stdout);
  getchar();
  return count != 42 || counter() != &count || address != code;
}
"""


def program(box, *modules, name="program.omos"):
    return box.blueprint(f"(merge /lib/crt0.o {' '.join(modules)} /lib/libc)", name)


def addresses(box, script):
    return [int(word, 16) for word in box.run(script).stdout.split()[1:3]]


@pytest.mark.parametrize("model", ["-fPIC", "-fno-pic"])
def test_the_clients_of_a_self_contained_library_share_its_pages(shared_box, model):
    """The blueprint is that of figure 1 in the paper."""
    box = shared_box
    box.compile(LIBRARY, "libc/gen/code.o", model)
    box.compile("int spare(void) { return 1; }", "libc/string/spare.o", model)
    box.write(
        "lib.omos", '(constraint-list "T" 0x100000 "D" 0x40200000)\n(merge libc/gen libc/string)'
    )
    pages = []
    for name in ("one", "two"):
        box.compile(CLIENT.replace("NAME", name), f"{name}.o")
        script = program(box, f'(hide "^nothing$" {name}.o)', "lib.omos", name=name)
        process, code = start(box, script)
        assert 0x100000 < code < 0x104000
        pages.append(backing_of(process.pid, code))
    assert pages[0] == pages[1]
    if model == "-fno-pic":
        assert 0x4020_0000 <= addresses(box, script)[1] < 0x4020_4000

    moved = '(specialize "lib-constrained" (list "T" 0x1000000) lib.omos)'
    assert 0x100_0000 < addresses(box, program(box, "one.o", moved))[0] < 0x100_4000


def test_fixed_libraries_that_want_one_address(box):
    box.compile(LIBRARY, "code.o", "-fno-pic")
    box.compile('const char* other(void) { return "x"; }', "other.o", "-fno-pic")
    box.compile(CLIENT, "main.o", "-fno-pic")

    def both(spec):
        libraries = (
            f'(specialize "lib-constrained" (list {spec}) {name}.o)' for name in ("other", "code")
        )
        return program(box, "main.o", *libraries)

    assert 0x3000_4000 < addresses(box, both('"T" 0x30000000'))[0] < 0x3001_0000
    [conflict] = box.ctl_json("conflicts")["conflicts"]
    assert "code.o" in conflict["name"] and "other.o" in conflict["obstacle"]
    message = box.run(both('"require" "T" 0x30000000'), status=126).stderr
    assert "collides" in message and "code.o" in message and "other.o" in message


@pytest.mark.parametrize("model", ["-fPIC", "-fno-pic"])
@pytest.mark.parametrize("use", ["hook()", "setting"])
def test_a_library_that_refers_back_is_bound_for_each_client(shared_box, model, use):
    box = shared_box
    box.compile(
        f"int hook(); extern int setting; int own; int* p() {{ return &own; }} int ask() {{ return {use}; }}",
        "ask.o",
        model,
    )
    for value in (3, 4):
        text = f"int ask(); int setting = {value}; int hook() {{ return {value}; }} int main() {{ return ask(); }}"
        box.compile(text, f"{value}.o")
        script = program(box, f"{value}.o", '(specialize "lib-constrained" ask.o)')
        box.run(script, status=value)
    is_linked_in = "linked into its client" in box.ctl("check", script).stderr
    assert is_linked_in == ((model, use) == ("-fno-pic", "setting"))


@pytest.mark.parametrize("model", ["-fPIC", "-fno-pic"])
def test_a_library_may_use_only_what_something_defines(shared_box, model):
    box = shared_box
    box.compile("int nowhere(), own; int* get() { return nowhere() ? &own : 0; }", "get.o", model)
    box.compile("int main() {}", "main.o")
    library = '(specialize "lib-constrained" get.o)'
    stock = box.blueprint(f"(merge {quoted(require('true'))} {library})", "stock.omos")
    for script in (program(box, "main.o", library), stock):
        for result in (box.run(script, status=126), box.ctl("check", script, status=126)):
            assert "undefined symbol nowhere, referenced by the library get.o" in result.stderr
    box.run(program(box, "main.o", f'(rename-refs "^nowhere$" "getpid" {library})'))


def test_a_library_may_use_weak_and_linker_defined_symbols(shared_box):
    box = shared_box
    source = """extern char _end[]; __attribute__((weak)) int maybe();
        int get() { return !maybe + (_end > (char*)9); }"""
    box.compile(source, "get.o", "-fPIC")
    box.compile("int get(); int main() { return get(); }", "main.o")
    box.run(program(box, "main.o", '(specialize "lib-constrained" get.o)'), status=2)


def test_export_links_a_constrained_library_in(box):
    box.compile(LIBRARY, "code.o", "-fno-pic")
    box.compile(CLIENT, "main.o")
    box.ctl("export", program(box, "main.o", '(specialize "lib-constrained" code.o)'), "-o", "out")
    assert box.run(box.dir / "out").stdout.startswith("called")


MAPS = """
#include <stdio.h>
#include <string.h>
static int mapped(const char* name) {
  char line[4096]; int count = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) count += strstr(line, name) != NULL;
  return fclose(maps), count > 0;
}
"""


def test_a_dynamic_library_is_mapped_by_its_first_call_only(box):
    library = box.compile(
        'int puts(); int twice(int x) { return 2 * x; } __attribute__((constructor)) void hi() { puts("hi"); }',
        "liblazy.so",
    )
    box.compile(
        MAPS
        + """int twice(int);
        int main(int argc, char** argv) {
          printf("%d\\n", mapped("liblazy"));
          if (argc > 1) { printf("%d ", twice(argc)); printf("%d %d\\n", twice(5), mapped("liblazy")); }
        }""",
        "main.o",
    )
    script = program(box, "main.o", f'(specialize "lib-dynamic" {quoted(library)})')
    assert box.run(script).stdout == "0\n"
    assert box.ctl_json("stats")["builds"] == 1
    assert box.run(script, "x").stdout == "0\nhi\n4 10 1\n"

    box.ctl("export", script, "-o", "exported")
    script.unlink()
    assert box.run(box.dir / "exported", "x").stdout == "0\nhi\n4 10 1\n"
    library.unlink()
    assert box.run(box.dir / "exported").stdout == "0\n"
    message = box.run(box.dir / "exported", "x", status=127).stderr
    assert "twice" in message and "liblazy.so" in message


@pytest.mark.parametrize(("feature", "lanes"), [("sse2", 2), ("avx", 4), ("avx512f", 8)])
def test_first_calls_from_many_threads_keep_every_argument(shared_box, feature, lanes):
    box = shared_box
    if feature not in Path("/proc/cpuinfo").read_text().split():
        skip(f"this processor lacks {feature}")
    vectors, numbers = range(9), range(7)
    parameters = ", ".join([*(f"vector v{n}" for n in vectors), *(f"long i{n}" for n in numbers)])
    terms = " + ".join(
        [*(f"v{n} * {n + 1}" for n in vectors), *(f"(double)(i{n} << {n})" for n in numbers)]
    )
    common = f"""
        #include <errno.h>
        #include <pthread.h>
        #include <stdio.h>
        typedef double vector __attribute__((vector_size({lanes * 8})));
        vector far({parameters});"""
    wipe = '__asm__("vzeroall");' if lanes > 2 else ""
    library = f"""
        __attribute__((constructor)) static void start(void) {{ puts("started"); errno = 5; {wipe} }}
        vector far({parameters}) {{ return {terms}; }}"""
    arguments = ", ".join([*(f"v * {n + 3}" for n in vectors), *(f"seed + {n}" for n in numbers)])
    main = f"""
        static vector near({parameters}) {{ return {terms}; }}
        pthread_barrier_t barrier;
        static void* work(void* pointer) {{
          long seed = (long)pointer, wrong = 0;
          vector v;
          for (int lane = 0; lane < {lanes}; ++lane) v[lane] = seed + lane + 1;
          pthread_barrier_wait(&barrier);
          errno = 77;
          const vector got = far({arguments}), expected = near({arguments});
          for (int lane = 0; lane < {lanes}; ++lane) wrong |= got[lane] != expected[lane];
          return (void*)(wrong || errno != 77 ? 1L : 0L);
        }}
        int main() {{
          pthread_t threads[8]; long wrong = 0; void* result;
          pthread_barrier_init(&barrier, NULL, 8);
          for (long i = 0; i < 8; ++i) pthread_create(&threads[i], NULL, work, (void*)i);
          for (long i = 0; i < 8; ++i) pthread_join(threads[i], &result), wrong += (long)result;
          return wrong;
        }}"""
    box.compile(common + library, "far.o", "-fPIC", f"-m{feature}")
    box.compile(common + main, "main.o", f"-m{feature}")
    assert box.run(program(box, "main.o", '(specialize "lib-dynamic" far.o)')).stdout == "started\n"


def test_a_dynamic_library_uses_the_programs_variables_but_keeps_its_own(shared_box):
    box = shared_box
    box.write(
        "sub/get.c", "extern int shared; int own = 1; int inner(void) { return shared += own; }"
    )
    box.write("sub/renamed.omos", '(rename "^inner$" $1 (source "c" get.c "-O1"))')
    lazy = '(let ((name "get")) (specialize "lib-dynamic" (sub/renamed name)))'
    box.compile("int shared = 5, get(void); int main() { get(); return shared; }", "good.o")
    box.run(program(box, "good.o", lazy), status=6)
    box.compile("int shared; extern int own; int main() { return own; }", "bad.o")
    assert "bad.o uses own, a variable" in box.run(program(box, "bad.o", lazy), status=126).stderr


def test_gdb_debugs_an_exported_program_and_its_dynamic_library(shared_box):
    box = shared_box
    box.compile(
        "int inner(int x) { return x; }\nint outer(int x) { return inner(x + 1); }",
        "lib.o",
        "-g",
        "-fPIC",
    )
    box.compile("int outer(int); int main() { return outer(6); }", "main.o", "-g")
    script = program(box, "main.o", '(specialize "lib-dynamic" (show "^outer$" lib.o))')
    box.ctl("export", script, "-o", "exported")
    commands = ["set breakpoint pending on", "break lib.o.c:1", "run", "backtrace"]
    output = box.run(
        require("gdb"), "-nx", "-batch", *(f"-ex={line}" for line in commands), "exported"
    ).stdout
    assert "inner (x=7)" in output and "outer (x=6)" in output and "main ()" in output


def test_libc_can_be_constrained(shared_box):
    box = shared_box
    box.compile('#include <stdio.h>\nint main() { printf("%zx", (size_t)puts >> 24); }', "main.o")
    libc = '(specialize "lib-constrained" (list "T" 0x1000000) /lib/libc)'
    assert box.run(box.blueprint(f"(merge /lib/crt0.o main.o {libc})")).stdout == "1"


@pytest.mark.parametrize("kind", ["lib-constrained", "lib-dynamic"])
def test_exceptions_leave_a_library(shared_box, kind):
    box = shared_box
    box.compile("void boom() { throw 7; }", "boom.o", "-fPIC", lang="c++")
    box.compile(
        "void boom(); int main() { try { boom(); } catch (int n) { return n; } }",
        "main.o",
        lang="c++",
    )
    box.run(
        program(
            box, "main.o", f'(specialize "{kind}" (merge boom.o /lib/libstdc++))', "/lib/libstdc++"
        ),
        status=7,
    )


@pytest.mark.parametrize("kind", ["lib-constrained", "lib-dynamic"])
def test_a_library_unwinds_in_a_client_with_the_static_cxx_library(shared_box, kind):
    box = shared_box
    source = """int cleaned(int);
        struct Guard { ~Guard() { cleaned(1); } };
        void boom() { Guard guard; throw 7; }"""
    box.compile(source, "boom.o", "-fPIC", lang="c++")
    source = """void boom(); static int count; int cleaned(int n) { return count += n; }
        int main() { try { boom(); } catch (int n) { return n + count; } }"""
    box.compile(source, "main.o", lang="c++")
    box.run(
        program(box, "main.o", f'(specialize "{kind}" boom.o)', "/lib/libstdc++-static"), status=8
    )


@pytest.mark.parametrize(
    ("modules", "words"),
    [
        ('(specialize "lib-constrained" get.o) /lib/libc-static', "static C library"),
        ('(specialize "lib-dynamic" get.o) /lib/libc-static', "static C library"),
        ('(specialize "lib-dynamic" get.o) /lib/libc', "-fPIC"),
        ('(override (specialize "lib-constrained" get.o) own.o) /lib/libc', "its own value"),
        ('(specialize "lib-constrained" get.o) own.o /lib/libc', "duplicate symbol value"),
    ],
)
def test_what_cannot_work_is_refused(shared_box, modules, words):
    box = shared_box
    box.compile("int value = 1; int* get(void) { return &value; }", "get.o", "-fno-pic")
    box.compile("int value = 2;", "own.o")
    box.compile("int* get(void); int main() { return *get(); }", "main.o")
    script = box.blueprint(f"(merge /lib/crt0.o main.o {modules})")
    assert words in box.run(script, status=126).stderr
