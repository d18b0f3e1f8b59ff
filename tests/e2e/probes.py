"""Helps the conformance tests write short C programs."""

import os
import shutil

from harness import skip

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


def witness(box, name="witness", *flags, body=""):
    """A program that says on standard error whether it runs from an image, and then runs `body`."""
    source = r"""
        // The path is put together here, or OMOS would see that the program looks at its mappings.
        char path[64], line[4096], *origin = "image\n", *volatile part = "map";
        sprintf(path, "/proc/self/%ss", part);
        FILE *file = fopen(path, "re");
        while (fgets(line, sizeof line, file))
          if (strstr(line, "/libc.so.6") || !getauxval(AT_BASE)) origin = "native\n";
        fclose(file);
        fputs(origin, stderr);"""
    # With libc alone, a job would not ask for its image.
    return probe(box, main_of(source + body), name, "-w", "-lm", *flags)


def go_build(box, source, name, *flags):
    go = shutil.which("go") or skip("go is not installed")
    env = {"GOTOOLCHAIN": "local", "GOPROXY": "off", "GOCACHE": box.cache.parent / "go"}
    box.run(go, "build", "-o", name, *flags, box.write(f"{name}.go", source), env=env)
    return box.dir / name


def rust_compiler(box):
    """The compiler itself, and not rustup's stand-in for it."""
    rustc = shutil.which("rustc") or skip("rustc is not installed")
    home = {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))}
    found = box.run(rustc, "--print", "sysroot", env=home, status=None)
    return (
        skip("rustc has no toolchain") if found.returncode else f"{found.stdout.strip()}/bin/rustc"
    )


def confinement(box, call, error):
    """A program that runs its arguments, under a filter that makes a system call fail. Without an
    error, the call kills."""
    source = """
        #include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int argc, char** argv) {
          struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALL, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, ERROR ? SECCOMP_RET_ERRNO | ERROR : SECCOMP_RET_KILL_PROCESS),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
          struct sock_fprog filter = {4, rules};
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execvp(argv[1], argv + 1);
        }"""
    confined = box.compile(source, "confine", f"-DCALL={call}", f"-DERROR={error}")
    if box.run(confined, "/bin/true", status=None).returncode != 0:
        skip("seccomp filters are not available")
    return confined
