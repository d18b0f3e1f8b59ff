"""Helps the conformance tests write short C programs."""

HEADERS = """dlfcn.h errno.h execinfo.h fcntl.h limits.h link.h pthread.h setjmp.h signal.h spawn.h
stdio.h stdlib.h string.h sys/auxv.h sys/mman.h sys/random.h sys/resource.h sys/stat.h
sys/syscall.h sys/time.h sys/wait.h time.h unistd.h""".split()

# SHOW(format, expression) prints the expression and its value; CHECK(condition) ends with status 1.
PRELUDE = (
    "#define _GNU_SOURCE 1\n"
    + "".join(f"#include <{header}>\n" for header in HEADERS)
    + '#define SHOW(format, value) printf("%s = " format "\\n", #value, value)\n'
    + '#define CHECK(holds) ((holds) ? (void)0 : (puts("false: " #holds), exit(1)))\n'
)


def probe(box, source, name="program", *flags, **options):
    """Compiles C with the usual headers. Libraries among `flags` are needed even if unused."""
    return box.compile(PRELUDE + source, name, "-Wl,--no-as-needed", *flags, **options)


def main_of(body):
    return f"int main(int argc, char **argv, char **envp) {{\n{body}\n}}"
