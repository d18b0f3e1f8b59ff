"""Bad inputs give a cause and a status; programs that can have no image still run."""

import os
import struct

import pytest
from harness import quoted, require, skip
from probes import go_build, rust_compiler

LENIENT = {"OMOS_STRICT": None}
HELLO = '#include <stdio.h>\nint main() { puts("hello"); return 3; }'


def assert_refused(box, file, status, *phrases, env=None):
    result = box.launch(file, status=status, env=env)
    assert result.stdout == ""
    assert result.stderr.startswith("omos: ")
    for phrase in phrases:
        assert phrase in result.stderr.splitlines()[0]
    return result.stderr


def patched(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


DAMAGE = {
    "cut-in-header": lambda elf: elf[:30],
    "cut-in-program-headers": lambda elf: elf[:200],
    "cut-in-code": lambda elf: elf[:4200],
    "other-machine": lambda elf: patched(elf, 18, struct.pack("<H", 183)),
    "headers-outside": lambda elf: patched(elf, 32, struct.pack("<Q", 1 << 40)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_executable(shared_box, damage):
    good = shared_box.compile(HELLO)
    shared_box.same_as_native(good, status=3)
    daemon = shared_box.ctl_json("status")["pid"]
    bad = shared_box.write("damaged", DAMAGE[damage](good.read_bytes()), 0o755)
    assert assert_refused(shared_box, bad, 126, "damaged").count("\n") == 1
    shared_box.same_as_native(good, status=3)
    assert shared_box.ctl_json("status")["pid"] == daemon


@pytest.mark.parametrize("env", [None, LENIENT], ids=["strict", "lenient"])
def test_files_that_are_no_programs(shared_box, env):
    box = shared_box
    assert_refused(box, box.dir / "absent", 127, "absent", env=env)
    assert "absent" in assert_refused(box, box.blueprint("/usr/bin/absent"), 127, env=env)
    assert_refused(box, box.write("empty", "", 0o755), 126, env=env)
    assert_refused(box, box.write("noise", bytes(range(255, 0, -1)), 0o755), 126, env=env)
    assert_refused(box, box.dir, 126, env=env)
    os.mkfifo(box.dir / "fifo")
    assert_refused(box, box.dir / "fifo", 126, env=env)


def test_missing_and_truncated_libraries(shared_box):
    library = shared_box.compile("int f(void) { return 0; }", "libneeded.so")
    program = shared_box.compile("int f(void); int main() { return f(); }", "program", library)
    whole = library.read_bytes()
    library.write_bytes(whole[:4200])
    assert_refused(shared_box, program, 126, "libneeded.so")
    library.unlink()
    assert_refused(shared_box, program, 126, "libneeded.so")
    shared_box.same_as_native(program, status=127, env=LENIENT)
    library.write_bytes(whole)
    shared_box.same_as_native(program)


def test_a_file_without_execute_permission_does_not_run(user_box):
    program = user_box.compile(HELLO)
    user_box.same_as_native(program, status=3)
    program.chmod(0o644)
    assert_refused(user_box, program, 126)


def assert_falls_back(box, program, status):
    """Strictness gives the reason, or an image. Otherwise the program just runs."""
    native = box.run(program, status=status)
    strict = box.launch(program, status=None)
    if strict.returncode in (125, 126):
        assert strict.stderr.startswith("omos: ")
    else:
        assert (strict.returncode, strict.stdout) == (status, native.stdout)
    box.same_as_native(program, status=status, env=LENIENT)
    script = box.blueprint(quoted(program))
    assert box.run(script, status=status, env=LENIENT).stdout == native.stdout


@pytest.mark.parametrize("flag", ["-static", "-static-pie", "-fsanitize=undefined"])
def test_static_and_instrumented_programs(shared_box, flag):
    assert_falls_back(shared_box, shared_box.compile(HELLO, "program", flag), 3)


def test_audit_library(shared_box):
    source = '#include <unistd.h>\nint la_version(int v) { write(1, "audit ", 6); return v; }'
    audit = shared_box.compile(source, "audit.so")
    assert_falls_back(shared_box, shared_box.compile(HELLO, "program", f"-Wl,--audit,{audit}"), 3)


@pytest.mark.parametrize("section", [".text; .quad puts", '.section .rwx, "awx"; .quad 0'])
def test_text_relocations_and_writable_code(shared_box, section):
    library = shared_box.compile(f"{section}\n.section .note.GNU-stack", "odd.so", lang="asm")
    program = shared_box.compile(HELLO, "program", "-Wl,--no-as-needed", library)
    assert_falls_back(shared_box, program, 3)


def test_address_sanitizer(shared_box):
    assert_falls_back(shared_box, shared_box.compile(HELLO, "program", "-fsanitize=address"), 3)


def test_a_sanitizer_that_is_linked_in_and_stripped(shared_box):
    flags = "-fsanitize=thread", "-static-libtsan", "-s"
    refusal = shared_box.launch(shared_box.compile(HELLO, "program", *flags), status=None)
    assert "holds a sanitizer's runtime" in refusal.stderr


def test_musl(shared_box):
    assert_falls_back(shared_box, shared_box.compile(HELLO, compiler="musl-gcc"), 3)


def test_32_bit_program(shared_box):
    source = ".globl _start\n_start: mov $1, %eax; mov $3, %ebx; int $0x80"
    program = shared_box.compile(source, "program", "-m32", "-nostdlib", "-static", lang="asm")
    try:
        shared_box.run(program, status=3)
    except OSError:
        skip("this kernel runs no 32-bit programs")
    assert_falls_back(shared_box, program, 3)


@pytest.mark.parametrize("privilege", ["set-uid", "set-gid", "capabilities"])
def test_a_program_that_gains_privilege_later_gets_it(user_box, privilege):
    if not user_box.user:
        skip("only root can grant privileges")
    source = """
        #include <stdio.h>
        #include <sys/auxv.h>
        #include <unistd.h>
        int main() { printf("%lu %d %d\\n", getauxval(AT_SECURE), geteuid(), getegid()); }"""
    program = user_box.compile(source)
    user_box.same_as_native(program)
    os.chown(program, user_box.user - 1, user_box.user - 1)
    if privilege == "capabilities":
        user_box.user, user = None, user_box.user
        user_box.run(require("setcap"), "cap_wake_alarm+p", program)
        user_box.user = user
    else:
        program.chmod(0o4755 if privilege == "set-uid" else 0o2755)
    if not user_box.run(program).stdout.startswith("1 "):
        skip("this file system or process grants no privileges")
    user_box.same_as_native(program, env=LENIENT)
    assert_refused(user_box, program, 126, privilege)


@pytest.mark.parametrize("variable", ["LD_DEBUG=help", "LD_AUDIT=absent.so"])
def test_variables_for_the_dynamic_loader_take_effect(shared_box, variable):
    program = shared_box.compile(HELLO)
    shared_box.same_as_native(program, status=3)
    name, value = variable.split("=")
    shared_box.same_as_native(program, status=None, env=LENIENT | {name: value})


def test_go(shared_box):
    source = """
        package main
        import "os"
        func main() {
          done := make(chan string)
          go func() { path, _ := os.Executable(); done <- path }()
          println(<-done)
        }"""
    shared_box.same_as_native(go_build(shared_box, source, "main", "-buildmode=pie"))


def test_rust(shared_box):
    source = """
        fn main() {
          println!("{:?} {:?}", std::env::current_exe(), std::env::args());
          std::panic::set_hook(Box::new(|_| ()));
          println!("{}", std::thread::spawn(|| panic!()).join().is_err());
        }"""
    shared_box.run(rust_compiler(shared_box), shared_box.write("main.rs", source))
    assert shared_box.same_as_native(shared_box.dir / "main").stdout.endswith("true\n")
