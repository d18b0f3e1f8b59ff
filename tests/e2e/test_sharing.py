"""Address constraints, and the regions that images of stock programs share."""

import os
import subprocess

import pytest
from harness import quoted, with_fixed_addresses

LIBRARY = """
extern char __ehdr_start;
int puts(const char*);
void* base(void) { return &__ehdr_start; }
void* code(void) { puts("called"); return code; }
"""
CLIENT = """
#include <stdio.h>
void *base(void), *code(void);
int main() { code(); printf("%p NAME\\n", base()); fflush(stdout); getchar(); }
"""


def client(box, name, *libraries):
    return box.compile(CLIENT.replace("NAME", name), name, "-Wl,--no-as-needed", *libraries)


def backing_of(pid, address):
    """The device, inode and offset of a page. If it is no private copy, that is one physical page
    for all processes."""
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
        entry = int.from_bytes(os.pread(pagemap.fileno(), 8, address // 4096 * 8), "little")
    present, of_a_file = entry >> 63 & 1, entry >> 61 & 1
    assert of_a_file or not present
    with open(f"/proc/{pid}/maps") as maps:
        for words in map(str.split, maps):
            start, end = (int(bound, 16) for bound in words[0].split("-"))
            if start <= address < end:
                assert words[4] != "0"
                return words[3], words[4], int(words[2], 16) + address - start
    raise AssertionError(f"{address:#x} is not mapped")


def start(box, script):
    """The running process, and the address that it printed."""
    process = box.start(script, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "called\n", process.stderr.read()
    return process, int(process.stdout.readline().split()[0], 16)


def base_in(box, script):
    return int(box.run(script).stdout.split()[1], 16)


def constrained(box, program, library, spec, name):
    text = f"(merge {quoted(program)} (constrain (list {spec}) {quoted(library)}))"
    return box.blueprint(text, name)


@pytest.mark.parametrize("filler", [0, 3 << 20], ids=["small and asked for", "large"])
def test_two_programs_map_the_same_pages_of_a_library_with_direct_calls(box, filler):
    library = box.compile(LIBRARY + f"const char filler[{filler} + 1] = {{1}};", "libx.so")
    pages = []
    for name in ("one", "two"):
        text = quoted(client(box, name, library))
        script = box.blueprint(
            text if filler else f'(specialize "lib-constrained" {text})', f"{name}.omos"
        )
        process, base = start(box, script)
        pages.append(backing_of(process.pid, base + 0x1000))
        modules = {module["path"]: module for module in box.ctl_json("show", script)["modules"]}
        assert modules[str(library)]["counts"]["calls_direct"] > 0
    assert pages[0] == pages[1]


@pytest.mark.parametrize("address", [0x2000_0000_0000, 0x2000_0000_2000], ids=hex)
def test_a_library_may_lie_where_the_capture_would_map_its_temporary_files(box, address):
    library = box.compile(LIBRARY, "libx.so")
    script = constrained(box, client(box, "one", library), library, f'"T" {address:#x}', "x.omos")
    assert base_in(box, script) == address


def test_each_constraint_has_its_own_cached_version(box):
    library = box.compile(LIBRARY, "libx.so")
    one, two = client(box, "one", library), client(box, "two", library)
    wishes = [(one, 0x2000_0000), (one, 0x3000_0000), (two, 0x2000_0000)]
    scripts = [
        constrained(box, program, library, f'"T" {address:#x}', f"{index}.omos")
        for index, (program, address) in enumerate(wishes)
    ]
    running = [start(box, script) for script in scripts]
    assert [base for _, base in running] == [address for _, address in wishes]
    assert backing_of(running[0][0].pid, 0x2000_1000) == backing_of(running[2][0].pid, 0x2000_1000)
    assert [base_in(box, script) for script in scripts] == [address for _, address in wishes]
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["hits"], stats["images"]) == (3, 3, 3)
    assert box.ctl_json("conflicts") == {"conflicts": []}


def test_a_conflict_is_recorded_and_a_fresh_layout_removes_it(box):
    library, other = box.compile(LIBRARY, "libx.so"), box.compile("int other;", "libother.so")
    program = client(box, "one", library, other)
    plain = box.blueprint(with_fixed_addresses(program), "plain.omos")
    usual = base_in(box, plain)
    intruder = constrained(box, program, other, f'"require" "T" {usual:#x}', "intruder.omos")
    moved = base_in(box, intruder)
    conflict = {"name": str(library), "obstacle": str(other), "wanted": usual, "given": moved}
    assert conflict in box.ctl_json("conflicts")["conflicts"]
    assert f"{moved:#x}" in box.ctl("conflicts").stdout
    assert base_in(box, plain) == usual

    assert box.ctl_json("conflicts", "--resolve") == {"conflicts": [], "rebuilt": 2}
    builds = box.ctl_json("stats")["builds"]
    assert base_in(box, plain) == base_in(box, intruder)
    assert box.ctl_json("stats")["builds"] == builds


def test_an_impossible_requirement_names_both_modules(box):
    library, other = box.compile(LIBRARY, "libx.so"), box.compile("int other;", "libother.so")
    both = " ".join(
        f'(constrain (list "require" "T" 0x20000000) {quoted(file)})' for file in (library, other)
    )
    script = box.blueprint(f"(merge {quoted(client(box, 'one', library, other))} {both})")
    message = box.run(script, status=126).stderr
    assert "collides" in message and "libx.so" in message and "libother.so" in message


def test_large_relro_is_shared_but_for_the_pages_that_a_program_changes(box):
    library = box.compile(
        """
        int hook(void) { return 1; }
        static int plain(void) { return 0; }
        const char filler[2 << 20] = {1};
        static int (*const table[1 << 17])(void) = {[0 ... 99999] = plain, [100000] = hook};
        int call(int index) { return table[index](); }
        const void* first_entry(void) { return table + 1024; }
        """,
        "libtable.so",
    )
    source = """
        #include <stdio.h>
        int call(int); void* first_entry(void);
        int main() {
          printf("called\\n%p\\n%d %d\\n", first_entry(), call(1024), call(100000));
          fflush(stdout); getchar();
        }"""
    pages = []
    for name, extra, results in (("a", "", "0 1\n"), ("b", "int hook() { return 2; }", "0 2\n")):
        program = box.compile(source + extra, name, library)
        script = box.blueprint(with_fixed_addresses(program), f"{name}.omos")
        process, address = start(box, script)
        assert process.stdout.readline() == results
        pages.append(backing_of(process.pid, address))
    assert pages[0] == pages[1]


def test_a_template_instance_in_one_program_does_not_give_the_library_another_version(box):
    instance = """
        #include <bits/stl_algobase.h>
        int larger(int a, int b) { return std::max(a, b); }"""
    text = f'extern "C" {{ {LIBRARY.replace("return code", "return 0")} }} {instance}'
    library = box.compile(text, "libx.so", lang="c++")
    own = box.compile(instance.replace("larger", "own"), "own.o", lang="c++")
    pages = []
    for program in (client(box, "one", library), client(box, "two", own, library)):
        process, base = start(
            box,
            box.blueprint(
                f'(specialize "lib-constrained" {quoted(program)})', f"{program.name}.omos"
            ),
        )
        pages.append(backing_of(process.pid, base + 0x1000))
    assert pages[0] == pages[1]
