"""Calls that the direct-calls pass rewrites and leaves, seen by objdump in the running process."""

import re
import subprocess

import pytest
from harness import quoted, require

WAIT = r"""
#include <unistd.h>
static void wait_for_test(void) { char c; write(1, "ready\n", 6); read(0, &c, 1); }
"""
BRANCH = re.compile(r"^ *([0-9a-f]+):\t(?:[\w.]+ +)*?(?:call|j\w+) +(\S.*)$", re.MULTILINE)


def branches(box, *arguments):
    """Address -> operand, for each call and jump that objdump finds."""
    listing = box.run(require("objdump"), "--no-show-raw-insn", *arguments).stdout
    return {int(address, 16): operand for address, operand in BRANCH.findall(listing)}


def sections(box, file):
    listing = box.run(require("readelf"), "-SW", file).stdout
    rows = re.findall(r"\] (\S+) +PROGBITS +(\w+) \w+ (\w+)", listing)
    return {name: range(int(at, 16), int(at, 16) + int(size, 16)) for name, at, size in rows}


def is_detour(operand, layout):
    """Whether a branch goes to the PLT or through the GOT."""
    found = re.match(r"(?:\*\S+\(%rip\) +# )?(?:0x)?([0-9a-f]+)\b", operand)
    tables = [span for name, span in layout.items() if name.startswith((".plt", ".iplt", ".got"))]
    return bool(found) and any(int(found[1], 16) in span for span in tables)


class Running:
    """A program from an image, stopped in wait_for_test. Every program here prints MODULE=BASE
    for each module first."""

    def __init__(self, box, file):
        self.box = box
        self.process = box.start(box.omos, file, stdin=subprocess.PIPE)
        self.bases = {}
        while (line := self.process.stdout.readline()) != "ready\n":
            assert line, self.process.stderr.read()
            name, base = line.rsplit("=", 1)
            self.bases[name] = int(base, 16)

    def calls(self, file, name=None):
        """The operands, in the file, of its detours: those now direct, and those that are not."""
        layout = sections(self.box, file)
        text = layout[".text"]
        with open(f"/proc/{self.process.pid}/mem", "rb") as memory:
            memory.seek(self.bases[str(file) if name is None else name] + text.start)
            dump = self.box.write("text.bin", memory.read(len(text)))
        before = branches(self.box, "-d", "-j.text", file)
        after = branches(
            self.box, "-D", "-bbinary", "-mi386:x86-64", f"--adjust-vma={text.start}", dump
        )
        direct, left = [], []
        for address, operand in before.items():
            if is_detour(operand, layout):
                now = after.get(address, "*")
                (left if now.startswith("*") or is_detour(now, layout) else direct).append(operand)
        return direct, left


def program(box, body, *flags, declarations=""):
    """A program that runs `body`, and then waits if it has no argument."""
    source = f"""#define _GNU_SOURCE
        #include <link.h>
        #include <stdio.h>
        {WAIT}
        {declarations}
        static int list(struct dl_phdr_info *module, size_t size, void *unused) {{
          return dprintf(1, "%s=%lx\\n", module->dlpi_name, module->dlpi_addr) < 0;
        }}
        int main(int argc, char **argv) {{
          if (argc > 1) {{ {body}; return 0; }}
          dl_iterate_phdr(list, 0);
          wait_for_test();
        }}"""
    return box.compile(source, "program", "-Wl,--no-as-needed", *flags)


COMPILED_CODE = r"""
    #include <iostream>
    #include <regex>
    #include <thread>
    bool work(const std::string &text) try {
      std::thread([&] { std::cout << std::regex_replace(text, std::regex("a+"), "b"); }).join();
      return std::stod(text) > 1;
    } catch (const std::exception &) { return false; }"""


def test_all_calls_in_compiled_code_are_direct(box):
    flags = ("-O1", "-s", "-fvisibility=hidden", "-Wl,-Bsymbolic")
    library = box.compile(COMPILED_CODE, "libwork.so", *flags, lang="c++")
    direct, left = Running(box, program(box, "", library)).calls(library)
    assert len(direct) > 200
    assert [operand for operand in left if "__cxa_finalize" not in operand] == []  # it has no FDE


CALLER = r"""
    #include <stdlib.h>
    #include <string.h>
    __thread int calls;
    static int twice(int n) { return 2 * n; }
    static void *choose(void) { return twice; }
    static int chosen(int) __attribute__((ifunc("choose")));
    int (*volatile taken)(const char *);
    int tail(const char *text) { return atol(text) > 5 ? rand() % 1 : system(0); }
    size_t length(const char *text) { return strlen(text); }
    int work(const char *text) {
      taken = (void *)unsetenv;  /* with its address taken, a function's entry is in .plt.got */
      return unsetenv(text) + ++calls + chosen(length(text)) + tail(text);
    }"""


@pytest.mark.parametrize(
    "linker, flags",
    [
        ("bfd", "-Wl,-z,lazy"),
        ("bfd", "-Wl,-z,now,-z,pack-relative-relocs"),
        ("bfd", "-fcf-protection -Wl,-z,ibtplt"),
        ("bfd", "-fno-plt"),
        ("gold", ""),
        ("lld-14", ""),
        ("lld-14", "-fcf-protection -Wl,-z,force-ibt,-z,now"),
        ("mold", ""),
    ],
)
def test_every_kind_of_plt(shared_box, linker, flags):
    box = shared_box
    (box.dir / "ld").symlink_to(require(f"ld.{linker}"))
    library = box.compile(CALLER, "libcaller.so", "-O2", f"-B{box.dir}", *flags.split())
    main = program(box, 'printf("%d", work(argv[1]))', library, declarations="int work(char *);")
    assert box.same_as_native(main, "1234").stdout == "9"
    direct, left = Running(box, main).calls(library)
    assert len(direct) >= 6
    # Start files have no FDEs. Only lld and mold put a private IFUNC's slot among the variables'.
    left = [operand for operand in left if "__cxa_finalize" not in operand]
    assert len(left) <= (linker in ("lld-14", "mold")), left


def test_tables_that_look_like_calls_stay_as_they_are(shared_box):
    box = shared_box
    library = box.compile(
        """
        .globl outside, inside, undecodable
        outside: lea 1f(%rip), %rax; ret
        1: call puts@PLT
        inside: .cfi_startproc; lea 2f(%rip), %rax; ret
        2: call puts@PLT; .cfi_endproc
        undecodable: lea 3f(%rip), %rax; ret
        .cfi_startproc; nop
        3: call puts@PLT; .byte 0x06; .cfi_endproc
        .section .note.GNU-stack, "", @progbits""",
        "libtables.so",
        lang="asm",
    )
    main = program(
        box,
        'printf("%x %x %x", outside()->at, inside()->at, undecodable()->at)',
        library,
        declarations="struct __attribute__((packed)) { char opcode; int at; }"
        " *outside(), *inside(), *undecodable();",
    )
    box.same_as_native(main, "run")


BY_POINTER = "mov 1f(%rip), %rax; mov 1(%rax), %eax; ret; .data; .balign 8; 1: .quad table"


@pytest.mark.parametrize(
    "reader, flags",
    [
        (".cfi_startproc; lea table(%rip), %rax; mov 1(%rax), %eax; ret; .cfi_endproc", []),
        (".cfi_startproc; mov table+1(%rip), %eax; ret; .cfi_endproc", []),
        ("mov table+1(%rip), %eax; ret", []),
        (BY_POINTER, []),
        (BY_POINTER, ["-Wl,-z,pack-relative-relocs"]),
        (".globl table; mov table@GOTPCREL(%rip), %rax; mov 1(%rax), %eax; ret", []),
    ],
)
def test_a_table_in_a_function_stays_as_it_is_wherever_it_is_read_from(shared_box, reader, flags):
    source = f"""
        .globl read_table
        .cfi_startproc; call puts@PLT; ret
        table: call puts@PLT; .cfi_endproc
        read_table: {reader}
        .section .note.GNU-stack, "", @progbits"""
    library = shared_box.compile(source, "libtable.so", *flags, lang="asm")
    body = 'printf("%x", read_table())'
    main = program(shared_box, body, library, declarations="int read_table(void);")
    shared_box.same_as_native(main, "run")
    direct, _ = Running(shared_box, main).calls(library)
    assert sum("puts" in operand for operand in direct) == 1


def test_a_variable_that_starts_as_an_ifunc_can_be_changed(shared_box):
    source = """#include <stdio.h>
        static int one(void) { return 1; }
        static int two(void) { return 2; }
        static void *choose(void) { return one; }
        static int chosen(void) __attribute__((ifunc("choose")));
        int (*hook)(void) = chosen;
        __attribute__((noipa)) int call(void) { return hook(); }
        int main() { int first = call(); hook = two; printf("%d %d", first, call()); }"""
    assert shared_box.same_as_native(shared_box.compile(source, "program", "-O2")).stdout == "1 2"


@pytest.mark.parametrize(
    "mark, program_is_rewritten",
    [
        ("void FIPS_incore_fingerprint(void) {}", True),
        ('const char name[] = "FIPS integrity test";', True),
        (r'char info[] = "\377 Go buildinf:";', True),
        ("void plthook_replace(void) {}", False),
    ],
)
def test_fragile_modules_are_left_alone(shared_box, mark, program_is_rewritten):
    library = shared_box.compile(CALLER + mark, "libfragile.so")
    main = program(shared_box, "", library)
    running = Running(shared_box, main)
    direct, left = running.calls(library)
    assert left and not direct
    assert bool(running.calls(main, "")[0]) == program_is_rewritten


def test_a_blueprint_switches_the_pass_off(shared_box):
    box = shared_box
    main = program(box, "")
    script = box.blueprint(f'(specialize "no-direct-calls" {quoted(main)})')
    direct, left = Running(box, script).calls(main, "")
    assert left and not direct


def test_shared_code_keeps_the_plt_for_what_the_program_overrides(shared_box):
    box = shared_box
    library = box.compile(
        """const char filler[3 << 20] = {1};
        int hook(void) { return 1; }
        int own(void) { return 10; }
        int work(void) { return hook() + own(); }""",
        "liblarge.so",
    )
    declarations = "int work(void); int hook(void) { return 2; }"
    main = program(box, 'printf("%d", work())', library, declarations=declarations)
    assert box.same_as_native(main, "run").stdout == "12"
    direct, left = Running(box, main).calls(library)
    assert any("<own@plt>" in operand for operand in direct)
    assert any("<hook@plt>" in operand for operand in left)


def test_a_foreign_ifunc_is_resolved_after_its_constructor(shared_box):
    box = shared_box
    library = box.compile(
        """static int ready;
        __attribute__((constructor)) static void start(void) { ready = 1; }
        static int early(void) { return 0; }
        static int late(void) { return 1; }
        static void *choose(void) { return ready ? late : early; }
        int when(void) __attribute__((ifunc("choose")));""",
        "libwhen.so",
    )
    flags = (library, "-Wl,-z,lazy")
    main = program(box, 'printf("%d", when())', *flags, declarations="int when(void);")
    assert box.same_as_native(main, "run").stdout == "1"


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-no-pie"])
def test_calls_into_the_vdso_follow_it(shared_box, flags):
    source = """#include <stdio.h>
        #include <sys/time.h>
        #include <time.h>
        int main() {
          struct timeval now;
          long before = time(0);
          gettimeofday(&now, 0);
          printf("%d", before > 1600000000 && now.tv_sec >= before - 1);
        }"""
    main = shared_box.compile(source, "program", flags)
    assert [shared_box.launch(main).stdout for _ in range(3)] == ["1"] * 3


def test_unique_symbolic_and_protected_bindings_are_predicted(shared_box):
    box = shared_box
    source = """inline int &count() { static int unique; return unique; }
        __attribute__((visibility("protected"))) int own() { return VALUE; }
        int shared() { return VALUE; }
        int NAME() { int (*volatile f)() = own; return ++count() * 100 + f() * 10 + shared(); }"""
    first = box.compile(source, "libfirst.so", "-DNAME=first", "-DVALUE=1", lang="c++")
    flags = ("-DNAME=second", "-DVALUE=2")
    second = box.compile(source, "libsecond.so", *flags, "-Wl,-Bsymbolic", lang="c++")
    third = box.compile(source, "libthird.so", "-DNAME=third", "-DVALUE=3", lang="c++")
    main = box.compile(
        """#include <cstdio>
        int first(), second(), third();
        int main() { for (auto *f : (int (*[])()){first, second, third}) printf("%d ", f()); }""",
        "program",
        first,
        second,
        third,
        lang="c++",
    )
    assert box.same_as_native(main).stdout.endswith("31 ")


@pytest.mark.parametrize(("spacing", "crowded"), [(4096, True), (4096 + 64, False)])
def test_functions_at_one_offset_in_many_pages_keep_the_plt(box, spacing, crowded):
    code = "".join(
        f".org {n * spacing}; .globl f{n}; .type f{n}, @function; f{n}: mov ${n}, %eax; ret;"
        for n in range(40)
    )
    library = box.compile(f'asm(".text; .p2align 12; {code}");', "libspread.so")
    total = "+".join(f"f{n}()" for n in range(40))
    source = f'int main() {{ return printf("%d", {total}) < 0; }}'
    program = box.compile(source, "program", "-w", "-std=gnu89", library)
    assert box.launch(program).stdout == "780"
    counts = box.ctl_json("show", program)["modules"][0]["counts"]
    assert ("calls_crowded" in counts, counts["calls_direct"] >= 40) == (crowded, not crowded)
