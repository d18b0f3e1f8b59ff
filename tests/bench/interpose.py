"""What interposition costs: a wrapped call against LD_PRELOAD, and curl's start against its image."""

from harness import Sandbox, quoted, require
from measure import (
    built,
    command,
    interleave,
    parse_options,
    print_goal,
    print_table,
    ratio,
    wrapper,
)

LIBRARY = "int next(int x) { return x + 1; }"
CALLER = """#include <stdlib.h>
int next(int);
int main(int argc, char** argv) {
  int calls = atoi(argv[1]), x = 0;
  for (int i = 0; i < calls; i++) x = next(x);
  return x != 2 * calls;
}"""
WRAPPER = """#ifdef PRELOAD
#include <dlfcn.h>
static int (*__real_next)(int);
__attribute__((constructor)) static void find(void) { __real_next = dlsym(RTLD_NEXT, "next"); }
#else
int __real_next(int);
#endif
int next(int x) { return __real_next(x + 1); }"""
MALLOC_WRAPPER = """void* __real_malloc(unsigned long);
unsigned long allocations;
void* malloc(unsigned long size) { allocations++; return __real_malloc(size); }"""


def time_calls(box, calls, runs):
    library = box.compile(LIBRARY, "libnext.so", "-O2")
    caller = box.compile(CALLER, "caller", "-O2", library)
    preload = box.compile(WRAPPER, "preload.so", "-O2", "-DPRELOAD", "-D_GNU_SOURCE")
    blueprint = box.blueprint(f'(interpose "^next$" (source "c" {quoted(WRAPPER)}) caller)')
    preloaded = command(box, caller, str(calls), env={"LD_PRELOAD": preload})
    return interleave([preloaded, command(box, blueprint, str(calls))], runs)


def time_curl(box, runs):
    curl = require("curl")
    text = f'(interpose "^malloc$" (source "c" {quoted(MALLOC_WRAPPER)}) {quoted(curl)})'
    files = [wrapper(box, curl), box.blueprint(text, "curl.omos")]
    return interleave([command(box, built(box, file), "--version") for file in files], runs)


def main():
    options = parse_options(__doc__, runs=30)
    calls = 100_000 if options.quick else 50_000_000
    with Sandbox() as box:
        preloaded, interposed = time_calls(box, calls, options.runs)
        plain, wrapped = time_curl(box, options.runs * 5)
    print_table(
        ["Case", "Against", "That, ms", "Interposed, ms", "Ratio"],
        [
            [
                f"{calls:,} wrapped calls",
                "LD_PRELOAD",
                preloaded,
                interposed,
                ratio(preloaded, interposed),
            ],
            [
                "curl --version, malloc wrapped",
                "its plain image",
                plain,
                wrapped,
                ratio(plain, wrapped),
            ],
        ],
    )
    print_goal(
        "A wrapped call costs no more than under LD_PRELOAD", interposed.median <= preloaded.median
    )
    print_goal("curl starts within 10% of its plain image", wrapped.median <= 1.1 * plain.median)


if __name__ == "__main__":
    main()
