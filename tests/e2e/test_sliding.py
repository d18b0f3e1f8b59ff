"""Fresh addresses in every launch, and the daemon's slid copies."""

import mmap
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import quoted, require, skip, wait_until
from procfs import mappings

LAUNCHES = 60
HUGE_PAGE = 2 << 20

LIBRARY = """
#include <stdlib.h>
static int target = 42;
int *const table[4096] = {[0 ... 4095] = &target};
struct __attribute__((packed)) { char letter; int *pointer; } packed[600] = {
    [0 ... 599] = {'x', &target}};
int **allocated;
__attribute__((constructor)) static void allocate(void) {
  *(allocated = malloc(sizeof *allocated)) = &target;
}
int is_whole(void) {
  for (int i = 0; i < 4096; i++)
    if (*(int *volatile *)&table[i] != &target) return 0;
  for (int i = 0; i < 600; i++)
    if (packed[i].pointer != &target || packed[i].letter != 'x') return 0;
  return *allocated == &target;
}
const void *table_address(void) { return table; }
void *allocated_address(void) { return allocated; }
"""
# Prints addresses, and checks its pointers again for each line that it reads.
PROGRAM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int is_whole(void); void *table_address(void), *allocated_address(void);
int main(int argc, char **argv) {
  if (argc > 1 && fork()) return 0;
  printf("%p %p %p %p %p\\n", table_address(), main, dlsym(RTLD_DEFAULT, "puts"),
         dlopen(0, RTLD_LAZY), allocated_address());
  do fflush(stdout); while (getchar() != EOF && printf("%d\\n", is_whole()));
  return !is_whole();
}
"""


def build(box, *flags, extra=""):
    library = box.compile(LIBRARY + extra, "libtable.so")
    return box.compile(PROGRAM, "program", library, *(flags or ("-fPIE", "-pie")))


def addresses(line):
    """Of the library's table, the program, libc, ld.so's heap and a constructor's allocation."""
    return [int(word, 16) for word in line.split()]


def assert_all_fresh(lines):
    assert len(lines) == LAUNCHES
    for column in zip(*map(addresses, lines)):
        # Among 2^24 places, one pair of these is equal once in 10,000 series.
        assert len(set(column)) >= LAUNCHES - 1


def copy_of(pid):
    """The inode of the slid copy that a process maps, or None."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return next((line.split()[4] for line in lines if "memfd:omos-slid" in line), None)


def start(box, *command, **options):
    process = box.start(*command, stdin=subprocess.PIPE, **options)
    process.addresses = addresses(process.stdout.readline())
    assert process.addresses, process.stderr.read()
    return process


def is_whole(process):
    process.stdin.write("\n")
    process.stdin.flush()
    return process.stdout.readline() == "1\n"


def finish(process):
    process.stdin.close()
    assert process.wait() == 0


def start_with_copy(box, program):
    def attempt():
        process = start(box, box.omos, program)
        return process if copy_of(process.pid) else finish(process)

    if Path("/proc/sys/fs/leases-enable").read_text() != "1\n":
        skip("the kernel grants no leases")
    return wait_until(attempt, "a launch with a slid copy")


@pytest.fixture(autouse=True)
def randomisation():
    if Path("/proc/sys/kernel/randomize_va_space").read_text() != "2\n":
        skip("the kernel does not randomise addresses")


@pytest.mark.parametrize("way", ["in turn", "at once", "in a job", "fastest", "without copies"])
def test_each_launch_has_its_own_addresses(box, way):
    command = [box.omos, program := build(box)]
    if way == "fastest":
        command = [
            box.ctl_json("wrap", program, "--fastest", "--into", "bin")["wrapped"][0]["wrapper"]
        ]
    if way == "without copies":
        box.env["OMOS_MEMORY_BUDGET"] = "0"
    box.run(*command)
    box.ctl("stats", "--zero")
    if way == "in a job":
        loop = f'for i in $(seq {LAUNCHES}); do "$0"; done'
        lines = box.ctl("run", "--children", "sh", "-c", loop, program).stdout.splitlines()
    else:
        with ThreadPoolExecutor(LAUNCHES if way == "at once" else 1) as pool:
            lines = list(pool.map(lambda _: box.run(*command).stdout, range(LAUNCHES)))
    assert_all_fresh(lines)
    stats = box.ctl_json("stats")
    assert stats["hits"] >= LAUNCHES
    assert (stats["slid_copy_bytes"] == 0) == (way == "without copies")
    # Each of 24 bits above the huge page's takes both values, and so they differ from draw to draw.
    places = [addresses(line)[0] // HUGE_PAGE for line in lines]
    for bit in range(24):
        assert 5 < sum(place >> bit & 1 for place in places) < LAUNCHES - 5


def test_libraries_slide_beside_an_executable_that_cannot(box):
    program = build(box, "-fno-pie", "-no-pie")
    runs = [addresses(box.launch(program).stdout) for _ in range(5)]
    assert {run[1] for run in runs} == {addresses(box.run(program).stdout)[1]}
    assert len({run[0] for run in runs}) == len({run[2] for run in runs}) == 5


def test_a_linked_program_slides(box):
    box.compile('#include <stdio.h>\nint main() { printf("%p", main); }', "main.o", "-fPIE")
    script = box.blueprint("(merge /lib/crt0.o main.o /lib/libc)")
    assert len({box.run(script).stdout for _ in range(4)}) == 4


def test_a_slide_keeps_an_alignment_above_a_huge_page(box):
    extra = """
        static char aligned[1] __attribute__((aligned(1 << 25)));
        __attribute__((constructor)) static void check(void) {
          char *volatile address = aligned;
          if ((unsigned long)address % (1 << 25)) abort();
        }"""
    program = build(box, extra=extra)
    if box.run(program, status=None).returncode != 0:
        skip("this ld.so does not align segments")
    assert len({box.launch(program).stdout.split()[0] for _ in range(8)}) > 6


def test_a_resolver_that_keeps_a_hash_of_an_address_gets_no_image(box):
    extra = """
        unsigned long hash;
        static void nothing(void) {}
        static void *choose(void) { hash = (unsigned long)&hash % 1009; return nothing; }
        static void chosen(void) __attribute__((ifunc("choose")));
        void (*use)(void) = chosen;"""
    assert "differs between" in box.launch(build(box, extra=extra), status=126).stderr


@pytest.mark.parametrize("in_job", [False, True])
def test_addresses_repeat_where_randomisation_is_off(box, in_job):
    program = build(box)
    command = [box.omosctl, "run", "--children", "env", program] if in_job else [box.omos, program]
    for _ in range(3):
        box.run(*command)  # leaves copies that must not be used
    assert len({box.run(require("setarch"), "-R", *command).stdout for _ in range(4)}) == 1


@pytest.mark.parametrize(
    "text",
    [
        '(specialize "fixed-addresses" program)',
        '(specialize "lib-constrained" program)',
        '(merge program (constrain (list "T" 0x20000000) libtable.so))',
    ],
)
def test_those_who_ask_keep_their_addresses_from_the_first_launch(box, text):
    build(box)
    script = box.blueprint(text.replace("program", "./program").replace("libt", "./libt"))
    runs = [addresses(box.run(script, env={"OMOS_STRICT": None}).stdout) for _ in range(3)]
    assert runs[0][:4] == runs[1][:4] == runs[2][:4]


@pytest.mark.parametrize("has_copy", [True, False])
def test_code_is_shared_and_relro_is_read_only(box, has_copy):
    program = build(box)
    if not has_copy:
        box.env["OMOS_MEMORY_BUDGET"] = "0"
    process = start_with_copy(box, program) if has_copy else start(box, box.omos, program)
    found = mappings(process.pid)
    [table] = [m for m in found if m.start <= process.addresses[0] < m.end]
    assert table.permissions == "r--p"
    code = [m for m in found if "x" in m.permissions and "regions" in m.path]
    assert len(code) >= 4 and not any(m.kib["Anonymous"] for m in code)
    assert not [m for m in found if "x" in m.permissions and "omos-slid" in m.path]


def test_a_copy_is_used_again_once_its_process_is_gone(box):
    program = build(box)
    copies = []
    for _ in range(12):
        process = start_with_copy(box, program)
        copies.append(copy_of(process.pid))
        finish(process)
    assert len(set(copies)) <= 6


def test_a_copy_stays_as_it_is_for_a_process_its_forked_child_and_after_the_daemon(box):
    program = build(box)
    running = start_with_copy(box, program)

    def orphan_with_copy():
        parent = start(box, box.omos, program, "fork", start_new_session=True)
        parent.wait()
        [child] = [
            int(path.parent.name)
            for path in Path("/proc").glob("[0-9]*/stat")
            if session_of(path) == parent.pid
        ]
        return parent if copy_of(child) else parent.stdin.close()

    orphan = wait_until(orphan_with_copy)
    for _ in range(2):
        for _ in range(20):
            box.launch(program)
        assert is_whole(running) and is_whole(orphan)
        box.kill_daemons()
    orphan.stdin.close()


def session_of(stat):
    try:
        return int(stat.read_text().rpartition(") ")[2].split()[3])
    except (OSError, IndexError):
        return None


def test_no_client_can_change_a_copy(box):
    start_with_copy(box, build(box))
    [daemon] = box.daemon_pids()
    links = [fd for fd in Path(f"/proc/{daemon}/fd").iterdir() if "omos-slid" in str(fd.resolve())]
    with open(links[0], "r+b", buffering=0) as copy:
        changes = [
            lambda: copy.write(b"x"),
            lambda: copy.truncate(0),
            lambda: copy.truncate(1 << 30),
            lambda: mmap.mmap(copy.fileno(), 4096),
        ]
        for change in changes:
            with pytest.raises(PermissionError):
                change()


def test_a_copy_is_not_used_again_if_a_pipe_may_keep_its_pages(box):
    program = build(box, extra="int vmsplice(); void *splicer = vmsplice;")
    copies = []
    for _ in range(6):
        process = start_with_copy(box, program)
        copies.append(copy_of(process.pid))
        finish(process)
    assert len(set(copies)) == 6


def test_a_sandboxed_launch_slides_for_itself(box):
    program = build(box)
    finish(start_with_copy(box, program))
    command = [require("setpriv"), "--no-new-privs", box.omos, program]
    processes = [start(box, *command) for _ in range(4)]
    assert [copy_of(process.pid) for process in processes] == [None] * 4
    assert len({process.addresses[0] for process in processes}) == 4


def test_copies_stay_within_the_memory_budget_and_go_with_their_image(box):
    program = build(box, extra="int *const more[1 << 17] = {[0 ... (1 << 17) - 1] = &target};")
    box.ctl("build", program)
    budget = box.ctl_json("stats")["memory_bytes"] + (3 << 20)
    box.write(box.home / ".config/omos/config", f"memory-budget = {budget}")
    wait_until(lambda: box.ctl_json("stats")["memory_budget"] == budget)
    processes = [start_with_copy(box, program), *(start(box, box.omos, program) for _ in range(8))]
    stats = box.ctl_json("stats")
    assert 1 << 20 < stats["slid_copy_bytes"] <= stats["memory_bytes"] <= budget
    box.ctl("evict", program)
    wait_until(lambda: box.ctl_json("stats")["slid_copy_bytes"] == 0)
    assert all(map(is_whole, processes))


def test_copies_go_when_their_program_falls_out_of_use(box):
    program = build(box)
    process = start_with_copy(box, program)
    assert box.ctl_json("stats")["slid_copy_bytes"] > 0
    wait_until(lambda: box.ctl_json("stats")["slid_copy_bytes"] == 0)
    assert is_whole(process)
    assert is_whole(start_with_copy(box, program))


@pytest.mark.parametrize("limit", ["at the start", "by the program", "from outside"])
def test_a_core_holds_what_the_slid_copy_held(box, limit):
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core":
        skip("cores are not written to the working folder")
    if resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY:
        skip("cores are limited")
    libraries = [box.compile(f"int n{n}, *const p{n} = &n{n};", f"lib{n}.so") for n in range(40)]
    last = 20 if limit == "by the program" else 39  # then only so many modules are marked
    raiser = """#include <sys/resource.h>
        __attribute__((constructor)) static void allow_core(void) {
          setrlimit(RLIMIT_CORE, &(struct rlimit){-1, -1});
        }"""
    extra = "\n" + raiser if limit == "by the program" else ""
    program = build(box, "-Wl,--no-as-needed", *libraries, extra=extra)
    option = "--core=unlimited" if limit == "at the start" else "--core=0:"
    command = [require("prlimit"), option, box.omos, program]
    start_with_copy(box, program)
    process = wait_until(lambda: copy_of((started := start(box, *command)).pid) and started)
    if limit == "from outside":
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (-1, -1))
    os.kill(process.pid, signal.SIGABRT)
    process.wait()
    box.kill_daemons()
    [core] = box.dir.glob("core*")
    checks = "-ex", "info sharedlibrary", "-ex", f"print *(char **)&p{last} == (char *)&n{last}"
    output = box.run(require("gdb"), "-batch", "-nx", *checks, program, core).stdout
    assert "lib39.so" in output
    assert limit == "from outside" or "= 1" in output


def test_the_heap_of_a_pie_is_as_random_as_natively(box):
    source = (
        'void *sbrk(long); int printf(const char *, ...); int main() { printf("%p", sbrk(0)); }'
    )
    program = box.compile(source, "program", "-fPIE", "-pie")
    heaps = [int(box.launch(program).stdout, 16) for _ in range(20)]
    assert max(heaps) - min(heaps) > 1 << 37


def test_no_written_page_is_made_executable(box):
    """A sandbox may forbid that. Beside dlopen, the RELRO of split libraries stays in their code."""
    library = box.compile(LIBRARY, "libtable.so", "-Wl,--emit-relocs")
    other = box.compile("int n, *const p = &n;", "libother.so", "-Wl,--emit-relocs")
    program = box.compile(PROGRAM, "program", "-Wl,--no-as-needed", library, other)
    assert sum("data" in module for module in box.ctl_json("show", program)["modules"]) == 2
    trace = box.run(require("strace"), "-e", "mprotect", box.omos, program).stderr
    assert "PROT_READ" in trace and "PROT_EXEC" not in trace


def test_the_addresses_that_a_plugin_pass_writes_slide_too(box):
    source = r"""
        #include <stdio.h>
        int first = 1, second = 2, *in_data = &first;
        asm(".text; .globl in_code; .type in_code, @function; in_code: movabs $0, %rax; ret");
        int *in_code(void);
        int main() { printf("%d %d %p", *in_data, *in_code(), in_data); }"""
    program = box.compile(source, "program", "-fPIE", "-pie", "-rdynamic")
    plugin = """
        #include <omos-pass.h>
        void omos_pass(const struct omos_image *image) {
          uint64_t second = image->look_up("second")->address;
          image->write(image->look_up("in_data")->address, &second, 8);
          for (int i = 0; i < 8; i++)
            image->write(image->look_up("in_code")->address + 2 + i, (char *)&second + i, 1);
        }"""
    box.write("point.c", plugin)
    script = box.blueprint(f"(pass point.c {quoted(program)})")
    outputs = [box.run(script).stdout.split() for _ in range(4)]
    assert all(output[:2] == ["2", "2"] for output in outputs)
    assert len({output[2] for output in outputs}) == 4
