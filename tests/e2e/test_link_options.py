"""The options of `ld` that shape or describe the output, each against GNU ld."""

import re

import pytest
from harness import quoted
from linking import MODES, both, c_object, dynamic_symbols, link, readelf, same_as_gnu

MAIN = 'int main(void) { puts("hi"); }'
LIBRARY = """int value = 1;
static int hidden(void) { return value; }
int f(void) { return hidden(); }
int g(void) { return f() + value; }"""


def messages(box, *arguments):
    """What OMOS's ld and GNU ld say about a link that succeeds."""
    ways = f"-B{box.ld.parent}", "-fuse-ld=bfd"
    return [box.run("gcc", way, *arguments, "-o", "out").stderr for way in ways]


def bound_at_run_time(box, file):
    return set(re.findall(r"(?:GLOB_DAT|JUMP_SLOT) +\w+ (\w+)", readelf(box, file, "-r")))


@pytest.mark.parametrize(
    ("options", "view", "pattern"),
    [
        ("-f,a.so,-f,b.so", "-d", r"Auxiliary library: \S+"),
        ("-F,a.so,-z,loadfltr", "-d", r"Filter library: \S+|LOADFLTR"),
        ("--audit,a.so,--audit,b.so,-P,c.so,-z,globalaudit", "-d", r"udit library: \S+"),
        ('--package-metadata={"name":"p"}', "-n", r"Packaging Metadata: \S+"),
        ("-z,x86-64-v3,-z,shstk", "-n", r"x86 (?:feature|ISA needed): [^,\n]+"),
        ("-z,noseparate-code", "-l", r"LOAD.* (R E|RW |R  ) 0x"),
        ("--default-symver,-soname,libf.so", "--dyn-syms", r"\w+@@libf.so"),
        ("--discard-none", "-s", r"\.Lkept"),
        ("--retain-symbols-file=names", "-s", r"LOCAL .* (hidden|frame_dummy)$|GLOBAL .* ([fg])$"),
    ],
)
def test_marks_in_a_library(box, options, view, pattern):
    box.write("names", "hidden\r\nf\n")
    library = c_object(box, "lib", LIBRARY + 'asm(".Lkept:");', "-fPIC", "-Wa,-L")
    ours, theirs = (
        sorted(re.findall(pattern, readelf(box, file, view), re.MULTILINE))
        for file in both(box, "-shared", library, f"-Wl,{options}")
    )
    assert ours == theirs != []


@pytest.mark.parametrize(
    "option",
    [
        "--dynamic-list-data",
        "--dynamic-list-cpp-new",
        "-Bsymbolic,--export-dynamic-symbol-list=list",
        "--export-dynamic-symbol-list=list",
    ],
)
def test_what_stays_open_to_interposition(box, option):
    box.write("list", "{ f; };")
    ours, theirs = both(box, "-shared", c_object(box, "lib", LIBRARY, "-fPIC"), f"-Wl,{option}")
    assert bound_at_run_time(box, ours) == bound_at_run_time(box, theirs)


def test_properties_hold_only_if_every_object_has_them(box):
    def features(*objects):
        files = both(box, "-r", "-nostdlib", *objects)
        found = [re.findall(r"x86 feature: (.*)", readelf(box, file, "-n")) for file in files]
        assert found[0] == found[1]
        return found[0]

    full, returns, none = (
        c_object(box, kind, f"void {kind}_f(void) {{}}", f"-fcf-protection={kind}")
        for kind in ("full", "return", "none")
    )
    assert features(full) == ["IBT, SHSTK"]
    assert features(full, returns) == ["SHSTK"]
    assert features(full, none) == []
    arguments = "-shared", "-nostdlib", full, returns, "-Wl,-z,cet-report=error"
    assert "return.o: missing IBT" in link(box, *arguments, output="refused", status=1)
    caller = c_object(box, "caller", 'void f(void) { puts(""); }', "-fcf-protection=full", "-fPIC")
    assert "feature: IBT, SHSTK\n" in readelf(box, link(box, "-shared", "-nostdlib", caller), "-n")


@pytest.mark.parametrize("mode", MODES)
def test_kept_relocations_describe_the_output(box, mode):
    source = 'static int n = 4; int *p = &n; int main(void) { printf("%d %s\\n", n + *p, "x"); }'
    assert same_as_gnu(box, mode, c_object(box, "m", source, "-fPIE", "-g"), "-Wl,-q") == "8 x\n"
    contents = (box.dir / "ours").read_bytes()
    section = re.search(r"\.text +PROGBITS +(\w+) (\w+)", readelf(box, "ours", "-S"))
    bias = int(section[2], 16) - int(section[1], 16)
    table = readelf(box, "ours", "-r").split("'.rela.text'")[1].split("\n\n")[0]
    records = re.findall(
        r"^(\w+) +\w+ R_X86_64_PC32 +(\w+) \.\S+ ([+-]) (\w+)", table, re.MULTILINE
    )
    assert len(records) >= 3
    for place, symbol, sign, addend in records:
        field = contents[int(place, 16) + bias :][:4]
        expected = int(symbol, 16) + int(sign + addend, 16) - int(place, 16)
        assert int.from_bytes(field, "little", signed=True) == expected


def test_libraries_with_kept_relocations_are_split(box):
    for name in "ab":
        source = f'static int n = 2; int {name}(void) {{ return printf("%d", n++); }}'
        library = c_object(box, name, source, "-fPIC")
        link(box, "-shared", library, "-Wl,--emit-relocs", output=f"lib{name}.so")
    source = "int a(void), b(void); int main(void) { a(), b(), a(); }"
    program = box.compile(source, "main", "-L.", "-la", "-lb", f"-Wl,-rpath,{box.dir}")
    script = box.blueprint(quoted(program))
    assert box.run(script).stdout == "223"
    assert sum("data" in module for module in box.ctl_json("show", script)["modules"]) == 2


def test_sections_at_given_addresses(box):
    source = """__attribute__((section("far"))) void f(void) {}
    __attribute__((section("low"))) int v = 7;
    int main(void) { printf("%p %p %d\\n", f, &v, v); }"""
    main = c_object(box, "m", source, "-fno-pie")
    starts = "-Wl,--section-start=far=0x10000000,--section-start=low=20000000"
    assert same_as_gnu(box, "-no-pie", main, starts) == "0x10000000 0x20000000 7\n"
    program = link(box, "-no-pie", main, "-Wl,-Ttext=0x610000,-Tdata=0x200000")
    assert box.run(program).stdout.endswith(" 7\n")
    sections = readelf(box, program, "-S")
    assert re.search(r"\.text +PROGBITS +0+610000", sections)
    assert re.search(r"\.data +PROGBITS +0+200000", sections)
    for address, cause in (("400000", "shares a page"), ("610001", "aligned to 16")):
        assert cause in link(box, "-no-pie", main, f"-Wl,-Ttext={address}", output="no", status=1)


def test_raw_data(box):
    box.write("a-b.txt", "INPUT(text)")
    source = """extern char _binary_a_b_txt_start[], _binary_a_b_txt_end[];
    int main(void) {
      fwrite(_binary_a_b_txt_start, 1, _binary_a_b_txt_end - _binary_a_b_txt_start, stdout);
    }"""
    data = "-Wl,-z,noexecstack,-b,binary,a-b.txt,-b,elf64-x86-64"
    assert same_as_gnu(box, c_object(box, "m", source), data) == "INPUT(text)"


def test_commands_in_a_script(box):
    box.write("script", "alias = f;\nEXTERN(g)\nVERSION { V1 { global: f; g; alias; local: *; }; }")
    box.run("ar", "rcs", "lib.a", c_object(box, "lib", LIBRARY, "-fPIC"))
    ours, theirs = both(box, "-shared", "script", "lib.a")
    defined = dynamic_symbols(box, ours, "--defined-only")
    assert defined == dynamic_symbols(box, theirs, "--defined-only")
    assert defined == ["T alias@@V1", "T f@@V1", "T g@@V1"]


def test_removing_sections(box):
    source = """__attribute__((section("table"), used)) static int entry = 1;
    extern int __start_table[] __attribute__((weak));
    int unused(void) { return 1; }
    int main(void) { return __start_table == 0; }"""
    main = c_object(box, "m", source, "-ffunction-sections")
    for option, removed in (
        ("-z,nostart-stop-gc", {".text.unused"}),
        ("--gc-keep-exported,-z,start-stop-gc", {"table"}),
    ):
        for text in messages(box, main, f"-Wl,--gc-sections,--print-gc-sections,{option}"):
            assert set(re.findall(r"unused section '(.*)' in file '.*m.o'", text)) == removed


def test_warnings_and_traces(box):
    one = c_object(box, "one", "int c; char *gets(char *); void *p = gets;" + MAIN, "-fcommon")
    two = c_object(box, "two", "int c; void gone(void); void f(void) { gone(); }", "-fcommon")
    options = "-Wl,--warn-common,--warn-unresolved-symbols,-y,gone,-y,puts"
    for text in messages(box, one, two, options):
        for part in ("multiple common of", "two.o: reference to gone", "6: definition of puts"):
            assert part in text
        assert "`gets' function is dangerous" in text
        assert re.search("warning: undefined.*gone", text)
    assert messages(box, one, two, "-Wl,-w,--ignore-unresolved-symbol,gone")[0] == ""
    assert "gets" in link(box, one, "-Wl,--fatal-warnings", status=1)


def test_unique_build_ids(box):
    main = c_object(box, "m", MAIN)
    ids = {readelf(box, link(box, main, "-Wl,--build-id=uuid"), "-n") for _ in range(2)}
    assert len(ids) == 2


def test_undefined_weak_symbols_can_stay_out_of_reach(box):
    main = c_object(box, "m", "__attribute__((weak)) int w(void); int main(void) { return !!w; }")
    for keyword, listed in (("dynamic-undefined-weak", True), ("nodynamic-undefined-weak", False)):
        for file in both(box, main, f"-Wl,-z,{keyword}"):
            box.run(file)
            assert ("w w" in dynamic_symbols(box, file)) == listed
