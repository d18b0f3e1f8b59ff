"""Code models, thread-local storage and relaxation, compared with GNU ld."""

import pytest
from linking import MODES, asm_object, c_object, gnu_link, link, readelf, same_as_gnu

REGISTERS = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", *(f"r{n}" for n in range(8, 16))]
SAVED = ["rbx", "rbp", "r12", "r13", "r14", "r15"]

TLS_USER = r"""
extern __thread int theirs;
__thread int mine = 1;
static __thread int first = 2, second;
static __thread char aligned[3] __attribute__((aligned(256)));
int touch(void) {
  char *volatile address = aligned;
  second += 10;
  return mine++ + first++ + second + theirs++ + (long)address % 256;
}"""
TLS_MAIN = r"""
#include <pthread.h>
int touch(void);
static void *run(void *unused) { touch(); printf("%d ", touch()); return 0; }
int main(void) { pthread_t t; run(0); pthread_create(&t, 0, run, 0); pthread_join(t, 0); }"""


@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-O2",
        "-O2 -fno-plt",
        "-O2 -mcmodel=large",
        "-O2 -mtls-dialect=gnu2",
        "-O2 -ftls-model=initial-exec",
    ],
)
def test_thread_local_models(box, flags):
    user = c_object(box, "user", TLS_USER, "-fPIC", *flags.split())
    main = c_object(box, "main", TLS_MAIN)
    owner = c_object(box, "owner", "__thread int theirs = 100;", "-fPIC")
    link(box, "-shared", owner, output="libowner.so")
    link(box, "-shared", user, "-L.", "-lowner", output="libuser.so")
    assert same_as_gnu(box, main, "-L.", "-luser", "-Wl,-rpath-link,.") == "126 126 "
    assert same_as_gnu(box, main, user, "-L.", "-lowner") == "126 126 "
    for mode in MODES:
        assert box.run(link(box, mode, main, user, owner)).stdout == "126 126 "


@pytest.mark.parametrize("mode", ["-pie", "-no-pie", "-Wl,--no-relax"])
def test_relaxation_with_every_register(box, mode):
    """Each form must leave the variable's address in its register; `check` counts those that do."""
    forms = [
        ("mov plain@GOTPCREL(%rip), %{0}", "expected(%rip)"),
        ("xor %{0}, %{0}; add plain@GOTPCREL(%rip), %{0}", "expected(%rip)"),
        ("mov local@GOTTPOFF(%rip), %{0}; add %fs:0, %{0}", "expected+8(%rip)"),
        ("mov %fs:0, %{0}; add local@GOTTPOFF(%rip), %{0}", "expected+8(%rip)"),
        (
            "lea local@TLSDESC(%rip), %{0}; mov %{0}, %rax; call *local@TLSCALL(%rax);"
            "add %fs:0, %rax; mov %rax, %{0}",
            "expected+8(%rip)",
        ),
    ]
    lines = [".globl check", "check:", *(f"push %{name}" for name in SAVED)]
    for form, expected in forms:
        for name in REGISTERS:
            lines += [form.format(name), f"cmp {expected}, %{name}", "jne 1f; incl right(%rip); 1:"]
    lines += [*(f"pop %{name}" for name in reversed(SAVED)), "call *one@GOTPCREL(%rip)"]
    lines += ["jmp *one@GOTPCREL(%rip)", ".globl one", "one: incl right(%rip); ret"]
    main = r"""
    int plain, right, *expected[2];
    __thread int local;
    void check(void);
    int main(void) { expected[0] = &plain; expected[1] = &local; check(); printf("%d", right); }"""
    objects = [asm_object(box, "check", "\n".join(lines)), c_object(box, "main", main)]
    assert same_as_gnu(box, mode, *objects) == str(len(forms) * len(REGISTERS) + 2)
    code = box.run("objdump", "--disassemble=check", "ours").stdout
    assert ("addr32 call" in code) == (mode != "-Wl,--no-relax")


@pytest.mark.parametrize(
    "flags",
    [
        "-fno-pic -no-pie",
        "-fno-pic -no-pie -mcmodel=large",
        "-fPIC -mcmodel=large",
        "-fPIC -mcmodel=medium",
        "-fPIC -fno-plt -Wa,-mrelax-relocations=no",
        "-fPIE -Wl,-z,pack-relative-relocs",
    ],
)
def test_code_models(box, flags):
    source = r"""
    char big[200000] = {4}, zeros[200000];
    const char *words[] = {"a", "b", "c"}, *more[200] = {[0] = "x", [70] = "y", [199] = "z"};
    int (*say)(const char *) = puts;
    int main(int argc, char **argv) {
      say(words[argc]);
      fprintf(stdout, "%d %d %s%s%s", big[0] + zeros[argc], say == puts, more[0], more[70], more[199]);
    }"""
    main = c_object(box, "main", source, *flags.split())
    assert same_as_gnu(box, main, *flags.split()) == "b\n4 1 xyz"
    assert ("(RELR)" in readelf(box, "ours", "-d")) == ("pack" in flags)


def test_small_and_size_relocations(box):
    table = """.data
    .globl table
    table: .byte small; .byte table - . + 9; .short small; .long object@SIZE; .quad object@SIZE + 1
    """
    main = r"""
    char object[33];
    extern struct { char a, b; short c; int d; long e; } table;
    int main(void) { printf("%d %d %d %d %ld", table.a, table.b, table.c, table.d, table.e); }"""
    objects = [asm_object(box, "table", table), c_object(box, "main", main)]
    assert same_as_gnu(box, *objects, "-no-pie", "-Wl,--defsym=small=0x12") == "18 8 18 33 34"


def test_copies_and_function_addresses_are_shared_with_the_library(box):
    library = r"""
    int alias = 1;
    extern int value __attribute__((weak, alias("alias")));
    const int constant = 5;
    void function(void) { alias++; }
    void *address(void) { return function; }"""
    main = r"""
    extern int value; extern const int constant;
    void function(void), *address(void);
    int main(void) { function(); printf("%d %d %d", value, constant, address() == function); }"""
    gnu_link(box, "-shared", c_object(box, "lib", library, "-fPIC"), output="libv.so")
    main = c_object(box, "main", main, "-fno-pic")
    assert same_as_gnu(box, "-no-pie", main, "-L.", "-lv") == "2 5 1"
    assert readelf(box, "ours", "-r").count("R_X86_64_COPY") == 2


def test_out_of_range_names_the_symbol_the_range_and_a_remedy(box):
    main = c_object(box, "main", "extern int far; int main(void) { return far; }", "-fno-pic")
    message = link(box, "-no-pie", main, "-Wl,--defsym=far=0x900000000", status=1)
    for part in ("main.o", "against far", "[-2147483648, 2147483647]", "recompile with"):
        assert part in message


def test_code_that_cannot_move_is_refused(box):
    main = c_object(box, "main", "int x; int *f(void) { return &x; } int main() {}", "-fno-pic")
    assert "recompile with -fPIC" in link(box, "-shared", main, status=1)
    assert "recompile with -fPIE" in link(box, "-pie", main, status=1)


def test_text_relocations(box):
    code = asm_object(box, "code", ".globl get\nget: movabs $x, %rax; mov (%rax), %eax; ret")
    main = c_object(box, "main", 'int x = 3, get(void); int main() { printf("%d", get()); }')
    assert "read-only section" in link(box, main, code, "-Wl,-z,text", status=1)
    assert same_as_gnu(box, main, code) == "3"
