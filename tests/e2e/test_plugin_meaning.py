"""dlopen means the same with prelinked plugins as it does natively."""

import pytest
from harness import require
from plugin_rig import (
    host,
    learn_plugins,
    library,
    only_prelinked_plugins,
    plugins_of,
    same_when_prelinked,
)

NOISY = r"""#include <stdio.h>
__attribute__((constructor)) static void begin(void) { puts("begin %s"); }
__attribute__((destructor)) static void end(void) { puts("end %s"); }
"""
USER = "int value(void); int run(void) { return value(); }"


def noisy(name):
    return NOISY % (name, name)


def returning(number, name="value"):
    return f"int {name}(void) {{ return {number}; }}\n"


def obeyed(box, script, *flags, **options):
    """The lines that the host prints for `script`, natively and with prelinked plugins."""
    printed = same_when_prelinked(box, host(box, *flags), *script.split(), **options)
    return [line.strip() for line in printed.splitlines()]


@pytest.fixture
def three_values(box):
    """libuser.so needs libown.so. That and librival.so both define `value`."""
    library(box, returning(1), "libown.so")
    library(box, returning(2), "librival.so")
    library(box, USER, "libuser.so", "-lown", "-Wl,-z,lazy")


@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie"]])
def test_a_plugin_is_unseen_until_it_is_opened(box, flags):
    library(box, noisy("leaf") + returning(7), "libleaf.so")
    library(box, noisy("top") + "int from_host(void);" + USER.replace("();", "() + from_host();"),
            "libtop.so", "-lleaf")  # fmt: skip
    library(box, returning(3, "first"), "libfirst.so")
    script = """open ./libfirst.so  list libtop  loaded ./libtop.so  loaded libleaf.so
                open ./libtop.so  list libtop  loaded libleaf.so  call run  default run"""
    assert obeyed(box, script, *flags) == [
        *("ok", "", "not loaded", "not loaded", "begin leaf", "begin top", "ok", "./libtop.so"),
        *("loaded", "1007", "absent", "end top", "end leaf"),
    ]


@pytest.mark.parametrize(
    "script, value",
    [
        ("open ./librival.so open ./libuser.so", "1"),
        ("global ./librival.so open ./libuser.so", "2"),
        ("global ./librival.so lazy ./libuser.so", "2"),
        ("global ./librival.so deep ./libuser.so", "1"),
        ("global ./librival.so lazy-deep ./libuser.so", "1"),
        ("open ./libuser.so global ./librival.so use 0", "1"),
        ("lazy ./libuser.so global ./librival.so use 0", "2"),
        ("lazy-global ./libuser.so global ./librival.so use 0", "1"),
        ("global ./librival.so lazy ./libuser.so close 0", "1"),
        ("open ./librival.so global ./librival.so open ./libuser.so", "2"),
    ],
)
def test_scopes_and_modes(box, three_values, script, value):
    assert obeyed(box, script + " call run")[-1] == value


def test_a_set_serves_only_the_order_that_it_was_learned_in(box, three_values):
    program = host(box)
    usual = "open ./libuser.so global ./librival.so use 0 call run".split()
    other = "global ./librival.so open ./libuser.so call run".split()
    same_when_prelinked(box, program, *usual)
    assert same_when_prelinked(box, program, *other).endswith("2\n")
    with only_prelinked_plugins(box):
        assert box.same_as_native(program, *usual).stdout.endswith("1\n")


def test_a_lazy_slot_waits_for_a_later_definition(box):
    library(box, USER, "libuser.so", "-Wl,-z,lazy")
    library(box, returning(5), "liblater.so")
    script = "open ./libuser.so lazy ./libuser.so global ./liblater.so use 0 call run"
    assert obeyed(box, script) == ["./libuser.so: undefined symbol: value", "ok", "ok", "ok", "5"]


@pytest.mark.parametrize("mode, value", [("open", "1"), ("deep", "1")])
def test_a_symbolic_library_searches_itself_first(box, mode, value):
    library(box, returning(2), "librival.so")
    library(box, returning(1) + USER, "libself.so")
    data = (box.dir / "libself.so").read_bytes()
    # DT_SONAME becomes DT_SYMBOLIC, since a linker would bind the calls itself.
    tag = data.rindex((14).to_bytes(8, "little"), 0, data.index(b"GCC: "))
    box.write("libself.so", data[:tag] + (16).to_bytes(8, "little") + data[tag + 8 :])
    assert obeyed(box, f"global ./librival.so {mode} ./libself.so call run")[-1] == value


def test_a_provider_outside_dt_needed_outlives_its_handle(box):
    library(box, noisy("provider") + returning(4), "libprovider.so")
    library(box, noisy("user") + USER, "libuser.so")
    library(box, noisy("top"), "libtop.so", "-luser", "-lprovider")
    script = "open ./libtop.so open ./libuser.so close 0 loaded libprovider.so call run close 1"
    lines = obeyed(box, script + " loaded libprovider.so")
    assert lines[5:9] == ["end top", "0", "loaded", "4"] and lines[-1] == "not loaded"


def test_closing_and_opening_again_starts_afresh(box):
    library(box, "int value(void) { static int calls = 10; return ++calls; }", "libleaf.so")
    library(box, noisy("top") + USER, "libtop.so", "-lleaf")
    lines = obeyed(
        box, "open ./libtop.so call run call run close 0 list libleaf open ./libtop.so call run"
    )
    assert lines == [
        "begin top",
        "ok",
        "11",
        "12",
        "end top",
        "0",
        "",
        "begin top",
        "ok",
        "11",
        "end top",
    ]


def test_only_routines_that_do_nothing_are_skipped(box):
    handler = """#include <stdio.h>
        #include <stdlib.h>
        static void leave(void) { puts("handler"); }
        int run(void) { return atexit(leave); }"""
    library(box, returning(1), "libquiet.so")
    library(box, handler, "libhandler.so", "-lquiet")
    assert obeyed(box, "open ./libhandler.so call run close 0") == ["ok", "0", "handler", "0"]
    counts = {name: each["counts"] for name, each in plugins_of(box, "host").items()}
    assert counts["libquiet.so"]["routines_skipped"] == 4
    assert counts["libhandler.so"]["routines_skipped"] == 3


def test_another_namespace_has_its_own_copy(box):
    library(box, "int value(void) { static int calls; return ++calls; }", "libleaf.so")
    library(box, USER, "libtop.so", "-lleaf")
    script = (
        "apart ./libtop.so call run open ./libtop.so call run call run apart ./libtop.so call run"
    )
    assert obeyed(box, script) == ["ok", "1", "ok", "1", "2", "ok", "1"]


def test_the_callers_run_path_and_origin_choose_the_file(box):
    opener = r"""#include <dlfcn.h>
        int run(void) {
          int (*by_name)(void) = dlsym(dlopen("libby-name%s.so", RTLD_NOW), "value");
          int (*by_origin)(void) = dlsym(dlopen("$ORIGIN/inner/libinner%s.so", RTLD_NOW), "value");
          return 10 * by_name() + by_origin();
        }"""
    for number, folder in enumerate(["one", "two"], 1):
        library(box, returning(number), f"{folder}/libby-name{number}.so")
        box.compile(returning(number + 2), f"{folder}/inner/libinner{number}.so")
        library(box, opener % (number, number), f"{folder}/libopener{number}.so")
    script = "open one/libopener1.so call run open two/libopener2.so call run"
    assert obeyed(box, script) == ["ok", "13", "ok", "24"]


def test_failures_have_the_native_text(box):
    library(box, returning(1), "libgone.so")
    library(box, USER, "libneeds.so", "-lgone")
    (box.dir / "libgone.so").unlink()
    library(box, "extern int nowhere; int run(void) { return nowhere; }", "libundefined.so")
    library(box, returning(1), "libgood.so")
    box.write("libtext.so", "no library\n" * 20)
    names = ["absent", "needs", "undefined", "text", "good"]
    lines = obeyed(box, " ".join(f"open ./lib{name}.so" for name in names) + " list libun")
    assert lines[1].startswith("libgone.so: cannot open shared object file")
    assert lines[2:] == [
        "./libundefined.so: undefined symbol: nowhere",
        "./libtext.so: invalid ELF header",
        "ok",
        "",
    ]


def test_versions_weak_symbols_and_pointers(box):
    box.write("versions", "V1 { global: value; }; V2 { global: value; } V1;")
    library(box, returning(1), "libleaf.so", "-Wl,--version-script=versions")
    user = """#include <string.h>
        int value(void); extern int missing(void) __attribute__((weak));
        extern char **environ; static char ***slot = &environ + 1;
        int (*pointer)(void) = value; void *(*copy)(void *, const void *, size_t) = memcpy;
        int run(void) { return value() + 10 * pointer() + 100 * !missing + 1000 * (slot - 1 == &environ)
                               + 10000 * (copy == memcpy); }"""
    library(box, user, "libuser.so", "-lleaf")
    both = returning(1, "old") + returning(2, "new")
    both += 'asm(".symver old, value@V1; .symver new, value@@V2");'
    library(box, both, "libleaf.so", "-Wl,--version-script=versions")
    assert obeyed(box, "open ./libuser.so call run call value") == ["ok", "11111", "2"]


@pytest.mark.parametrize(
    "flags",
    [
        ["-fno-plt"],
        ["-Wl,-z,pack-relative-relocs"],
        ["-Wl,-z,max-page-size=0x200000"],
        ["-Wl,-z,noseparate-code", "-Wl,-z,norelro"],
        ["-Wl,--hash-style=sysv"],
        ["-fuse-ld=gold"],
        ["-fuse-ld=mold"],
    ],
    ids=" ".join,
)
def test_layouts_of_libraries(box, flags):
    if flags[0].startswith("-fuse-ld"):
        require("ld." + flags[0].partition("=")[2])
    source = """#include <string.h>
        static const char *words[] = {"one", "three"}; static char zeros[1 << 20]; int value(void);
        int run(void) { return strlen(words[zeros[5] + 1]) + value() + zeros[sizeof zeros - 1]; }"""
    library(box, returning(10), "libleaf.so", *flags)
    library(box, source, "libtop.so", "-lleaf", *flags)
    assert (
        obeyed(box, "open ./libtop.so call run close 0 lazy ./libtop.so call run")[1::3]
        == ["15"] * 2
    )
    assert plugins_of(box, "host")["libtop.so"]["counts"]["calls_direct"] > 0


def test_text_relocations_are_left_to_ld_so(box):
    source = ".globl run; run: movabs $number, %rax; mov (%rax), %eax; ret; .data; number: .long 6"
    library(
        box, source + '\n.section .note.GNU-stack, ""', "libtext.so", "-Wl,-z,notext", lang="asm"
    )
    assert obeyed(box, "open ./libtext.so call run", left=["libtext.so"]) == ["ok", "6"]
    assert plugins_of(box, "host")["libtext.so"]["reason"].endswith("has text relocations")


@pytest.mark.parametrize("flags", [[], ["-mtls-dialect=gnu2"], ["-ftls-model=initial-exec"]])
def test_thread_local_storage_in_old_and_new_threads(box, flags):
    library(box, "__thread int shared = 5;", "libleaf.so", *flags)
    source = "extern __thread int shared; static __thread int own = 70; int run(void) { return ++shared + ++own; }"
    library(box, source, "libtop.so", "-lleaf", *flags)
    program = """#include <dlfcn.h>
        #include <pthread.h>
        #include <stdio.h>
        static pthread_barrier_t opened; static int (*run)(void);
        static void *work(void *is_old) {
          if (is_old) pthread_barrier_wait(&opened);
          run();
          printf("%d\\n", run());
          return 0;
        }
        int main(void) {
          pthread_t old, new;
          pthread_barrier_init(&opened, 0, 2);
          pthread_create(&old, 0, work, "");
          run = dlsym(dlopen("./libtop.so", RTLD_LAZY), "run");
          printf("%d\\n", run());
          pthread_barrier_wait(&opened);
          pthread_join(old, 0);
          pthread_create(&new, 0, work, 0);
          pthread_join(new, 0);
        }"""
    assert same_when_prelinked(box, box.compile(program)) == "77\n79\n79\n"


def test_a_unique_symbol_is_one_for_the_process_and_keeps_its_library(box):
    source = 'inline int &counter() { static int n; return n; } extern "C" int run() { return ++counter(); }'
    for name in ("liba.so", "libb.so"):
        library(box, source, name, lang="c++")
    program = host(box)
    for first, second in ("ab", "ba"):
        script = f"open ./lib{first}.so call run open ./lib{second}.so call run close 0 loaded lib{first}.so"
        assert same_when_prelinked(box, program, *script.split()) == "ok\n1\nok\n2\n0\nloaded\n"


def test_resolvers_run_in_each_process(box):
    source = """#include <stdlib.h>
        static int one(void) { return 1; } static int two(void) { return 2; }
        static void *choose(void) { return getenv("SECOND") ? two : one; }
        int value(void) __attribute__((ifunc("choose")));
        static int own(void) __attribute__((ifunc("choose")));
        int twice(void) { return 2 * own(); }"""
    library(box, source, "libleaf.so")
    library(box, USER, "libtop.so", "-lleaf")
    script = "open ./libtop.so call run call twice".split()
    program = host(box)
    assert same_when_prelinked(box, program, *script) == "ok\n1\n2\n"
    with only_prelinked_plugins(box):
        assert box.same_as_native(program, *script, env={"SECOND": "1"}).stdout == "ok\n2\n4\n"


def test_exceptions_cross_plugins(box):
    header = "#include <stdexcept>\nstruct Odd : std::runtime_error { using runtime_error::runtime_error; };"
    library(box, header + 'void fail() { throw Odd("4"); }', "libleaf.so", lang="c++")
    catcher = """void fail();
        extern "C" int run() { try { fail(); } catch (const Odd &odd) { return *odd.what() - '0'; } return 0; }"""
    library(box, header + catcher, "libtop.so", "-lleaf", lang="c++")
    assert obeyed(box, "open ./libtop.so call run") == ["ok", "4"]


def test_opening_from_a_constructor_and_after_fork(box):
    library(box, noisy("inner") + returning(8), "libinner.so")
    outer = """#include <dlfcn.h>
        __attribute__((constructor)) static void begin(void) { dlopen("./libinner.so", RTLD_NOW | RTLD_GLOBAL); }"""
    library(box, outer + USER, "libouter.so", "-Wl,-z,lazy")
    library(box, returning(1, "first"), "libfirst.so")
    lines = obeyed(box, "open ./libfirst.so fork - lazy ./libouter.so call run")
    assert lines == ["ok", "child", "begin inner", "ok", "8", "end inner"]


def test_opening_and_closing_from_several_threads(box):
    library(box, returning(100), "libleaf.so")
    for number in range(4):
        library(box, USER.replace("();", f"() + {number};"), f"libplugin{number}.so", "-lleaf")
    program = box.compile("""#include <dlfcn.h>
        #include <pthread.h>
        #include <stdio.h>
        static void *work(void *number) {
          long sum = 0;
          for (int round = 0; round < 200; ++round) {
            char path[32];
            sprintf(path, "./libplugin%ld.so", ((long)number + round) % 4);
            void *plugin = dlopen(path, RTLD_NOW);
            sum += ((int (*)(void))dlsym(plugin, "run"))();
            dlclose(plugin);
          }
          return (void *)sum;
        }
        int main(void) {
          pthread_t threads[4];
          for (long each = 0; each < 4; ++each) pthread_create(&threads[each], 0, work, (void *)each);
          for (int each = 0; each < 4; ++each) {
            void *sum;
            pthread_join(threads[each], &sum);
            printf("%ld\\n", (long)sum);
          }
        }""")
    # Which of them loads libleaf.so varies, so some openings may stay unlearned.
    learn_plugins(box, lambda: box.launch(program))
    hits = box.ctl_json("stats")["plugin_hits"]
    assert box.same_as_native(program).stdout == "20300\n" * 4
    assert box.ctl_json("stats")["plugin_hits"] > hits


def test_the_program_finds_no_descriptor_of_ours(box):
    source = """#include <fcntl.h>
        #include <stdio.h>
        __attribute__((constructor)) static void begin(void) {
          for (int number = 3; number < 64; ++number) if (fcntl(number, F_GETFD) >= 0) puts("open");
        }"""
    library(box, source, "libplugin.so")
    assert obeyed(box, "open ./libplugin.so descriptors -") == ["ok", ". .. 0 1 2 3"]


def test_pythons_modules(box):
    script = """import ctypes, decimal, hashlib, json, sqlite3, ssl
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone(), ssl.OPENSSL_VERSION_NUMBER,
      hashlib.sha256(b"").hexdigest(), decimal.Decimal(1) / 7, ctypes.CDLL(None).abs(-3))"""
    python = box.dir / "python"
    python.symlink_to(require("/usr/bin/python3"))
    learn_plugins(box, lambda: box.launch(python, "-c", script))
    assert plugins_of(box, python)["libsqlite3.so.0"]["prelinked"]
    assert box.same_as_native(python, "-c", script).stdout.startswith("(42,)")
