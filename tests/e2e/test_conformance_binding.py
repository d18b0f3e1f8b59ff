"""Symbols bind in an image as ld.so binds them, also after dlopen."""

import pytest
from harness import quoted, require
from probes import main_of, probe

UNRESOLVED = "-Wl,--allow-shlib-undefined"
EXECUTABLES = pytest.mark.parametrize(
    "kind", [["-fPIE", "-pie"], ["-fno-PIE", "-no-pie"]], ids=["pie", "fixed"]
)


def test_lazy_function_that_comes_later_or_never(shared_box):
    box = shared_box
    caller = probe(box, "int late(void); int call(void) { return late(); }", "caller.so", "-zlazy")
    supplier = probe(box, "int late(void) { return 7; }", "supplier.so")
    body = """
        int call(void);
        if (argc > 1) CHECK(dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL));
        return call();"""
    program = probe(box, main_of(body), "program", caller, UNRESOLVED)
    box.same_as_native(program, supplier, status=7)
    assert "undefined symbol: late" in box.same_as_native(program, status=127).stderr


def test_lazy_dlopen_tolerates_an_undefined_function(shared_box):
    plugin = probe(shared_box, "void absent(void); void f(void) { absent(); }", "p.so", "-zlazy")
    body = "CHECK(!dlopen(argv[1], RTLD_NOW)); puts(dlerror()); CHECK(dlopen(argv[1], RTLD_LAZY));"
    shared_box.same_as_native(probe(shared_box, main_of(body)), plugin)


def test_dlopen_of_a_library_in_the_image(shared_box):
    box = shared_box
    source = '__attribute__((constructor)) void start(void) { puts("constructed"); }'
    library = probe(box, source, "libonce.so", "-Wl,-soname,libonce.so")
    (box.dir / "soft.so").symlink_to(library)
    body = """
        void *handle = dlopen("libonce.so", RTLD_NOW | RTLD_NOLOAD);
        for (int i = 1; i < argc; i++) CHECK(handle && dlopen(argv[i], RTLD_NOW) == handle);
        for (int i = 0; i < argc; i++) CHECK(dlclose(handle) == 0);
        CHECK(dlsym(RTLD_DEFAULT, "start"));"""
    program = probe(box, main_of(body), "program", library, f"-Wl,-rpath,{box.dir}")
    assert box.same_as_native(program, library, "./soft.so").stdout == "constructed\n"
    # The same bytes in a new file, as after a package is installed again.
    box.write("draft", library.read_bytes(), 0o755).rename(library)
    (box.dir / "hard.so").hardlink_to(library)
    assert box.same_as_native(program, "./soft.so", "./hard.so").stdout == "constructed\n"


def test_plugins_nss_and_iconv_bind_to_the_image(shared_box):
    plugin = probe(shared_box, "int host(void); int run(void) { return host() + 1; }", "plugin.so")
    source = """
        #include <iconv.h>
        #include <pwd.h>
        int calls;
        void *__libc_malloc(size_t);
        void *malloc(size_t size) { return calls++, __libc_malloc(size); }
        int host(void) { return 41; }
    """
    body = """
        for (int i = 0; i < 3; i++) {
          void *handle = dlopen(argv[1], RTLD_NOW);
          CHECK(((int (*)(void))dlsym(handle, "run"))() == 42 && dlclose(handle) == 0);
        }
        CHECK(calls > 0);
        int __nss_configure_lookup(const char *, const char *);
        __nss_configure_lookup("passwd", "compat");
        SHOW("%s", getpwuid(0)->pw_name);
        char text[8] = "", *in = "\\xa4", *out = text;
        size_t left = 1, room = sizeof text;
        iconv(iconv_open("UTF-8", "ISO-8859-15"), &in, &left, &out, &room);
        SHOW("%s", text);
        Dl_info libc;
        CHECK(dladdr(__nss_configure_lookup, &libc));
        CHECK(dlmopen(LM_ID_NEWLM, libc.dli_fname, RTLD_NOW));"""
    program = probe(shared_box, source + main_of(body), "program", "-rdynamic")
    assert "root" in shared_box.same_as_native(program, plugin).stdout


def test_versions_weak_and_protected_symbols(shared_box):
    box = shared_box
    library = probe(box, "int f(void) { return 0; }", "libf.so")
    old = probe(box, "int f(void); int unversioned(void) { return f(); }", "libold.so", library)
    source = """
        __attribute__((symver("f@V1"))) int f1(void) { return 1; }
        __attribute__((symver("f@@V2"))) int f2(void) { return 2; }
        __attribute__((visibility("protected"))) int kept(void) { return 3; }
        int open_to_all(void) { return 4; }
        int inner(void) { return kept() * 10 + open_to_all(); }"""
    script = box.write("versions", "V1 { f; }; V2 { f; kept; open_to_all; inner; } V1;")
    probe(box, source, "libf.so", f"-Wl,--version-script={script}")
    source = """
        int f(void), first(void), unversioned(void), inner(void);
        __asm__(".symver first, f@V1");
        __attribute__((weak)) int absent(void);
        int kept(void) { return 5; }
        int open_to_all(void) { return 6; }
    """
    body = """
        printf("%d %d %d %d %d", first(), f(), unversioned(), inner(), absent ? absent() : -1);
        CHECK(dlvsym(RTLD_DEFAULT, "f", "V1") == first && dlsym(RTLD_DEFAULT, "f") == f);"""
    program = probe(box, source + main_of(body), "program", old, library, "-rdynamic")
    assert box.same_as_native(program).stdout == "1 2 1 36 -1"


@EXECUTABLES
def test_function_addresses_and_copied_variables(shared_box, kind):
    source = """
        int counter = 5, *pointer = &counter;
        const char *const names[] = {"one", "two"};
        void bump(void) { counter++; }
        static int chosen(void) { return 8; }
        static void *choose(void) { return chosen; }
        int indirect(void) __attribute__((ifunc("choose")));
        void *address(int n) { return (void *[]){bump, puts, strlen, &counter, &stdout}[n]; }"""
    body = """
        extern int counter, *pointer, indirect(void);
        extern const char *const names[2];
        void bump(void), *address(int);
        void *own[] = {bump, puts, strlen, &counter, &stdout};
        for (int i = 0; i < 5; i++) CHECK(address(i) == own[i]);
        bump();
        printf("%d %d %s %d %zu", counter, *pointer, names[1], indirect(), strlen(names[0]));"""
    program = probe(
        shared_box, main_of(body), "program", probe(shared_box, source, "lib.so"), *kind
    )
    assert shared_box.same_as_native(program).stdout == "6 6 two 8 3"


def test_next_definition_in_a_chain_of_libraries(shared_box):
    source = """int chain(void) {
        int (*next)(void) = dlsym(RTLD_NEXT, "chain");
        return DIGIT + (next ? 10 * next() : 0);
    }"""
    libraries = [probe(shared_box, source, f"lib{n}.so", f"-DDIGIT={n}") for n in (1, 2, 3)]
    program = probe(shared_box, main_of('int chain(void); printf("%d", chain());'), "p", *libraries)
    assert shared_box.same_as_native(program).stdout == "321"


TLS_PROGRAM = """
static __thread int own = 3;
__thread char aligned[64] __attribute__((aligned(256)));
int linked(void), (*loaded)(void);
pthread_barrier_t opened;
void *work(void *wait) {
  if (wait) pthread_barrier_wait(&opened);
  for (int i = 0; i < 3; i++) CHECK(linked() == 5 + 2 * i && loaded() == 5 + 2 * i && own++ == 3 + i);
  CHECK((size_t)aligned % 256 == 0);
  return NULL;
}
int main(int argc, char **argv) {
  pthread_t before, after;
  pthread_barrier_init(&opened, NULL, 2);
  pthread_create(&before, NULL, work, "wait");
  CHECK(loaded = dlsym(dlopen(argv[1], RTLD_LAZY), "plugin"));
  pthread_create(&after, NULL, work, NULL);
  work("wait");
  return pthread_join(before, NULL) + pthread_join(after, NULL);
}
"""


@pytest.mark.parametrize(
    "model",
    [
        "-ftls-model=global-dynamic",
        "-ftls-model=local-dynamic",
        "-ftls-model=initial-exec",
        "-mtls-dialect=gnu2",
    ],
)
def test_thread_local_storage(shared_box, model):
    source = """
        __thread int NAME(_set) = 5;
        static __thread int zero;
        int NAME()(void) { return NAME(_set)++ + zero++; }"""
    linked, plugin = (
        probe(shared_box, f"#define NAME(end) {name}##end\n{source}", f"{name}.so", "-O1", model)
        for name in ("linked", "plugin")
    )
    shared_box.same_as_native(probe(shared_box, TLS_PROGRAM, "program", linked), plugin)


@EXECUTABLES
def test_constructor_order_in_a_diamond(shared_box, kind):
    def announcing(name, *flags, more=""):
        source = f"""
            __attribute__((constructor)) static void up(int argc, char **argv) {{
              printf("+{name} %s\\n", argv[argc - 1]);
            }}
            __attribute__((destructor)) static void down(void) {{ puts("-{name}"); }}"""
        return probe(shared_box, source + more, name, *flags)

    base = announcing("base.so")
    more = """
        static void first(void) { puts("preinit"); }
        __attribute__((section(".preinit_array"), used)) static void (*entry)(void) = first;
        static void last(void) { puts("atexit"); }
        int main() { atexit(last); }"""
    sides = announcing("left.so", base), announcing("right.so", base)
    program = announcing("top", *sides, *kind, more=more)
    for word in ("one", "two"):
        lines = shared_box.same_as_native(program, word).stdout.splitlines()
        assert (lines[:2], lines[-1]) == (["preinit", f"+base.so {word}"], "-base.so")


SWITCHES = [None, "no-direct-calls", "no-concatenate", "no-hugepages"]


@pytest.mark.parametrize("switch", SWITCHES)
def test_exceptions_and_module_names(shared_box, switch):
    box = shared_box
    source = """
        char padding[3 << 20] = {1};
        extern const char table[2 << 20] = {1};
        void thrower() {
          void *frames[16];
          Dl_info place;
          for (int i = 0, count = backtrace(frames, 16); i < count; i++) {
            CHECK(dladdr(frames[i], &place));
            printf("%s %s\\n", place.dli_fname, place.dli_sname ? place.dli_sname : "?");
          }
          throw 42;
        }"""
    deep = probe(box, source, "deep.so", lang="c++")
    source = 'struct Guard { ~Guard() { puts("unwound"); } }; void thrower();'
    middle = probe(box, source + "void middle() { Guard g; thrower(); }", "m.so", deep, lang="c++")
    source = """
        void middle();
        int list(dl_phdr_info *module, size_t, void *) {
          printf("%s %d\\n", module->dlpi_name, module->dlpi_phnum);
          return 0;
        }
        int main() {
          try { middle(); } catch (int number) { SHOW("%d", number); }
          dl_iterate_phdr(list, nullptr);
        }"""
    program = probe(box, source, "program", middle, "-rdynamic", lang="c++")
    text = f'(specialize "{switch}" {quoted(program)})' if switch else quoted(program)
    native = box.run(program).stdout
    assert "unwound\nnumber = 42" in native
    assert box.run(box.blueprint(text)).stdout == native


LINKS = {
    "lazy": "-zlazy",
    "now": "-znow",
    "no-plt": "-fno-plt",
    "ibt": "-fcf-protection -Wl,-z,ibtplt",
    "relr": "-Wl,-z,pack-relative-relocs",
    "sysv-hash": "-Wl,--hash-style=sysv",
    "one-code-segment": "-Wl,-z,noseparate-code,-z,norelro",
    "large-pages": "-Wl,-z,max-page-size=0x200000",
    "kept-relocations": "-Wl,--emit-relocs",
    "large-model": "-mcmodel=large",
    "gold": "-fuse-ld=gold",
    "lld": "-fuse-ld=lld",
    "lld-retpoline": "-fuse-ld=lld -Wl,-z,retpolineplt",
    "mold": "-fuse-ld=mold",
}


@pytest.mark.parametrize("link", LINKS)
def test_files_from_each_linker_and_form_of_plt(shared_box, link):
    box, flags = shared_box, ["-O2", *LINKS[link].split()]
    if link.startswith("lld"):
        (box.dir / "ld.lld").symlink_to(require("ld.lld-14"))
        flags.append(f"-B{box.dir}")
    elif link in ("gold", "mold"):
        require(f"ld.{link}")
    source = """
        static const char *words[] = {"zero", "one", "two"};
        int say(int n) { return puts(words[n]); }
        void *taken(void) { return getpid() ? say : NULL; }
        int twice(int n) { return say(n), say(n + 1); }"""
    body = """
        int say(int), twice(int);
        void *taken(void);
        CHECK(taken() == say && say(0) && twice(argc));
        SHOW("%zu", strlen(argv[0]));"""
    program = probe(box, main_of(body), "program", probe(box, source, "lib.so", *flags), *flags)
    assert box.same_as_native(program).stdout.startswith("zero\none\ntwo\n")


def test_table_in_the_code_that_looks_like_a_call(shared_box):
    source = """
        .text
        .globl table, function
        function: .cfi_startproc
          jmp getpid@PLT
          .cfi_endproc
        table: call getpid@PLT
          jmp *getppid@GOTPCREL(%rip)
        .section .note.GNU-stack"""
    library = shared_box.compile(source, "table.so", lang="asm")
    body = """
        unsigned char *table = dlsym(RTLD_DEFAULT, "table");
        int function(void);
        CHECK(function() == getpid());
        for (int i = 0; i < 11; i++) printf("%02x", table[i]);"""
    shared_box.same_as_native(probe(shared_box, main_of(body), "program", library))


def test_no_direct_calls_serves_a_module_that_checks_and_patches_itself(shared_box):
    source = """
        extern const unsigned char __executable_start[], etext[];
        extern void *_GLOBAL_OFFSET_TABLE_[];
        int replacement(void) { return -7; }"""
    body = """
        unsigned sum = 0;
        for (const unsigned char *c = __executable_start; c < etext; c++) sum = sum * 31 + *c;
        SHOW("%x", sum);
        getppid();
        void **slot = _GLOBAL_OFFSET_TABLE_ + 3;
        while (*slot != dlsym(RTLD_DEFAULT, "getppid")) slot++;
        *slot = replacement;
        SHOW("%d", getppid());"""
    program = probe(shared_box, source + main_of(body), "program", "-zlazy")
    script = shared_box.blueprint(f'(specialize "no-direct-calls" {quoted(program)})')
    native = shared_box.run(program).stdout
    assert native.endswith("-7\n")
    assert shared_box.run(script).stdout == native
