"""By default, constructors run at build time only where that is proved to change nothing."""

import pytest
from harness import quoted
from test_preinit import HEADERS, library, module, preinit, program, ran_early

# Long enough to be worth running early.
WORK = "for (volatile int i = 0; i < 30000; ++i) continue;"
LAUNCHES = 24


def stripped(box, name, constructor, *flags, extra=""):
    return library(box, name, WORK + constructor, "-s", *flags, extra=extra)


def plain(box, executable):
    script = box.blueprint(quoted(executable))
    box.ctl("build", script)
    return script


def reason(box, script, name="subject", **options):
    assert not ran_early(box, script, name, **options)
    return module(box, script, name, **options)["left_out"]["proven-init"]


@pytest.fixture(params=["default", "preinit"])
def image_of(request, box):
    return lambda executable: (plain if request.param == "default" else preinit)(box, executable)


def test_a_heap_of_pointers_slides(box, image_of):
    """With free lists, exit handlers, a misaligned and a tagged pointer, and a small hash table."""
    subject = stripped(
        box,
        "subject",
        """void* blocks[40];
           for (int i = 0; i < 40; ++i) blocks[i] = malloc(24 + i % 2 * 200);
           for (int i = 0; i < 300; ++i) {
             struct node* node = malloc(sizeof *node);
             *node = (struct node){i, head};
             head = node;
             node->same_slot = exchange(&table[slot(node)], node);
           }
           for (int i = 0; i < 40; ++i) free(blocks[i]);
           tagged = (unsigned long)head | 5 | 0xabcdUL << 48;
           value = (long)head;
           atexit(at_exit);""",
        extra="""
           struct __attribute__((packed)) node { char number; struct node *next, *same_slot; };
           struct node *head, *table[64];
           unsigned long tagged;
           static int slot(void* p) { return ((unsigned)p >> 4 ^ (unsigned)p >> 9) & 63; }
           static void* exchange(void** at, void* new) { void* old = *at; *at = new; return old; }
           static void at_exit(void) {
             int found = 0;
             for (struct node* node = head; node; node = node->next)
               for (struct node* in = table[slot(node)]; in; in = in->same_slot) found += in == node;
             for (int i = 0; i < 100; ++i) memset(malloc(24 + i % 2 * 200), 1, 24);
             printf("%d %lx\\n", found, tagged ^ (unsigned long)head);
           }""",
    )
    executable = program(box, subject)
    script = image_of(executable)
    runs = [box.run(script).stdout.splitlines() for _ in range(LAUNCHES)]
    assert {lines[1] for lines in runs} == {box.run(executable).stdout.splitlines()[1]}
    assert len({lines[0] for lines in runs}) == LAUNCHES
    assert ran_early(box, script)


@pytest.mark.parametrize(
    ("constructor", "expected"),
    [
        ("value = (unsigned)&value;", "(unsigned)at"),
        ("value = (long)&value >> 30;", "at >> 30"),
        ("value = (long)&value % 3;", "at % 3"),
        ("value = (long)&value * 0x9e3779b97f4a7c15 >> 63;", "at * 0x9e3779b97f4a7c15 >> 63"),
        ("value = ~(long)&value;", "~at"),
        # These fall the same way in most pairs of processes.
        ("if (((long)&value >> 21 & 15) == 0) mark(); ", "(at >> 21 & 15) == 0"),
        ("if ((long)&value < 0x1b0000000000) mark();", "at < 0x1b0000000000"),
        ("static volatile char seen[8]; seen[(long)&value >> 21 & 7] = 1; value = seen[0];", None),
        ("value = (long)&value; ((volatile int*)&value)[1] = 0;", "(unsigned)at"),
        ("value = (long)&value; *(volatile int*)&value = 0;", "at >> 32 << 32"),
        ("volatile long v = (long)&value; ((volatile int*)&v)[1] = 0; value = v;", "(unsigned)at"),
    ],
)
def test_what_depends_on_the_slide_is_computed_at_launch(box, image_of, constructor, expected):
    extra = """long where(void) { return (long)&value; }
        __attribute__((noipa)) static void mark(void) { value = 1; }"""
    expected = expected or "(at >> 21 & 7) == 0"
    body = f"long where(void), at = where(); return subject() != (long)({expected});"
    executable = program(box, stripped(box, "subject", constructor, extra=extra), body=body)
    script = image_of(executable)
    box.run(executable)
    for _ in range(LAUNCHES):
        box.run(script)
    assert "address" in str(module(box, script)["left_out"])
    assert not ran_early(box, script)


@pytest.mark.parametrize(
    ("constructor", "shown"),
    [
        # Bit-fields in a stack slot that held a pointer.
        (
            """volatile union { void* p; struct { int a : 24, on : 2, level : 3, : 3, b; }; } u = {&value};
               u.a = u.b = 0; u.on = 1; u.level = 2; value = (long)u.p;""",
            "subject() >> 24 & 31",
        ),
        (
            'value = (long)__builtin_frame_address(0); __asm__("xor %w0, %w0" : "+r"(value));',
            "labs((long)__builtin_frame_address(0) - subject()) < 1 << 20",
        ),
        (
            "void* volatile* block = malloc(32); block[2] = &value; free(block); value = !block[2];",
            "subject()",
        ),
        ('value = -1; __asm__("bsfl %1, %k0" : "+r"(value) : "r"(0));', "subject()"),
    ],
)
def test_what_remains_of_an_earlier_value_is_kept(box, image_of, constructor, shown):
    subject = stripped(box, "subject", constructor, "-fno-builtin")
    executable = program(box, subject, body=f'printf("%lx", (long)({shown}));')
    assert box.run(image_of(executable)).stdout == box.run(executable).stdout


@pytest.mark.parametrize(
    ("instruction", "why"),
    [
        ("rdrand %%rbx", "random"),
        ("rdseed %%rbx", "random"),
        ("rdpid %%rbx", "rdpid"),
        ("mov $1, %%eax; cpuid; shr $24, %%ebx", "differs"),
        ("mov $11, %%eax; xor %%ecx, %%ecx; cpuid; mov %%edx, %%ebx", "differs"),
        ("mov %%rsp, %%rbx; shr $12, %%rbx", "address"),
        (
            "mov __rseq_offset@GOTPCREL(%%rip), %%rax; mov (%%rax), %%rax; mov %%fs:4(%%rax), %%ebx",
            "differs",
        ),
    ],
)
def test_a_rare_decision_on_a_value_of_one_process_is_seen(box, image_of, instruction, why):
    constructor = f"""long drawn; __asm__ volatile("{instruction}" : "=b"(drawn) :: "rax", "rcx", "rdx");
        if ((drawn & 0xff) == 0x7b) puts("rare");"""
    script = image_of(program(box, stripped(box, "subject", constructor)))
    assert why in str(module(box, script)["left_out"])
    assert not ran_early(box, script)


def test_the_processors_features_are_the_same_in_every_process(box):
    constructor = """unsigned a = 1, b, c, d; __asm__("cpuid" : "+a"(a), "=b"(b), "=c"(c), "=d"(d));
        value = c;"""
    executable = program(box, stripped(box, "subject", constructor))
    script = plain(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout
    assert ran_early(box, script)


ARITHMETIC = r"""
#include <math.h>
#include <stdint.h>
static uint64_t state = 1, hash;
static uint64_t draw(void) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return state >> 60 < 3 ? (state >> 57 & 3) - 2 << (state >> 8 & 56) : state ^ state >> 29;
}
static void mix(uint64_t word) { hash = (hash ^ word) * 0x100000001b3 ^ hash >> 31; }
#define ONE(T, text, condition) { T a = draw(), b = draw(); uint8_t met; \
  __asm__ volatile("bt $3, %%ecx; " text "; set" condition " %2" \
    : "+q"(a), "+q"(b), "=q"(met) : "c"((int)draw() | 1) : "cc"); mix(a); mix(b); mix(met); }
#define WIDE(text, condition) \
  ONE(uint16_t, text, condition) ONE(uint32_t, text, condition) ONE(uint64_t, text, condition)
#define SIZES(text, condition) ONE(uint8_t, text, condition) WIDE(text, condition)
#define ALL(text) SIZES(text, "o") SIZES(text, "b") SIZES(text, "e") SIZES(text, "a") \
  SIZES(text, "s") SIZES(text, "p") SIZES(text, "l") SIZES(text, "g")
#define DIVIDE(T) { T a = draw(), b = draw(); if (b != 0 && b != (T)-1) mix(a / b), mix(a % b); }
static void compute(void) {
  for (int round = 0; round < 40; ++round) {
    ALL("add %1, %0") ALL("sub %1, %0") ALL("cmp %1, %0") ALL("adc %1, %0") ALL("sbb %1, %0")
    ALL("and %1, %0") ALL("or $-3, %0") ALL("xor %1, %0") ALL("neg %0") ALL("inc %0") ALL("dec %0")
    ALL("xadd %1, %0") ALL("test %1, %0; not %0; xchg %0, %1")
    SIZES("shl $3, %0", "c") SIZES("shr $1, %0", "c") SIZES("sar $5, %0", "c")
    SIZES("shl %%cl, %0", "z") SIZES("shr %%cl, %0", "s") SIZES("sar %%cl, %0", "z")
    SIZES("rol %%cl, %0; test %0, %0", "s") SIZES("ror $3, %0; test %0, %0", "s")
    WIDE("imul %1, %0", "o") WIDE("cmp %0, %1; cmovl %1, %0", "l") WIDE("bts %1, %0", "c")
    DIVIDE(int8_t) DIVIDE(uint8_t) DIVIDE(uint16_t) DIVIDE(int) DIVIDE(unsigned) DIVIDE(long)
    DIVIDE(uint64_t) DIVIDE(__int128)
    mix((__int128)(long)draw() * (long)draw() >> 64);
    mix((unsigned __int128)draw() * draw() >> 64);
    mix(__builtin_bswap64(draw()) + __builtin_clzl(draw() | 1) + __builtin_ctzl(draw() | 256));
    uint64_t seen = draw() & 1, slot = draw() & 1;
    mix(__atomic_compare_exchange_n(&slot, &seen, 7, 0, 5, 5) + 2 * seen + 4 * slot);
    short lanes[64];
    for (int i = 0; i < 64; ++i) lanes[i] = draw();
    for (int i = 0; i < 63; ++i) lanes[i] = lanes[i] * 3 + (lanes[i + 1] >> 2);
    for (int i = 0; i < 64; ++i) mix(lanes[i]);
    char text[200];
    const int size = snprintf(text, 99, "%ld:%x %s", draw(), round, "word");
    mix(1e9 * (pow(round, 1.5) + sqrt(round) + (float)(draw() >> 40) / 7));
    strcat(text, "tail");
    mix(strlen(text) + strcspn(text, ":") + strspn(text, "-0123") + strnlen(text, round));
    mix(strrchr(text, ' ') - strchr(text, ' ') + (strstr(text, "word") - text));
    memmove(text + 3, text, size / 2);
    mix(strcmp(text, "5") + strncmp(text, "-4", 2) + memcmp(text, text + 1, size) + atol(text));
  }
}
"""


@pytest.mark.parametrize("level", ["-O0", "-O3", "-Os"])
def test_the_interpreter_computes_what_the_processor_does(box, level):
    subject = stripped(box, "subject", "compute(); value = hash;", level, "-lm", extra=ARITHMETIC)
    executable = program(box, subject)
    script = preinit(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout
    assert ran_early(box, script), module(box, script)["left_out"]


def test_cxx_containers_and_streams_are_built_early(box):
    source = """#include <functional>
        #include <iostream>
        #include <map>
        #include <mutex>
        #include <sstream>
        #include <vector>
        struct Registry {
          std::recursive_mutex lock;
          std::map<std::string, std::function<int()>> calls;
          std::map<const void*, int> by_address;
          Registry() {
            for (int i = 0; i < 200; ++i) {
              const std::scoped_lock outer(lock);
              const std::scoped_lock inner(lock);
              std::ostringstream name;
              name << "entry number " << i * 7;
              by_address[&(calls[name.str()] = [i] { return i; })] = i;
            }
          }
          ~Registry() {
            const std::scoped_lock held(lock);
            for (auto& [name, call] : calls) std::cout << name << call() << by_address.at(&call);
          }
        } registry;"""
    subject = box.compile(source, "libsubject.so", "-O2", "-s", "-std=c++17", lang="c++")
    executable = program(box, subject, body="")
    script = plain(box, executable)
    assert {box.run(script).stdout for _ in range(LAUNCHES)} == {box.run(executable).stdout}
    assert ran_early(box, script), module(box, script)["left_out"]


def test_the_constructors_in_front_of_one_that_fails_run_early(box, image_of):
    steps = [
        WORK + "value = 1;",
        "value = value * 10 + 2;",
        "value += getpid() > 0;",
        "value *= 2;",
    ]
    extra = "".join(
        f"__attribute__((constructor({200 + n}))) static void step{n}(void) {{ {step} }}"
        for n, step in enumerate(steps)
    )
    executable = program(box, library(box, "subject", "", "-s", extra=extra))
    script = image_of(executable)
    assert {box.run(script).stdout for _ in range(3)} == {box.run(executable).stdout} == {"26\n"}
    subject = module(box, script)
    assert subject["counts"]["constructors_run_early"] == 2
    assert "process id" in str(subject["left_out"])


def test_nothing_gets_ahead_of_a_library_that_runs_at_launch(box):
    first = stripped(box, "first", "value = 1;")
    second = stripped(box, "second", "getpid();")
    executable = program(box, stripped(box, "subject", "value = 3;"), second, first)
    script = plain(box, executable)
    assert box.run(script).stdout == "3\n"
    assert ran_early(box, script, "first")
    assert "process id" in reason(box, script, "second")
    assert "libsecond.so" in reason(box, script)


@pytest.mark.parametrize(
    ("constructor", "why"),
    [
        ('value = access("/etc/passwd", F_OK);', "use files"),
        ('value = getenv("LANG") != 0;', "LANG"),
        ("__builtin_ia32_ldmxcsr(0x9fc0);", "ldmxcsr"),
        ("static void* volatile block; block = malloc(1 << 20);", "large block"),
        (
            "static volatile char pool[99 << 20]; for (int i = 99 << 8; i--;) pool[i << 12];",
            "memory",
        ),
        ('void* dlopen(); value = dlopen("libc.so.6", 1) != 0;', "dlopen"),
        ("jmp_buf back; if (!_setjmp(back)) _longjmp(back, 1);", "switch stacks"),
    ],
)
def test_what_the_default_leaves_to_the_launch(box, constructor, why):
    executable = program(box, stripped(box, "subject", constructor))
    script = plain(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout
    assert why in reason(box, script)


@pytest.mark.parametrize("divisor", [0, 2, 3])
def test_floating_point_flags_stay_raised(box, image_of, divisor):
    subject = stripped(box, "subject", f"volatile double one = 1, by = {divisor}; one /= by;")
    executable = program(box, subject, body='printf("%x", __builtin_ia32_stmxcsr());')
    script = image_of(executable)
    assert box.run(script).stdout == box.run(executable).stdout
    assert ran_early(box, script)


def test_whoever_may_be_looking_sees_constructors_run(box):
    executable = program(box, stripped(box, "subject", "free(malloc(value = 5));"))
    assert ran_early(box, plain(box, executable))
    for text, why in [
        ('(specialize "no-preinit" {})', "switched off"),
        ('(specialize "fixed-addresses" {})', "fixed addresses"),
        ("(fake-time 0 {})", "operator"),
    ]:
        assert why in reason(box, box.blueprint(text.format(quoted(executable))))
    preload = {"LD_PRELOAD": box.compile("int unused;", "libpreload.so")}
    assert "preload" in reason(box, plain(box, executable), env=preload)
    library(box, "subject", WORK, "-g")
    assert "debugged" in reason(box, plain(box, executable))


def test_short_constructors_are_not_worth_it(box):
    executable = program(box, library(box, "subject", "value = 1;", "-s"))
    assert "too short" in reason(box, plain(box, executable))


def test_the_programs_own_heap_is_as_usual(box):
    """It comes from the break, and a freed early block is anonymous memory."""
    subject = stripped(box, "subject", "value = memset(malloc(20000), 1, 20000);")
    source = f"""{HEADERS}
        #include <malloc.h>
        long subject(void);
        int main() {{
          char* page = (char*)(subject() + 4095 & -4096);
          printf("%d %d ", errno, madvise(page, 4096, MADV_DONTNEED));
          char *before = sbrk(0), *block = malloc(8000);
          printf("%d %d ", *page, block < (char*)sbrk(0) && block > before - (1 << 20));
          printf("%d\\n", mallinfo2().uordblks < 40000);
        }}"""
    executable = box.compile(source, "program", "-w", subject)
    script = plain(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout == "0 0 0 1 1\n"
    assert ran_early(box, script)
    mappings = box.ctl_json("show", script)["mappings"]
    assert not any(m["huge"] and m["protection"] == "rw-" for m in mappings)
