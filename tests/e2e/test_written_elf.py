"""Every kind of ELF file that OMOS writes, as LIEF reads it. The programs are in tests/elf_check."""

import json
import re
import struct

import pytest
from harness import PREFIX, Sandbox, quoted, require, skip
from linking import MODES, gnu_link, link

LIBRARY = r"""
int puts(const char*);
int counter = 40, zeroed[3000], *pointers[] = {&counter, zeroed};
static int own = 1, *volatile own_pointers[] = {&own, &own, &own};
__thread int per_thread = 1;
static int one(void) { return *own_pointers[1]; }
static void *choose(void) { return one; }
static int chosen(void) __attribute__((ifunc("choose")));
__attribute__((constructor)) static void start(void) { counter += chosen(); }
__attribute__((noipa)) int inner(void) { return counter + per_thread; }
int outer(void) { puts("outer"); return inner(); }
"""
PLAIN = "int counter = 42; int outer(void) { return counter; }"
MAIN = "extern int counter; int outer(void); int main(void) { return outer() != 42 || !counter; }"
PROGRAM = "(merge /lib/crt0.o {} /lib/libc)"


def tool(name):
    """One of the programs that `./dev test` builds in the folder that holds the stage."""
    for folder in PREFIX.parents:
        if (path := folder / "tests/elf_check" / name).exists():
            return path
    skip(f"{name} is not built beside the stage; ./dev test builds it")


class Elf:
    """What elf-check saw in a file. A fault fails the test, unless it matches one of `known`."""

    def __init__(self, box, path, known=()):
        self.path = box.dir / path
        self.seen = json.loads(box.run(tool("elf-check"), path, status=None).stdout)
        faults = [f for f in self["faults"] if not any(re.match(k, f) for k in known)]
        assert not faults, f"{path}: {'; '.join(faults)}"
        self.sections = {section["name"]: section for section in self["sections"]}
        self.symbols = {symbol["name"]: symbol for symbol in self["symbols"]}
        named = {s["name"] + s["version"]: s for s in self["dynamic_symbols"] if s["name"]}
        self.exports = {name: symbol for name, symbol in named.items() if symbol["defined"]}
        self.imports = set(named) - set(self.exports)

    def __getitem__(self, key):
        return self.seen.get(key)

    def segments(self, kind):
        return [segment for segment in self["segments"] if segment["type"] == kind]

    def relocations(self, kind, dynamic=True):
        return [r for r in self["relocations"] if (r["type"], r["dynamic"]) == (kind, dynamic)]

    def bound(self, *kinds):
        """The symbols that dynamic relocations of these kinds name."""
        return {r["symbol"] for kind in kinds for r in self.relocations(kind)}

    def bytes_at(self, address, size):
        (load,) = [s for s in self.segments("LOAD") if 0 <= address - s["address"] < s["size"]]
        return self.path.read_bytes()[load["offset"] + address - load["address"] :][:size]

    def code_of(self, name):
        return self.bytes_at(self.symbols[name]["value"], self.symbols[name]["size"])

    def is_region(self):
        return self["type"] == "DYN" and not self.segments("DYNAMIC")


def cached(box):
    """Every ELF file in the cache, checked. They are known by content, wherever they lie."""
    files = [path for path in box.cache.rglob("*") if path.is_file()]
    return [Elf(box, path) for path in files if path.read_bytes().startswith(b"\x7fELF")]


def written_for(box, blueprint, *arguments):
    """Runs a blueprint, and returns the executables and libraries that it left in the cache."""
    box.run(box.blueprint(blueprint), *arguments)
    return [elf for elf in cached(box) if elf["type"] != "REL" and not elf.is_region()]


def only(files, condition):
    (found,) = filter(condition, files)
    return found


def defining(files, name):
    return only(files, lambda elf: elf.symbols.get(name, {}).get("defined"))


@pytest.fixture
def objects(box):
    box.compile(LIBRARY, "work.o", "-fPIC", "-O1")
    box.compile(MAIN, "main.o")
    return box


# The linker


def linked_both_ways(box, *arguments, **options):
    ours = Elf(box, link(box, *arguments, **options))
    theirs = Elf(box, gnu_link(box, *arguments, **options))
    for key in ("type", "interpreter", "needed", "soname"):
        assert ours[key] == theirs[key]
    assert ours.imports == theirs.imports
    assert ours.exports.keys() == theirs.exports.keys()
    for name, symbol in theirs.exports.items():
        assert all(ours.exports[name][key] == symbol[key] for key in ("type", "binding", "size"))
    # GNU ld also keeps a PLT entry for a function whose calls it has relaxed away.
    relaxed = set() if "-shared" in arguments else {"__tls_get_addr"}
    for kinds in (["COPY"], ["GLOB_DAT", "JUMP_SLOT"], ["64"], ["DTPMOD64", "DTPOFF64"]):
        assert ours.bound(*kinds) - relaxed == theirs.bound(*kinds) - relaxed
    for kind in ("TLS", "INTERP", "DYNAMIC", "GNU_RELRO", "GNU_STACK"):
        assert len(ours.segments(kind)) == len(theirs.segments(kind)), kind
    assert bool(ours["build_id"]) == bool(theirs["build_id"])
    return ours, theirs


@pytest.mark.parametrize("mode", MODES)
def test_ld_programs(objects, mode):
    ours, theirs = linked_both_ways(objects, mode, "main.o", "work.o")
    assert ours["type"] == ("DYN" if mode in ("-pie", "-static-pie") else "EXEC")
    assert ours["entry"] == ours.symbols["_start"]["value"]
    assert ours.bytes_at(ours.symbols["counter"]["value"], 4) == struct.pack("<i", 40)
    resolvers = [relocation["addend"] for relocation in ours.relocations("IRELATIVE")]
    assert ours.symbols["choose"]["value"] in resolvers
    if theirs["unwound"]:
        assert {ours.symbols[name]["value"] for name in ("main", "outer")} <= set(ours["unwound"])


@pytest.mark.parametrize("mode", ["-pie", "-no-pie"])
def test_ld_programs_that_use_a_library(objects, mode):
    library = gnu_link(objects, "-shared", "work.o", output="libwork.so")
    ours, _ = linked_both_ways(objects, mode, "main.o", library)
    (copy,) = ours.relocations("COPY")
    assert (copy["symbol"], copy["address"]) == ("counter", ours.exports["counter"]["value"])


@pytest.mark.parametrize(
    "option, tags",
    [
        ("--hash-style=gnu", {"GNU_HASH"}),
        ("--hash-style=sysv", {"HASH"}),
        ("--hash-style=both", {"HASH", "GNU_HASH"}),
        ("-z,pack-relative-relocs", {"GNU_HASH", "RELR"}),
        ("--emit-relocs", {"GNU_HASH"}),
    ],
)
def test_ld_libraries(objects, option, tags):
    objects.write("versions", "V1 { global: outer; counter; }; V2 { inner; } V1;")
    flags = f"-Wl,{option},-soname,libwork.so.1,--version-script,versions"
    ours, theirs = linked_both_ways(objects, "-shared", "work.o", flags)
    assert {"outer@@V1", "inner@@V2", "zeroed"} <= ours.exports.keys()
    assert "puts@GLIBC_2.2.5" in ours.imports
    assert ours["dynamic"].keys() & {"HASH", "GNU_HASH", "RELR"} == tags
    assert len(ours.relocations("RELATIVE")) == len(theirs.relocations("RELATIVE")) > 3
    kept = {relocation["symbol"] for relocation in ours.relocations("PLT32", dynamic=False)}
    assert ("inner" in kept) == (option == "--emit-relocs")


def test_ld_relocatable_output(objects):
    source = "inline int twice(int x) { return 2 * x; } int use(int x) { throw twice(x); }"
    objects.compile(source, "groups.o", "-g", lang="c++")
    ours, theirs = linked_both_ways(objects, "-r", "main.o", "work.o", "groups.o")

    def content(elf):
        names = {
            n: (s["defined"], s["size"]) for n, s in elf.symbols.items() if s["binding"] != "LOCAL"
        }
        uses = sorted((r["type"], r["symbol"]) for r in elf["relocations"] if r["symbol"] in names)
        return names, uses, sum(section["type"] == "GROUP" for section in elf["sections"])

    assert content(ours) == content(theirs)
    assert ours["type"] == "REL" and ("PLT32", "outer") in content(ours)[1] and content(ours)[2]


def test_the_object_for_raw_data(box):
    box.write("a.txt", "eleven more")
    box.run(tool("elf-write"), "raw", "a.txt", "ours.o")
    box.run(require("ld.bfd"), "-r", "-b", "binary", "a.txt", "-o", "theirs.o")
    for elf in (Elf(box, "ours.o"), Elf(box, "theirs.o")):
        marks = [elf.symbols[f"_binary_a_txt_{end}"]["value"] for end in ("start", "end", "size")]
        assert marks == [0, 11, 11]
        assert elf.path.read_bytes()[elf.sections[".data"]["offset"] :].startswith(b"eleven more")


def test_the_object_for_initializers(box):
    box.run(tool("elf-write"), "initializers", "group", "group.o")
    elf = Elf(box, "group.o")
    for name in ("group_init", "group_fini"):
        assert (elf.symbols[name]["type"], elf.symbols[name]["defined"]) == ("FUNC", True)
    assert "__cxa_finalize" in {relocation["symbol"] for relocation in elf["relocations"]}


# omosctl


@pytest.mark.parametrize("libc", ["/lib/libc", "/lib/libc-static"])
def test_an_exported_program(objects, libc):
    objects.blueprint(f'(merge /lib/crt0.o (rename "^outer$" "far" (merge main.o work.o)) {libc})')
    objects.ctl("export", "program.omos", "-o", "out")
    elf = Elf(objects, "out")
    assert elf["entry"] == elf.symbols["_start"]["value"]
    assert elf.symbols["far"]["value"] in elf["unwound"] and "outer" not in elf.symbols
    assert ("libc.so.6" in elf["needed"]) == bool(elf["interpreter"]) == (libc == "/lib/libc")


def test_an_exported_library_and_object(objects):
    objects.blueprint('(hide "^inner$" (rename "^outer$" "far" work.o))')
    objects.ctl("export", "program.omos", "-o", "out.so", "--shared")
    objects.ctl("export", "program.omos", "-o", "out.o", "--relocatable")
    library, part = Elf(objects, "out.so"), Elf(objects, "out.o")
    assert library.exports.keys() == {"far", "counter", "zeroed", "pointers", "per_thread"}
    visible = {n for n, s in part.symbols.items() if s["defined"] and s["binding"] != "LOCAL"}
    assert part["type"] == "REL" and visible >= library.exports.keys()
    assert not visible & {"inner", "outer"}


def test_an_elf_launcher(box):
    box.ctl("wrap", "--elf", "echo", "--into", "bin")
    elf = Elf(box, "bin/echo")
    assert elf["type"] == "DYN" and elf["entry"]
    assert not (elf["interpreter"] or elf["needed"] or elf["relocations"])


# Views of stock files


@pytest.fixture
def stock(objects):
    """A library with versions, which calls its own `inner` directly, and a program that uses it."""
    objects.write("versions", "V1 { global: *; };")
    flags = (
        "-Wl,-soname,libwork.so,--version-script,versions,-Bsymbolic-functions,--hash-style=both"
    )
    library = gnu_link(objects, "-shared", "work.o", flags, output="libwork.so")
    program = gnu_link(objects, "main.o", library, f"-Wl,-rpath,{objects.dir}", output="user")
    return Elf(objects, library), Elf(objects, program)


def view_of(original, files):
    return only(files, lambda elf: elf["build_id"] == original["build_id"])


def test_renamed_views(box, stock):
    library, program = stock
    files = written_for(box, '(rename "^outer$" "a_much_longer_name" user)')
    view = view_of(library, files)
    renamed = only(view.exports.values(), lambda symbol: symbol["name"] == "a_much_longer_name")
    assert renamed["value"] == library.exports["outer@@V1"]["value"]
    assert "outer@@V1" not in view.exports and view.imports == library.imports
    assert view.code_of("outer") == library.code_of("outer")
    (slot,) = program.relocations("JUMP_SLOT")
    assert view_of(program, files).relocations("JUMP_SLOT") == [slot | {"symbol": renamed["name"]}]


def test_a_view_that_hides(box, stock):
    library, _ = stock
    view = view_of(library, written_for(box, '(hide "^zeroed$" user)'))
    assert library.exports.keys() - view.exports.keys() == {"zeroed@@V1"}
    (before,) = [r for r in library.relocations("64") if r["symbol"] == "zeroed"]
    after = only(view.relocations("64"), lambda r: r["address"] == before["address"])
    private = only(view.exports.values(), lambda symbol: symbol["name"] == after["symbol"])
    assert private["value"] == library.exports["zeroed@@V1"]["value"]


def test_a_deep_view(box, stock):
    library, _ = stock
    box.compile("int inner(void) { return 42; }", "new.o", "-fPIC")
    files = written_for(box, '(override (specialize "deep" user) new.o)')
    view = view_of(library, files)
    assert view.bound("GLOB_DAT") - library.bound("GLOB_DAT") == {"inner"}
    assert view.code_of("outer") != library.code_of("outer")
    assert [load["flags"] for load in view.segments("LOAD")].count("rx") == 2  # one is of stubs
    replacement = only(files, lambda elf: "inner" in elf.exports and "outer" not in elf.symbols)
    assert replacement.exports["inner"]["value"] in replacement["unwound"]


def test_a_view_of_libc(box):
    libc = Elf(box, require("/lib/x86_64-linux-gnu/libc.so.6"))
    files = written_for(box, f'(copy-as "^puts$" "say" {quoted(require("true"))})')
    view = view_of(libc, files)
    assert view.exports.keys() > libc.exports.keys()
    copy = only(view.exports.values(), lambda symbol: symbol["name"] == "say")
    assert copy["value"] == libc.exports["puts@@GLIBC_2.2.5"]["value"]
    assert view["relocations"] == libc["relocations"]


# What blueprints link


def test_a_linked_program(objects):
    elf = defining(written_for(objects, PROGRAM.format("main.o work.o")), "main")
    assert elf["type"] == "DYN" and elf["entry"] == elf.symbols["_start"]["value"]
    assert {"main", "outer", "counter"} <= elf.exports.keys() and "libc.so.6" in elf["needed"]


@pytest.mark.parametrize("model", ["-fPIC", "-fno-pic"])
def test_a_constrained_library(objects, model):
    objects.compile(PLAIN, "plain.o", model)
    objects.write("lib.omos", '(constraint-list "T" 0x100000 "D" 0x40200000) plain.o')
    files = written_for(objects, PROGRAM.format("main.o lib.omos"))
    needed = defining(files, "main")["needed"]
    library = only(files, lambda elf: str(elf.path) in needed)
    assert library.bytes_at(library.exports["counter"]["value"], 4) == struct.pack("<i", 42)
    if model == "-fno-pic":
        assert 0x10_0000 <= library.exports["outer"]["value"] < 0x10_4000
        assert 0x4020_0000 <= library.exports["counter"]["value"] < 0x4020_4000


def test_a_lazy_library_and_the_loadable_one_behind_it(objects):
    objects.compile("int outer(void); int main(void) { return outer() != 42; }", "caller.o")
    files = written_for(objects, PROGRAM.format('caller.o (specialize "lib-dynamic" work.o)'))
    client = defining(files, "main")
    assert client.symbols["outer"]["defined"] and "counter" not in client.symbols
    libraries = [elf for elf in files if elf is not client]
    assert libraries
    for library in libraries:
        assert {"outer", "inner"} <= library.exports.keys() and not library["interpreter"]
        assert library.segments("TLS") and library["dynamic"]["INIT_ARRAYSZ"]


def test_a_multiplexed_program(box):
    for name in ("one", "two"):
        box.compile(f"int only_{name}(void) {{ return 0; }} int main(void) {{}}", f"{name}.o")
        box.write(f"{name}.omos", PROGRAM.format(f"{name}.o"))
    (elf,) = written_for(box, "(multiplex one.omos two.omos)", "two")
    for name in ("only_one", "only_two"):
        function = only(elf["symbols"], lambda symbol, name=name: name in symbol["name"])
        assert function["value"] in elf["unwound"]


# What passes and images write


@pytest.mark.parametrize("option", ["--emit-relocs", "-z,pack-relative-relocs", "--strip-all"])
def test_a_moved_view(objects, option):
    box, distance = objects, 1 << 24
    library = Elf(box, gnu_link(box, "-shared", "work.o", f"-Wl,{option}", output="libwork.so"))
    box.run(tool("elf-write"), "moved", library.path, str(distance), "moved.so")
    # What ld.so ignores may be stale: the headers of the section that is cut in two and of the
    # repacked relocations, the variables in .symtab, and the relocations that the link kept.
    stale = [r"\.got\.plt is not", "DT_RELR disagrees", r".* outside its section( in \.symtab)?$"]
    view = Elf(box, "moved.so", stale)
    moves = {name: view.exports[name]["value"] - s["value"] for name, s in library.exports.items()}
    assert {name for name, move in moves.items() if move} == {"counter", "zeroed", "pointers"}
    assert set(moves.values()) == {0, distance}
    assert view.bytes_at(view.exports["counter"]["value"], 4) == struct.pack("<i", 40)
    assert view.segments("LOAD")[-1]["address"] > distance
    assert view["unwound"] == library["unwound"]
    places = [{r["address"] for r in elf["relocations"] if r["dynamic"]} for elf in (library, view)]
    assert {place % distance for place in places[1]} == places[0] != places[1]


def test_regions_of_code(box):
    source = "static int local%d(int x) { return x * %d; } int f%d(void) { return local%d(0); }"
    libraries = [box.compile(source % (n, n, n, n), f"lib{n}.so", "-Wl,-q") for n in (11, 13)]
    program = box.compile("int f11(), f13(); int main() { return f11() + f13(); }", "p", *libraries)
    box.launch(program)
    assert "split" in box.ctl_json("show", program)["passes"]
    regions = [elf for elf in cached(box) if elf.is_region()]
    for name, file in zip(["local11", "local13"], libraries):
        assert defining(regions, name).code_of(name) == Elf(box, file).code_of(name)
    assert any("main" in region.symbols for region in regions)
    assert any("printf" in region.symbols for region in regions)
    assert len({region["build_id"] for region in regions} - {None}) == len(regions)


# The checker itself


@pytest.fixture(scope="module")
def sound():
    with Sandbox() as box:
        box.write("versions", "V1 { global: *; };")
        flags = "-Wl,--hash-style=both,--version-script,versions,--build-id"
        yield Elf(box, box.compile(LIBRARY, "libwork.so", flags))


def faults_of(box, content):
    result = box.run(tool("elf-check"), box.write("damaged", bytes(content)), status=1)
    return "\n".join(json.loads(result.stdout)["faults"])


@pytest.mark.parametrize(
    "place, offset, value, fault",
    [
        ("header", 24, 8, "entry point is not in code"),
        ("header", 64 + 56 + 8, 0x1008, "not aligned as its offset is"),
        ("header", 64 + 56 + 4, 4, ".text is not executable"),
        ("header of .data", 24, 0, ".data is not where a LOAD puts it"),
        ("header of .dynsym", 44, 3, "wrong side of the last local symbol"),
        ("header of .rela.plt", 40, 1, ".rela.plt is linked to the wrong section"),
        ("header of .rela.dyn", 32, 24, "DT_RELA disagrees"),
        (".gnu.hash", 12, 1, "DT_GNU_HASH misses"),
        (".hash", 0, 1, "DT_HASH misses"),
        (".gnu.version", 4, 99, "has no known version"),
        (".gnu.version_d", 8, 1, "has the wrong hash"),
        (".gnu.version_r", 4, 1, "which is not needed"),
        (".rela.dyn", 0, 0x1000, "not in writable memory"),
        (".rela.dyn", 8, 6, "DT_RELACOUNT is too large"),
        (".rela.plt", 12, 0, "names no symbol"),
        (".note.gnu.build-id", 4, 24, "do not fill it"),
        (".eh_frame_hdr", 4, 0, "does not point at .eh_frame"),
        (".eh_frame_hdr", 12, 0, "row 0 of .eh_frame_hdr is wrong"),
    ],
)
def test_the_checker_finds_damage(box, sound, place, offset, value, fault):
    content = bytearray(sound.path.read_bytes())
    if place.startswith("header of "):
        (table,) = struct.unpack_from("<Q", content, 40)
        offset += table + 64 * list(sound.sections).index(place.split()[-1])
    elif place != "header":
        offset += sound.sections[place]["offset"]
    struct.pack_into("<I", content, offset, value)
    assert fault in faults_of(box, content)


@pytest.mark.parametrize("size", [0, 40, 100, 5000, -1])
def test_the_checker_finds_truncation(box, sound, size):
    faults = faults_of(box, sound.path.read_bytes()[:size])
    assert "past the file's end" in faults or "cannot read" in faults
