"""Split libraries: their parts are joined, and programs cannot tell."""

import re

import pytest
from harness import quoted, require
from startup_suite import COMMANDS

PART = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <time.h>
int DATA = NUMBER;
char ZEROS[NUMBER == 2 ? 1 << 20 : 24];
static int calls;
time_t (*const CLOCK)(time_t *) = time;  /* puts a word of one process into RELRO */
int chain(void) {
  int (*next)(void) = dlsym(RTLD_NEXT, "chain");
  return NUMBER + ++calls + 10 * (next ? next() : 0);
}
int TRACE(void **frames) { return backtrace(frames, 2) + ZEROS[23]++; }
"""

INSPECTOR = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
int chain(void);
static int print_owner(struct dl_phdr_info *info, size_t size, void *address) {
  ElfW(Ehdr) *header = (void *)info->dlpi_addr;
  for (int i = 0; i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *p = info->dlpi_phdr + i;
    if (p->p_type == PT_LOAD && (size_t)address - info->dlpi_addr - p->p_vaddr < p->p_memsz)
      printf(" %s %d", info->dlpi_name, (char *)header + header->e_phoff == (char *)info->dlpi_phdr);
  }
  return 0;
}
static void describe(void *address) {
  Dl_info info;
  struct dl_find_object found;
  if (!dladdr(address, &info) || _dl_find_object(address, &found)) { puts("unknown"); return; }
  printf("%s %s %s %d", info.dli_fname, info.dli_sname, found.dlfo_link_map->l_name,
         found.dlfo_map_start <= address && address < found.dlfo_map_end);
  dl_iterate_phdr(print_owner, address);
  puts("");
}
static void *find(const char *stem, int number) {
  char name[32];
  sprintf(name, "%s%d", stem, number);
  return dlsym(RTLD_DEFAULT, name);
}
int main(int argc, char **argv) {
  printf("%d\n", chain());
  for (int n = 1; n <= 3; n++) {
    void *frames[2];
    describe(find("data", n));
    describe(find("zeros", n) + 23);
    describe(find("clock", n));
    describe(find("trace", n));
    printf("%d %d\n", *(int *)find("data", n), ((int (*)(void **))find("trace", n))(frames));
    describe(frames[0]);
    printf("%d\n", (*(time_t (**)(time_t *))find("clock", n))(0) > 1000000000);
  }
  void *plugin = dlopen(argv[1], RTLD_NOW);
  describe(dlsym(plugin, "peek"));
  printf("%d\n", ((int (*)(void))dlsym(plugin, "peek"))());
  printf("%d\n", dlsym(dlopen("libpart2.so", RTLD_NOW | RTLD_NOLOAD), "data2") == find("data", 2));
}
"""


def blueprint(box, program, *switches):
    text = quoted(program)
    for switch in switches:
        text = f'(specialize "{switch}" {text})'
    return box.blueprint(text)


def link(box, source, libraries, lang="c"):
    flags = ["-Wl,--no-as-needed", f"-L{box.dir}", f"-Wl,-rpath,{box.dir}"]
    return box.compile(source, "program", *flags, *(f"-l:{f.name}" for f in libraries), lang=lang)


def parts(box, *flags):
    return [
        box.compile(
            PART,
            f"libpart{n}.so",
            f"-DNUMBER={n}",
            *(f"-D{stem.upper()}={stem}{n}" for stem in ("data", "zeros", "clock", "trace")),
            *flags,
        )
        for n in (1, 2, 3)
    ]


def modules_of(box, script, env=None):
    """The image's modules, by file name."""
    modules = box.ctl_json("show", script, env=env)["modules"]
    return {module["path"].rpartition("/")[2]: module for module in modules}


def split_names(box, script, env=None):
    """Only of libraries that the test built: an update can change whether a stock one is split."""
    modules = modules_of(box, script, env).items()
    return {name for name, module in modules if "data" in module and (box.dir / name).exists()}


@pytest.mark.parametrize(
    "flag, switches",
    [
        ("-s", ["split"]),
        ("-Wl,--emit-relocs", []),
        ("-Wl,-z,noseparate-code", ["split"]),
        ("-Wl,-z,now,-z,pack-relative-relocs", ["split", "preinit"]),
    ],
)
def test_addresses_belong_to_the_same_files_as_natively(box, flag, switches):
    libraries = parts(box, flag)
    program = link(box, INSPECTOR, libraries)
    plugin = box.compile("extern int data3; int peek(void) { return data3; }", "plugin.so")
    script = blueprint(box, program, *switches)
    native = box.run(program, plugin).stdout
    assert native.startswith("432\n") and "unknown" not in native
    assert box.run(script, plugin).stdout == native
    assert split_names(box, script) == {library.name for library in libraries}


def test_exceptions_and_thread_destructors_cross_split_libraries(box):
    common = "#include <cstdio>\n#include <stdexcept>\nstruct Odd { virtual ~Odd() {} };\n"
    thrower = common + (
        'struct Loud { ~Loud() { puts("gone"); } }; static Loud last; thread_local Loud mine;'
        'void raise_it(int n) { Loud l; (void)&mine; if (n) throw Odd(); throw std::range_error("r"); }'
    )
    catcher = common + (
        "void raise_it(int); void catch_it(int n) {"
        " try { raise_it(n); } catch (std::runtime_error& e) { puts(e.what()); } }"
    )
    main = common + (
        'void catch_it(int); int main() { try { catch_it(0); catch_it(1); } catch (Odd&) { puts("odd"); } }'
    )
    libraries = [
        box.compile(source, name, "-s", lang="c++")
        for name, source in {"libcatcher.so": catcher, "libthrower.so": thrower}.items()
    ]
    program = link(box, main, libraries, lang="c++")
    script = blueprint(box, program, "split")
    assert box.run(script).stdout == box.run(program).stdout == "gone\nr\ngone\nodd\ngone\ngone\n"
    assert split_names(box, script) == {"libcatcher.so", "libthrower.so"}


@pytest.mark.parametrize("switches", [[], ["fixed-addresses"]], ids=["slid", "fixed"])
def test_the_parts_share_three_mappings_and_relro_stays_read_only(box, switches):
    source = "int n%d = 1; int *const p%d = &n%d; const char big%d[400000] = {1};"
    libraries = [box.compile(source % (n, n, n, n), f"lib{n}.so", "-s") for n in range(4)]
    printer = r"""
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
      for (int i = 1; i < argc; i++) {
        unsigned long start, end, address = (unsigned long)dlsym(0, argv[i]);
        char access[5];
        FILE *maps = fopen("/proc/self/maps", "r");
        while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3)
          if (start <= address && address < end) printf("%s:%lx\n", access, start);
      }
    }"""
    script = blueprint(box, link(box, printer, libraries), "split", *switches)
    (code,) = set(box.run(script, "big0", "big3").stdout.split())
    (relro,) = set(box.run(script, "p0", "p1", "p2", "p3").stdout.split())
    (data,) = set(box.run(script, "n0", "n1", "n2", "n3").stdout.split())
    assert (code[:4], relro[:4], data[:4]) == ("r-xp", "r--p", "rw-p")
    assert int(code[5:], 16) % (2 << 20) == 0
    modules = modules_of(box, script)
    assert all(modules[library.name]["huge_bytes"] > 0 for library in libraries)
    for part in ("relro", "data"):
        assert modules["lib3.so"][part]["end"] - modules["lib0.so"][part]["start"] < 4096


DYNAMIC_READER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
static void print_first_need(const ElfW(Dyn) *entries) {
  const char *strings = 0;
  for (const ElfW(Dyn) *entry = entries; entry->d_tag; entry++)
    if (entry->d_tag == DT_STRTAB) strings = (char *)entry->d_un.d_ptr;
  while (entries->d_tag != DT_NEEDED) entries++;
  puts(strings + entries->d_un.d_val);
}
static int visit(struct dl_phdr_info *info, size_t size, void *unused) {
  for (int i = 0; strstr(info->dlpi_name, "libpart") && i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *p = info->dlpi_phdr + i;
    if (p->p_type == PT_DYNAMIC) print_first_need((void *)(info->dlpi_addr + p->p_vaddr));
    if (p->p_type == PT_GNU_RELRO) printf("%lu\n", (info->dlpi_addr + p->p_vaddr + p->p_memsz) % 4096);
  }
  return 0;
}
int main(void) {
  struct link_map *map = 0;
#if defined HEADERS
  dl_iterate_phdr(visit, 0);
#elif defined HANDLE
  map = dlopen("libpart2.so", RTLD_NOW);
#elif defined LIST
  map = _r_debug.r_map;
#else
  for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
    if (entry->d_tag == DT_DEBUG) map = ((struct r_debug *)entry->d_un.d_ptr)->r_map;
#endif
  for (; map; map = map->l_next)
    if (strstr(map->l_name, "libpart")) print_first_need(map->l_ld);
}
"""


@pytest.mark.parametrize(
    "way, flag, switches, moves_relro",
    [
        ("HEADERS", "-s", ["split"], True),
        ("HEADERS", "-Wl,-q", [], False),
        ("HANDLE", "-Wl,-q", [], False),
        ("DEBUG_ENTRY", "-Wl,-q", [], False),
        ("LIST", "-s", ["split"], False),
    ],
)
def test_dynamic_sections_read_as_natively(box, way, flag, switches, moves_relro):
    program = link(box, f"#define {way}\n" + DYNAMIC_READER, parts(box, flag))
    script = blueprint(box, program, *switches)
    native = box.run(program).stdout
    assert "libc.so.6" in native
    assert box.run(script).stdout == native
    assert len(split_names(box, script)) == 3
    assert ("relro" in modules_of(box, script)["libpart2.so"]) == moves_relro


def test_new_threads_get_the_relocated_image_of_their_variables(box):
    source = "static int n = %d; _Alignas(128) __thread int *own%d = &n;"
    libraries = [box.compile(source % (n, n), f"lib{n}.so", "-s") for n in (1, 2)]
    main = r"""
    #include <pthread.h>
    #include <stdio.h>
    extern __thread int *own1, *own2;
    static void *print(void *unused) { printf("%d %d %lu\n", *own1, *own2, (long)&own2 % 128); }
    int main() { pthread_t t; print(0); pthread_create(&t, 0, print, 0); pthread_join(t, 0); }"""
    script = blueprint(box, link(box, main, libraries), "split")
    assert box.run(script).stdout == "1 2 0\n1 2 0\n"
    assert "relro" in modules_of(box, script)["lib2.so"]


def test_a_large_library_joins_if_it_calls_into_the_joined_code(box):
    source = "const char constants[1 << 20] = {1}; int chain(void); int f(void) { return chain(); }"
    libraries = parts(box, "-s")
    large = box.compile(source, "liblarge.so", libraries[0])
    program = link(box, "int f(void); int main() { return f() != 432; }", [large, *libraries])
    script = blueprint(box, program, "split")
    box.run(script)
    assert "liblarge.so" in split_names(box, script)


COUNTER = "static int n = NUMBER; int NAME(void) { return ++n; }"
COUNTING = "int one(void), two(void), three(void); int main() { return one() + two() + three(); }"


def counters(box, third=COUNTER, flags=("-s",)):
    """Three libraries whose functions return 2, 3 and 4. Nothing has to be guessed about two."""
    kinds = [("one", COUNTER, ["-s"]), ("two", COUNTER, ["-s"]), ("three", third, flags)]
    return [
        box.compile(source, f"lib{name}.so", "-O2", f"-DNAME={name}", f"-DNUMBER={n}", *options)
        for n, (name, source, options) in enumerate(kinds, 1)
    ]


FOLDED = r"""
static int numbers[2] __attribute__((used)) = {4, 5};
asm(".section .rodata; .skip 40000; .text");
int three(void) {
  int *folded;
  asm("lea numbers-20000(%%rip), %0" : "=r"(folded));
  return folded[5000];
}"""


@pytest.mark.parametrize(
    "source, flags, reason",
    [
        (COUNTER, ["-s"], None),
        (COUNTER, [], "debugger"),
        (COUNTER + "int shown;", ["-s"], "exports shown"),
        (FOLDED, ["-s"], "which object"),
    ],
    ids=["certain", "symbols", "exported", "folded"],
)
def test_a_stripped_library_is_split_by_default_if_that_is_certain(box, source, flags, reason):
    script = blueprint(box, link(box, COUNTING, counters(box, source, flags)))
    box.run(script, status=9)
    assert split_names(box, script) - {"libthree.so"} == {"libone.so", "libtwo.so"}
    third = modules_of(box, script)["libthree.so"]
    assert "relro" in third if reason is None else reason in third["left_out"]["split"]


@pytest.mark.parametrize("function", ["dl_iterate_phdr", "dlopen"])
def test_no_stripped_library_is_split_by_default_where_that_could_be_seen(box, function):
    main = f"void {function}(); void *volatile address = {function};" + COUNTING
    script = blueprint(box, link(box, main, counters(box)))
    box.run(script, status=9)
    assert split_names(box, script) == set()
    assert f"program imports {function}" in modules_of(box, script)["program"]["left_out"]["split"]


def test_the_default_leaves_whole_what_a_shared_large_library_calls(box):
    libraries = counters(box)
    source = "const char constants[1 << 20] = {1}; int three(void); int f() { return three(); }"
    large = box.compile(source, "liblarge.so", libraries[2])
    script = blueprint(box, link(box, COUNTING, [*libraries, large]))
    box.run(script, status=9)
    assert split_names(box, script) == {"libone.so", "libtwo.so"}
    assert "share liblarge.so" in modules_of(box, script)["libthree.so"]["left_out"]["split"]


def test_what_is_left_whole_says_why(box):
    large = box.compile(
        "static int n; int f(void) { return ++n; }", "liblarge.so", "-mcmodel=large"
    )
    huge = box.compile("const char constants[1 << 20] = {1};", "libhuge.so")
    libraries = [*parts(box, "-s"), large, huge]
    program = link(box, "int f(void); int main() { return f() - 1; }", libraries)
    script = blueprint(box, program, "split")
    box.run(script)
    reasons = {name: m["left_out"].get("split") for name, m in modules_of(box, script).items()}
    assert reasons["libpart1.so"] is None
    assert "address of the GOT" in reasons["liblarge.so"]
    assert "huge pages of its own" in reasons["libhuge.so"]
    assert "executable" in reasons["program"]


def test_a_capture_that_fails_with_split_libraries_is_repeated_without(box):
    source = r"""
    static char datum;
    static int answer(void) { return 42; }
    static void *choose(void) {
      char *volatile data = &datum, *volatile code = (char *)answer;
      if (data - code > 100000) __builtin_trap();
      return answer;
    }
    int get(void) __attribute__((ifunc("choose")));"""
    measurer = box.compile(source, "libmeasurer.so")
    filler = box.compile("const char filler[400000] = {1};", "libfiller.so")
    main = "int get(void); int (*volatile p)(void) = get; int main() { return p(); }"
    script = blueprint(box, link(box, main, [measurer, filler]), "split")
    box.run(script, status=42)
    assert split_names(box, script) == set()
    assert modules_of(box, script)["libfiller.so"]["left_out"]["split"].startswith("loading failed")


@pytest.mark.parametrize(
    "flag, switches",
    [("-s", []), ("-Wl,-q", ["no-direct-calls"]), ("-Wl,-q", ["no-concatenate"])],
)
def test_libraries_stay_whole_unless_splitting_is_wanted(box, flag, switches):
    program = link(box, "int chain(void); int main() { return chain() != 432; }", parts(box, flag))
    script = blueprint(box, program, *switches)
    box.run(script)
    assert split_names(box, script) == set()


REAL_WORK = [
    *(words for words in COMMANDS if words[0] in ("ls", "git", "sqlite3", "pdftotext", "php")),
    ("curl", "-sS", "file:///etc/passwd"),
    ("convert", "rose:", "-blur", "1x1", "-resize", "200%", "jpeg:-"),
    ("ffmpeg", *"-v error -f lavfi -i sine=d=1 -c:a libmp3lame -f md5 -".split()),
]


@pytest.mark.parametrize("words", REAL_WORK, ids=lambda words: words[0])
def test_stock_programs_give_the_same_output(box, words):
    program = require(words[0])
    script = blueprint(box, program, "split")
    # Preloads give the pass something to join, whichever of the program's libraries it accepts.
    libraries = parts(box, "-s")
    env = {"LD_PRELOAD": " ".join(map(str, libraries))}
    native, image = (box.run(file, *words[1:], text=False, env=env) for file in (program, script))
    assert (image.stdout, image.stderr) == (native.stdout, native.stderr)
    assert split_names(box, script, env) == {library.name for library in libraries}


def test_gdb_breaks_and_unwinds_in_split_libraries(box):
    require("gdb")
    libraries = parts(box, "-g")
    program = link(box, "int chain(void); int main() { return !chain(); }", libraries)
    script = blueprint(box, program, "split")
    commands = ["set breakpoint pending on", "break chain", "run", "c", "c", "bt"]
    options = [word for command in commands for word in ("--ex", command)]
    output = box.ctl("debug", "--batch", *options, script).stdout
    frames = re.findall(r"^#\d .*?(\w+) \(\)(?: at .*(part\d))?", output, re.MULTILINE)
    assert frames == [("chain", "part3"), ("chain", "part2"), ("chain", "part1"), ("main", "")]
    assert len(split_names(box, script)) == 3
    assert "relro" in modules_of(box, script)["libpart1.so"]
