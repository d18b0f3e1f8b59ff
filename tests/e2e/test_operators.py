"""The operators on each kind of symbol and file, and blueprints of objects."""

import hashlib

import pytest
from harness import quoted, require

STDIO = "#include <stdio.h>\n"
PROGRAM = "(merge /lib/crt0.o {} /lib/libc)"


@pytest.fixture
def box(shared_box):
    return shared_box


def source(text, language="c"):
    return f'(source "{language}" {quoted(text)})'


def output(box, text, *arguments, **options):
    return box.run(box.blueprint(text), *arguments, **options).stdout


def refusal(box, text, status=126):
    """The message for a blueprint that must not run, even where a fallback is allowed."""
    result = box.run(box.blueprint(text), status=status, env={"OMOS_STRICT": None})
    assert result.stdout == ""
    return result.stderr


def linked_to(box, *libraries):
    return [f"-L{box.dir}", f"-Wl,-rpath,{box.dir}", *(f"-l{name}" for name in libraries)]


KINDS = """
int function(void) { return 1; }
int variable = 2;
__thread int per_thread = 3;
static int four(void) { return 4; }
static void* choose(void) { return four; }
int indirect(void) __attribute__((ifunc("choose")));
int inside(void) { return function() * 1000 + variable * 100 + per_thread * 10 + indirect(); }
"""
KINDS_USER = """#include <stdio.h>
int function(void), indirect(void), inside(void);
extern int variable;
extern __thread int per_thread;
int main(void) {
  printf("%d%d%d%d %d", function(), variable, per_thread, indirect(), inside());
  variable = 0;
  printf(" %d", inside());
}"""
KINDS_REPLACED = source(
    "int function(void) { return 5; } int variable = 6; __thread int per_thread = 7;"
    "int indirect(void) { return 8; }"
)
ALL_KINDS = '"^(function|variable|per_thread|indirect)$"'


@pytest.mark.parametrize("form", ["object", "archive", "library", "sysv", "pie", "no-pie"])
def test_operators_mean_the_same_on_every_form(box, form):
    if form in ("object", "archive"):
        box.compile(KINDS, "kinds.o", "-fPIC")
        box.run("ar", "rc", "kinds.a", "kinds.o")
    else:
        box.compile(KINDS, "libkinds.so", f"-Wl,--hash-style={'sysv' if form == 'sysv' else 'gnu'}")
    if form in ("pie", "no-pie"):
        box.compile(KINDS_USER, "user", f"-f{form}", f"-{form}", *linked_to(box, "kinds"))
        whole = "user"
    else:
        box.compile(KINDS_USER, "user.o")
        provider = {"object": "kinds.o", "archive": "kinds.a"}.get(form, "libkinds.so")
        whole = PROGRAM.format(f"user.o {provider}")

    assert output(box, f"(override {whole} {KINDS_REPLACED})") == "5678 5678 5078"
    for operator in ("freeze", "hide"):
        text = f"(override ({operator} {ALL_KINDS} {whole}) {KINDS_REPLACED})"
        assert output(box, text) == "1234 1234 1034"
    text = f'(merge (rename {ALL_KINDS} "new_\\1" {whole}) {KINDS_REPLACED})'
    assert output(box, text) == "1234 1234 1034"
    assert "undefined symbol" in refusal(box, f'(restrict "^function$" {whole})')


def test_versions(box):
    box.write("versions", "V1 {}; V2 {} V1;")
    box.compile(
        'int one(void) { return 1; } int two(void) { return 2; } asm(".symver one, pick@V1\\n"'
        '".symver two, pick@@V2");',
        "libpick.so",
        "-Wl,--version-script=versions",
    )
    box.compile(
        STDIO + 'int pick(void), old(void); asm(".symver old, pick@V1");'
        'int main(void) { printf("%d %d", old(), pick()); }',
        "user",
        *linked_to(box, "pick"),
    )
    assert output(box, '(rename "^pick$" "chosen" user)') == "1 2"
    assert output(box, '(hide "^pick$" user)') == "1 2"
    wrapper = source("int __real_pick(void); int pick(void) { return __real_pick() + 10; }")
    assert output(box, f'(interpose "^pick$" {wrapper} user)') == "12 12"

    box.write("other", "OTHER { pick; };")
    box.compile("int pick(void) { return 3; }", "libother.so", "-Wl,--version-script=other")
    assert output(box, "(override user libother.so)") == "3 3"
    assert output(box, '(within "^libpick" libother.so user)') == "3 3"
    assert output(box, '(merge (restrict "^pick$" user) libother.so)') == "3 3"


def test_dlsym_and_plugins_see_the_result(box):
    box.compile("int shown(void) { return 1; } int secret(void) { return 2; }", "libbase.so")
    box.compile("int shown(void); int plugin(void) { return shown(); }", "plugin.so")
    box.compile(
        STDIO + "#include <dlfcn.h>\nint secret(void);"
        "int call(void* in, char* name) { int (*f)(void) = dlsym(in, name); return f ? f() : 0; }"
        'int main(void) { printf("%d %d %d %d %d", secret(), call(0, "secret"), call(0, "shown"),'
        ' call(0, "alias"), call(dlopen("./plugin.so", RTLD_NOW), "plugin")); }',
        "user",
        *linked_to(box, "base"),
    )
    inner = '(copy-as "^shown$" "alias" (hide "^secret$" user))'
    assert (
        output(box, f"(override {inner} {source('int shown(void) { return 7; }')})") == "2 0 7 1 7"
    )


@pytest.mark.parametrize("text", ['(show "^$" {})', '(freeze "." {})', '(hide "alloc|free" {})'])
def test_hiding_libc_leaves_a_stock_program_working(box, text):
    """ld.so looks up malloc itself, and ls has copies of stdout and optind."""
    native = box.run("/usr/bin/ls", "-ld", "--", "/usr").stdout
    assert output(box, text.format("/usr/bin/ls"), "-ld", "--", "/usr") == native


def test_a_preload_library_works_through_override(box):
    box.compile(
        '#include <dlfcn.h>\nint geteuid(void) { return dlsym(RTLD_NEXT, "geteuid") ? 77 : 78; }',
        "preload.so",
        "-D_GNU_SOURCE",
    )
    assert output(box, "(override /usr/bin/id preload.so)", "-u") == "77\n"
    wrapper = source(
        "int __real_geteuid(void); int geteuid(void) { return __real_geteuid() + 100; }"
    )
    text = f'(interpose "^geteuid$" {wrapper} /usr/bin/id)'
    assert output(box, text, "-u", env={"LD_PRELOAD": box.dir / "preload.so"}) == "177\n"


def test_each_library_keeps_the_version_that_it_needs(box):
    for n in "12":
        box.compile(f"int number(void) {{ return {n}; }}", f"{n}/libv.so", "-Wl,-soname,libv.so")
        box.compile(
            f"int number(void); int client{n}(void) {{ return number(); }}",
            f"client{n}.so",
            *(f"-L{n}", f"-Wl,-rpath,$ORIGIN/{n}", "-lv"),
        )
    main = source(
        STDIO + 'int client1(), client2(); int main() { printf("%d%d", client1(), client2()); }'
    )
    assert output(box, PROGRAM.format(f"{main} client1.so client2.so")) == "12"


def test_deep_reaches_what_was_bound_at_link_time(box):
    box.compile(KINDS, "libkinds.so", "-Wl,-Bsymbolic")
    box.compile(
        STDIO + "int inside(void); int own(void) { return 1; }"
        'int main(void) { printf("%d %d", own(), inside()); }',
        "user",
        "-rdynamic",
        *linked_to(box, "kinds"),
    )
    new = source(
        "int own() { return 9; } int function() { return 5; } int indirect() { return 8; }"
    )
    assert output(box, f"(override user {new})") == "1 1234"
    assert "bound its own uses of own" in box.ctl("check", "program.omos").stderr
    assert output(box, f'(override (specialize "deep" user) {new})') == "9 5238"
    assert "duplicate symbol own" in refusal(box, f"(merge user {new})")


@pytest.mark.parametrize("name", ["late.o", "liblate.so"])
def test_named_initializers(box, name):
    box.compile(
        STDIO + 'struct S { S() { printf("up "); } ~S() { printf("down "); } } s;'
        '__attribute__((constructor(101))) static void first() { printf("first "); }',
        name,
        lang="c++",
    )
    main = source(
        STDIO + "void late_init(void), late_fini(void); int main(void) {"
        'printf("main "); late_init(); printf("between "); late_fini(); printf("end"); }'
    )
    text = PROGRAM.format(f'{main} (initializers "late" {name}) /lib/libstdc++')
    assert output(box, text) == "main first up between down end"


def test_figure_2(box):
    box.compile(
        STDIO + "#include <stdlib.h>\nextern int calls;"
        'int main(void) { void* p = malloc(1); printf("%d", p ? calls : -1); }',
        "ls.o",
    )
    box.compile(
        "int calls; void* REAL_malloc(unsigned long);"
        "void* malloc(unsigned long size) { calls++; return REAL_malloc(size); }",
        "test_malloc.o",
    )
    figure = """(hide "REAL_malloc"
      (merge
        (restrict "^malloc$" (copy_as "^malloc$" "REAL_malloc" (merge /lib/crt0.o ls.o /lib/libc)))
        test_malloc.o))"""
    assert output(box, figure) == "1"


def test_hidden_inline_functions_stay_apart(box):
    for n in "12":
        box.compile(
            f'inline int twin() {{ return {n}; }} extern "C" int get{n}() {{ return twin(); }}',
            f"{n}.o",
            lang="c++",
        )
    main = source(STDIO + 'int get1(), get2(); int main() { printf("%d%d", get1(), get2()); }')
    assert output(box, PROGRAM.format(f'{main} 1.o (hide "twin" 2.o)')) == "12"


@pytest.mark.parametrize("suffix", ["", "-static"])
def test_installed_libraries(box, suffix):
    box.compile(
        STDIO + "#include <math.h>\n#include <stdexcept>\nint main(int argc, char**) {"
        'try { throw std::runtime_error("root"); }'
        'catch (std::exception& e) { printf("%s %g", e.what(), cbrt(argc * 27.0)); } }',
        "objects/main.o",
        lang="c++",
    )
    libraries = " ".join(f"/lib/{name}{suffix}" for name in ("libstdc++", "libm", "libc"))
    assert output(box, f"(merge /lib/crt0.o objects {libraries})") == "root 3"


def test_objects_that_are_not_position_independent(box):
    box.compile(STDIO + 'int main(void) { fputs("fixed", stdout); }', "main.o", "-fno-pie")
    assert output(box, PROGRAM.format("main.o")) == "fixed"


def test_the_next_launch_sees_each_edit_and_recompiles_only_that(user_box):
    box = user_box
    box.write(
        "main.c", STDIO + '#include "n.h"\nint other(); int main() { printf("%d", N + other()); }'
    )
    box.write("other.c", "int other() { return 10; }")
    blueprint = box.blueprint(PROGRAM.format('(source "c" main.c "-Iinc") (source "c" other.c)'))
    assert "n.h" in box.run(blueprint, status=126).stderr
    box.write("inc/n.h", "#define N 1")
    assert box.run(blueprint).stdout == "11"

    def objects():
        return {(path, path.stat().st_ino) for path in box.cache.glob("state/derived/*.o")}

    box.write("inc/n.h", "#define N 2")
    assert box.run(blueprint).stdout == "12"
    before = objects()
    box.write("inc/n.h", "#define N 4")
    assert box.run(blueprint).stdout == "14"
    assert len(objects() - before) == 1
    box.write("n.h", "#define N 3")
    assert box.run(blueprint).stdout == "13"


def test_namespace_roots(box):
    blueprint = box.blueprint("/tool")
    for folder, program in [("one", "/usr/bin/true"), ("two", "/usr/bin/false")]:
        box.write(f"{folder}/root/tool.omos", program)
    box.run(blueprint, status=127)
    box.run(blueprint, cwd=box.dir / "one", env={"OMOS_PATH": "root"})
    box.run(blueprint, cwd=box.dir / "two", env={"OMOS_PATH": "root"}, status=1)


def test_other_languages(box):
    require("/usr/bin/clang-14")
    modules = [
        source(STDIO + 'int a(), b(), c(); int main() { printf("%d%d%d", a(), b(), c()); }'),
        source('extern "C" int a() { return sizeof(bool); }', "c++"),
        source("#define TWO 2\n.globl b\nb: mov $TWO, %eax\nret", "asm"),
        source("define i32 @c() { ret i32 3 }", "llvm"),
    ]
    assert output(box, PROGRAM.format(" ".join(modules))) == "123"


def test_verified(box):
    program = box.compile(STDIO + 'int main(void) { printf("ran"); }')
    digest = hashlib.sha256(program.read_bytes()).hexdigest()
    text = f'(specialize "verified" (list "sha256" "{digest}") program)'
    assert output(box, text) == "ran"
    program.write_bytes(program.read_bytes() + b"\0")
    assert digest in box.run(box.dir / "program.omos", status=126, env={"OMOS_STRICT": None}).stderr


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (
            '(restrict "^malloc$" /usr/bin/ls)',
            126,
            "undefined symbol malloc, referenced by /usr/bin/ls",
        ),
        (f"(merge /usr/bin/ls {source('int f(); int g() { return f(); }')})", 126, "symbol f, ref"),
        ("(merge /usr/bin/ls /usr/bin/id)", 126, "two executables"),
        ('(hide "(" /usr/bin/ls)', 126, "program.omos:2:7: bad pattern"),
        ('(rename "^x$" "\\1" /usr/bin/ls)', 126, "bad new name"),
        ('(merge /usr/bin/ls (source "c" "nonsense"))', 126, "does not compile"),
        ('(specialize "no-hugepage" /usr/bin/ls)', 126, 'did you mean "no-hugepages"?'),
        ('(specialize "lib-dynamic" /usr/bin/ls)', 126, "not a library"),
        ('(constrain (list "T") /usr/bin/ls)', 126, "an address must follow"),
        ("/lib/libm", 126, "a library, not a program"),
        ('(merge /usr/bin/ls (library "no-such"))', 127, "-lno-such"),
    ],
)
def test_refusals(box, text, status, message):
    assert message in refusal(box, text, status)


def test_tools(box):
    box.compile("int used(void); int kept(void) { return used(); } int secret = 1;", "a.o", "-fPIC")
    box.write("lib.omos", '(rename "^kept$" "new"\n (hide "secret|nothing" (hide "^nothing" a.o)))')
    symbols = box.ctl_json("nm", "lib.omos")["symbols"]
    assert {(s["name"], s["kind"]) for s in symbols} >= {("new", "function"), ("used", "undefined")}
    assert not {s["name"] for s in symbols} & {"kept", "secret"}
    (warning,) = box.ctl_json("check", "lib.omos")["warnings"]
    assert "lib.omos:2:31" in warning and "matches no symbol" in warning
    assert box.ctl_json("graph", "lib.omos")["graph"]["operands"][0]["kind"] == "rename"
    assert box.ctl("graph", "lib.omos", "--dot").stdout.count("->") == 4

    box.ctl("export", "lib.omos", "-o", "libout.so", "--shared")
    box.ctl("export", "lib.omos", "-o", "out.o", "--relocatable")
    for exported in ("libout.so", "out.o"):
        main = "int new(void); int used(void) { return 42; } int main(void) { return new(); }"
        box.run(box.compile(main, "user", box.dir / exported), status=42)
    assert "is an input" in box.ctl("export", "lib.omos", "-o", "a.o", status=126).stderr

    box.write("counted.omos", "(count-allocations /usr/bin/ls)")
    ls, wrapper, *others = box.ctl_json("explain", "counted.omos", "malloc")["bindings"]
    assert ls["bound_to"] == {"module": wrapper["module"], "symbol": "malloc"}
    (libc,) = [entry for entry in others if entry["defined"]]
    assert [step["operator"] for step in libc["operators"]] == ["copy-as", "restrict", "hide"]
    assert "already linked" in box.ctl("export", "counted.omos", "-o", "x", status=126).stderr

    listed = {entry["name"]: entry["comment"] for entry in box.ctl_json("blueprints")["blueprints"]}
    assert listed["forbid"].startswith("(forbid RE M)") and "/lib/libc" in listed
