"""libomos, used by C programs through its installed header and pkg-config file."""

import pytest
from harness import quoted, require

PRELUDE = r"""
#include <omos.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static struct omos_error error;
static void* need(void* result) {
  if (!result) printf("%d %s\n", error.status, error.message), exit(1);
  return result;
}
static int call(struct omos_module* module, const char* name) {
  return ((int (*)(void))need(omos_symbol(module, name, &error)))();
}
"""


def flags(box):
    search = {"PKG_CONFIG_PATH": box.prefix / "lib/pkgconfig"}
    return box.run(require("pkg-config"), "--cflags", "--libs", "omos", env=search).stdout.split()


def client(box, source, *more):
    return box.compile(PRELUDE + source, "client", *flags(box), *more)


def test_the_example_starts_the_daemon_and_the_library_needs_only_libc(box):
    example = (box.prefix / "share/omos/examples/example.c").read_text()
    plot = box.compile(example, "plot", *flags(box))
    for _ in range(2):
        assert box.run(plot, "gain * sqrt(x)").stdout.splitlines()[8].split()[:2] == [
            "4.0",
            "3.000",
        ]
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["hits"]) == (1, 1)
    dynamic = box.run("readelf", "-d", box.prefix / "lib/libomos.so").stdout
    assert [line.split()[-1] for line in dynamic.splitlines() if "NEEDED" in line] == [
        "[libc.so.6]"
    ]


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_loaded_code_uses_the_clients_symbols_and_unloads(shared_box, kind):
    box = shared_box
    plugin = """
        int puts(const char*);
        extern int counter[2], exported; int helper(int);
        int *second = &counter[1], own = 7;
        int run(void) { return helper(++*second) + exported; }
        __attribute__((constructor)) static void hello(void) { puts("hello"); }
        __attribute__((destructor)) static void bye(void) { puts("bye"); }"""
    box.compile(plugin, "plugin.o", "-fPIC")
    source = """
        int counter[2] = {0, 20}, exported = 100;
        __attribute__((used)) static int helper(int x) { return 2 * x; }
        int main() {
          for (int round = 0; round < 2; ++round) {
            struct omos_module* module = need(omos_load("plugin.o", NULL, &error));
            void* found[2];
            if (omos_symbols(module, (const char*[]){"own", "second", NULL}, found, &error)) return 1;
            printf("%d ", call(module, "run"));
            printf("%d %d %d\\n", counter[1], ++*(int*)found[0], *(int**)found[1] == &counter[1]);
            if (omos_unload(module, &error)) return 1;
          }
        }"""
    program = client(box, source, kind, "-Wl,--export-dynamic-symbol=exported")
    expected = "hello\n142 21 8 1\nbye\nhello\n144 22 8 1\nbye\n"
    assert box.same_as_native(program).stdout == expected


def test_specializations_apply_in_order_and_an_edit_is_seen(shared_box):
    box = shared_box
    source = r"""
        int main() {
          const char* changes[] = {"(rename \"^f$\" \"g\")", "(copy-as \"^g$\" \"h\")", "lib-dynamic-impl", NULL};
          struct omos_module* module = need(omos_load("library.omos", changes, &error));
          printf("%d %d %d\n", call(module, "h"), !omos_symbol(module, "f", NULL),
                 (int)((size_t)omos_symbol(module, "g", NULL) >> 24));
        }"""
    program = client(box, source)
    box.write("library.omos", '(constraint-list "T" 0x21000000)\n(source "c" f.c)')
    for value in (1, 2):
        box.write("f.c", f"int f(void) {{ return {value}; }}")
        assert box.run(program).stdout == f"{value} 1 {0x21}\n"


def test_a_module_can_be_loaded_as_stubs(shared_box):
    box = shared_box
    library = """int puts(); int f(void) { return 4; }
        __attribute__((constructor)) static void start(void) { puts("fetched"); }"""
    box.compile(library, "f.o", "-fPIC")
    source = r"""
        int main() {
          struct omos_module* module = need(omos_load("f.o", (const char*[]){"lib-dynamic", NULL}, &error));
          puts("loaded");
          return call(module, "f");
        }"""
    assert box.run(client(box, source), status=4).stdout == "loaded\nfetched\n"


def test_errors_are_returned_and_never_printed(shared_box):
    box = shared_box
    source = """
        int main(int argc, char** argv) {
          call(need(omos_load_text(argc > 1 ? argv[1] : NULL, NULL, NULL, &error)), "absent");
        }"""
    program = client(box, source)
    for arguments, status, words in [
        (["missing.o"], 127, "missing.o"),
        (["(mrege /lib/libm)"], 126, "did you mean merge"),
        (['(source "c" "int nowhere(); int f() { return nowhere(); }")'], 126, "nowhere"),
        ([quoted(require("true"))], 126, "not a library"),
        (["/lib/libm"], 127, "does not define absent"),
        ([" " * 40000], 125, "put the blueprint in a file"),
        ([], 125, "no blueprint"),
    ]:
        result = box.run(program, *arguments, status=1)
        assert result.stdout.startswith(f"{status} ") and words in result.stdout
        assert result.stderr == ""
    unreachable = box.run(program, "/lib/libm", status=1, env={"OMOS_SOCKET": program / "socket"})
    assert unreachable.stdout.startswith("125 no daemon") and unreachable.stderr == ""


def test_threads_load_and_unload_at_once(box):
    source = """
        #include <dirent.h>
        #include <pthread.h>
        static void* work(void* number) {
          for (int round = 0; round < 20; ++round) {
            struct omos_module* module = need(omos_load((long)number % 2 ? "1.o" : "0.o", NULL, NULL));
            if (call(module, "f") != (long)number % 2 || omos_unload(module, NULL)) exit(2);
          }
          return NULL;
        }
        static int descriptors(void) {
          int count = 0;
          DIR* folder = opendir("/proc/self/fd");
          while (readdir(folder)) ++count;
          return closedir(folder), count;
        }
        int main() {
          const int before = descriptors();
          pthread_t threads[6];
          for (long i = 0; i < 6; ++i) pthread_create(&threads[i], NULL, work, (void*)i);
          for (long i = 0; i < 6; ++i) pthread_join(threads[i], NULL);
          printf("%d\\n", descriptors() - before);
        }"""
    for number in (0, 1):
        box.compile(f"int f(void) {{ return {number}; }}", f"{number}.o")
    assert box.run(client(box, source)).stdout == "0\n"
    assert box.ctl_json("stats")["builds"] == 2


def test_a_clients_symbol_beats_an_obsolete_one_of_libc(shared_box):
    shared_box.compile("int step(void); int run(void) { return step(); }", "plugin.o", "-fPIC")
    source = """int step(void) { return 123; }
        int main() { return call(need(omos_load("plugin.o", NULL, &error)), "run"); }"""
    shared_box.run(client(shared_box, source), status=123)


@pytest.mark.parametrize("has_default_socket", [False, True])
def test_it_works_under_fakeroot(user_box, has_default_socket):
    box = user_box
    if has_default_socket:
        del box.env["OMOS_SOCKET"]
        box.env["XDG_RUNTIME_DIR"] = str(box.socket.parent)
    example = (box.prefix / "share/omos/examples/example.c").read_text()
    library = box.prefix / "lib"
    options = f"-I{box.prefix}/include", f"-L{library}", "-lomos", f"-Wl,-rpath,{library}"
    plot = box.compile(example, "plot", *options)
    faked = [box.run(require("fakeroot"), plot, "x").stdout for _ in range(2)]
    assert box.ctl_json("stats")["hits"] == 1
    assert faked == [box.run(plot, "x").stdout] * 2
