"""A library that arrives later and patches GOT slots sees every call, as it does natively."""

import os
import shutil
import subprocess

import pytest
from daemon_rig import await_age
from harness import quoted, skip
from plugin_rig import ask, host, library, plugins_of, same_when_prelinked
from probes import main_of, probe
from procfs import mappings

# `start` sends every module's calls of `value` to `counted`. Each sign is a way in which a profiler
# might have found the modules.
PATCHER = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
static int counted(void) { return 99; }
void *sign(void) { return SIGN; }
static void patch(ElfW(Addr) base, ElfW(Dyn) *entry) {
  ElfW(Addr) table[DT_JMPREL + 1] = {0};
  for (; entry->d_tag; ++entry)
    if (entry->d_tag <= DT_JMPREL) table[entry->d_tag] = entry->d_un.d_ptr;
  ElfW(Rela) *each = (void *)table[DT_JMPREL], *end = each + table[DT_PLTRELSZ] / sizeof *each;
  for (; each < end; ++each) {
    ElfW(Sym) *symbol = (ElfW(Sym) *)table[DT_SYMTAB] + ELF64_R_SYM(each->r_info);
    if (strcmp((char *)table[DT_STRTAB] + symbol->st_name, "value")) continue;
    mprotect((void *)((base + each->r_offset) & -4096), 4096, PROT_READ | PROT_WRITE);
    *(void **)(base + each->r_offset) = counted;
  }
}
#ifdef BY_HEADERS
static int visit(struct dl_phdr_info *module, size_t size, void *unused) {
  for (const ElfW(Phdr) *each = module->dlpi_phdr; each < module->dlpi_phdr + module->dlpi_phnum; ++each)
    if (each->p_type == PT_DYNAMIC) patch(module->dlpi_addr, (void *)(module->dlpi_addr + each->p_vaddr));
  return 0;
}
int start(void) { return dl_iterate_phdr(visit, 0); }
#else
int start(void) {
  for (struct link_map *map = dlopen(0, RTLD_NOW); map; map = map->l_next) patch(map->l_addr, map->l_ld);
  return 0;
}
#endif"""
SIGNS = ["&_r_debug", "dl_iterate_phdr", "dlinfo", "dladdr1", 'fopen("/proc/self/maps", "r")']
CALLER = "int value(void); int %s(void) { return value() + 1; }"
SCRIPT = "open ./libplugin.so open ./libpatcher.so call start use 0 call in_plugin default in_image"


def patcher(box, sign="dlinfo", *flags):
    return library(box, PATCHER.replace("SIGN", sign), "libpatcher.so", *flags)


@pytest.fixture
def program(box):
    """`value` is called from a library of the image, and from a plugin."""
    library(box, "int value(void) { return 1; }", "libvalue.so")
    library(box, CALLER % "in_image", "libcaller.so", "-lvalue")
    library(box, CALLER % "in_plugin", "libplugin.so", "-lvalue")
    return host(box, "-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", "-lcaller", "-lvalue")


@pytest.fixture
def running(box, program):
    """A process in which both callers have direct calls."""
    same_when_prelinked(box, program, "open", "./libplugin.so")
    assert plugins_of(box, program)["libplugin.so"]["counts"]["calls_direct"] > 0
    process = box.start(box.omos, program, stdin=subprocess.PIPE)
    assert ask(process, "open ./libplugin.so") == "ok"
    return process


def results_after_patching(process):
    answers = [ask(process, line) for line in ("open ./libpatcher.so", "call start", "use 0")]
    assert answers == ["ok", "0", "ok"]
    return ask(process, "call in_plugin"), ask(process, "default in_image")


@pytest.mark.parametrize("sign", SIGNS)
def test_each_sign_undoes_the_direct_calls(box, running, sign):
    patcher(box, sign)
    assert results_after_patching(running) == ("100", "100")


def test_without_a_sign_they_stay(box, running):
    patcher(box, "0")
    assert results_after_patching(running) == ("2", "2")


def test_a_patcher_that_is_prelinked_itself(box, program):
    patcher(box)
    assert same_when_prelinked(box, program, *SCRIPT.split()).endswith("100\n100\n")


def test_a_plugin_that_comes_after_the_patcher_keeps_its_slots(box, program, running):
    patcher(box)
    script = "open ./libpatcher.so open ./libplugin.so use 0 call start use 1 call in_plugin"
    assert box.same_as_native(program, *script.split()).stdout.endswith("100\n")


def test_it_needs_neither_the_daemon_nor_the_cache_nor_the_files(box, running):
    patcher(box)
    box.ctl("stop")
    shutil.rmtree(box.cache)
    for name in ("libcaller.so", "libplugin.so", "host"):
        (box.dir / name).unlink()
        box.write(name, "another file\n" * 2000)
    assert results_after_patching(running) == ("100", "100")


def test_a_library_that_was_only_touched_is_mapped_from_its_file(box, program):
    patcher(box)
    box.ctl("build", program)
    caller = box.dir / "libcaller.so"
    os.link(caller, box.dir / "second-name")
    await_age(caller, 2.1)
    process = box.start(box.omos, program, stdin=subprocess.PIPE)
    assert ask(process, "open ./libplugin.so") == "ok"
    assert results_after_patching(process) == ("100", "100")
    assert box.ctl_json("stats")["builds"] == 1
    assert str(caller) in [each.path for each in mappings(process.pid)]


def test_a_library_that_was_overwritten_since_the_launch_is_not(box, program):
    patcher(box)
    caller = box.dir / "libcaller.so"
    await_age(caller, 2.1)
    process = box.start(box.omos, program, stdin=subprocess.PIPE)
    assert ask(process, "open ./libplugin.so") == "ok"
    before = caller.stat()
    caller.write_bytes(bytes(before.st_size))
    os.utime(caller, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert results_after_patching(process) == ("100", "100")


def test_it_works_under_a_filter_that_kills(box, running):
    patcher(box)
    if ask(running, "confine -") != "0":
        skip("seccomp filters are not available")
    assert results_after_patching(running) == ("100", "100")


@pytest.mark.parametrize("kind", ["no-plugins", "split", "fixed-addresses"])
def test_it_works_under_switches(box, program, kind):
    patcher(box, "0", "-DBY_HEADERS")
    file = box.blueprint(f'(specialize "{kind}" {quoted(program)})')
    assert box.run(file, *SCRIPT.split()).stdout.endswith("100\n100\n")


def test_the_code_is_then_the_files_but_for_libcs_hooks(box, running):
    patcher(box)
    results_after_patching(running)
    native = box.start(box.dir / "host", stdin=subprocess.PIPE)
    assert ask(native, "open ./libplugin.so") == "ok"

    def code(process, function, path):
        """The executable segment that holds a function, found by its place in the native run."""
        assert ask(process, "use 0") == "ok"
        own = next(
            m for m in mappings(native.pid) if m.path.endswith(path) and "x" in m.permissions
        )
        addresses = [int(ask(each, f"address {function}"), 16) for each in (native, process)]
        with open(f"/proc/{process.pid}/mem", "rb") as memory:
            memory.seek(own.start - addresses[0] + addresses[1])
            return memory.read(own.end - own.start)

    assert code(running, "in_plugin", "libplugin.so") == code(native, "in_plugin", "libplugin.so")
    ours, theirs = (code(each, "puts", "libc.so.6") for each in (running, native))
    assert 0 < sum(one != other for one, other in zip(ours, theirs, strict=True)) < 200


def test_hooks_and_what_the_program_wrote_into_its_code_stay(box):
    patcher(box)
    source = """int answer(void); int relay(void);
        asm(".text; answer: mov $1, %eax; ret");
        asm("relay: .cfi_startproc; jmp getpid@PLT; .cfi_endproc");
        static void overwrite(void *place, const char *bytes, size_t size) {
          pwrite(open("/proc/self/mem", O_WRONLY), bytes, size, (off_t)place);
        }
        int main(void) {
          char path[PATH_MAX] = "", link[32];
          overwrite((char *)answer + 1, "\\2", 1);
          overwrite(relay, "\\x6a\\x03\\x58\\x90\\xc3", 5);  // push $3; pop %rax; nop; ret
          dlopen("./libpatcher.so", RTLD_NOW);
          sprintf(link, "/proc/self/%c%c%c", 'e', 'x', getpid() ? 'e' : 0);
          readlink(link, path, sizeof path);
          printf("%d %d %s\\n", answer(), relay(), strrchr(path, '/'));
        }"""
    assert box.same_as_native(probe(box, source)).stdout == "2 3 /program\n"


def test_code_that_the_program_made_writable_stays_so(box):
    patcher(box)
    body = """void *page = (void *)((size_t)main & -4096);
        CHECK(mprotect(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        CHECK(dlopen("./libpatcher.so", RTLD_NOW));
        *(volatile char *)main = *(char *)main;
        puts("written");"""
    assert box.same_as_native(probe(box, main_of(body))).stdout == "written\n"


def test_a_program_that_patches_its_own_plugins(box):
    library(box, "int value(void) { return 1; }", "libvalue.so")
    library(box, CALLER % "in_plugin", "libplugin.so", "-lvalue")
    body = """int (*in_plugin)(void) = dlsym(dlopen("./libplugin.so", RTLD_NOW), "in_plugin");
        start();
        printf("%d\\n", in_plugin());"""
    program = box.compile(PATCHER.replace("SIGN", "dlinfo") + "\n" + main_of(body))
    assert same_when_prelinked(box, program) == "100\n"


def test_a_program_that_looks_for_its_plugins_in_its_maps(box):
    source = '.text; .globl run; run: jmp puts@PLT; .skip 3 << 20; .section .note.GNU-stack, ""'
    library(box, source, "libplugin.so", lang="asm")
    body = """size_t run = (size_t)dlsym(dlopen("./libplugin.so", RTLD_NOW), "run"), start, end;
        char line[1024];
        for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
          if (sscanf(line, "%zx-%zx", &start, &end) == 2 && start <= run && run < end)
            fputs(strrchr(line, '/'), stdout);"""
    assert same_when_prelinked(box, probe(box, main_of(body))) == "/libplugin.so\n"


def test_code_is_swapped_under_running_threads(box):
    patcher(box)
    library(box, "int value(void) { return 1; }", "libvalue.so")
    source = """int value(void);
        static volatile int started;
        static void *spin(void *unused) {
          for (started = 1;;) {
            int sum = %s;
            if (sum == 99 * 3000) return 0;
            if (sum < 3000 || (sum - 3000) %% 98 != 0) abort();
            free(strdup("through libc"));
          }
        }
        int main(void) {
          pthread_t threads[3];
          for (int each = 0; each < 3; ++each) pthread_create(&threads[each], 0, spin, 0);
          while (!started) continue;
          ((int (*)(void))dlsym(dlopen("./libpatcher.so", RTLD_NOW), "start"))();
          for (int each = 0; each < 3; ++each) pthread_join(threads[each], 0);
          puts("all saw it");
        }""" % " + ".join(["value()"] * 3000)
    program = probe(box, source, "program", "-L.", "-lvalue", "-Wl,-rpath,$ORIGIN")
    for _ in range(20):
        assert box.launch(program, timeout=60).stdout == "all saw it\n"
