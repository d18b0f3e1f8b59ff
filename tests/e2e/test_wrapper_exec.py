"""A wrapper has the kernel execute a program that could tell, or that the kernel has a rule for."""

import os
import shutil
import subprocess

import pytest
from harness import quoted, require, skip, tracer, wait_until
from probes import go_build, main_of, probe, witness

LAX = {"OMOS_STRICT": None}
WAIT = 'puts("ready"); fflush(stdout); getchar();'
RAW = 'char own[4096] = ""; syscall(SYS_readlink, "/proc/self/exe", own, 4095); puts(own);'

LANDLOCK = """
    #include <linux/landlock.h>
    #include <sys/prctl.h>
    int main(int argc, char **argv) {  // FOLDER PROGRAM: nothing else in FOLDER's parent may be executed
      struct landlock_ruleset_attr set = {LANDLOCK_ACCESS_FS_EXECUTE};
      int rules = syscall(SYS_landlock_create_ruleset, &set, sizeof set, 0);
      for (char **folder = (char *[]){"/usr", argv[1], argv[2], NULL}; *folder; folder++) {
        struct landlock_path_beneath_attr rule = {set.handled_access_fs, open(*folder, O_PATH)};
        syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
      }
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
      if (syscall(SYS_landlock_restrict_self, rules, 0)) return 99;
      execv(argv[3], argv + 3);
      return 126;
    }"""


def executed_file(box, *command, **options):
    process = box.start(*command, stdin=subprocess.PIPE, **options)
    assert (process.stdout.readline(), process.stderr.readline()) == ("ready\n", "image\n")
    return os.readlink(f"/proc/{process.pid}/exe")


def has_security_module(box, program):
    return "may have a rule" in box.ctl("show", program).stdout


def test_a_program_that_cannot_tell_is_mapped_directly(shared_box):
    program = witness(shared_box, body=WAIT)
    if has_security_module(shared_box, program):
        skip("AppArmor or SELinux is active")
    assert executed_file(shared_box, shared_box.blueprint(quoted(program))) == str(shared_box.omos)
    sandbox = require("setpriv"), "--no-new-privs"
    assert executed_file(shared_box, *sandbox, shared_box.omos, program) == str(program)


@pytest.mark.parametrize("where", ["program", "library"])
@pytest.mark.parametrize("text", ["{}", "(fake-time 0 {})", '(specialize "preinit" {})'])
@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_a_raw_system_call_finds_the_program(shared_box, where, text, flag):
    library = probe(shared_box, f"void look(void) {{ {RAW * (where == 'library')} }}", "look.so")
    body = "void look(void); look();" + RAW * (where == "program")
    program = witness(shared_box, "witness", flag, library, body=body)
    result = shared_box.run(shared_box.blueprint(text.format(quoted(program))))
    assert (result.stdout, result.stderr) == (f"{program}\n", "image\n")


def test_the_launch_counts_once_and_show_says_why(box):
    program = witness(box, body=RAW)
    box.ctl("build", program)
    box.launch(program)
    assert box.ctl_json("stats")["hits"] == 1
    limited = require("prlimit"), "--as=100000000"
    for around in (tracer("-o", "/dev/null"), limited):
        assert box.run(*around, box.omos, program, env=LAX).stderr == "native\n"
    wait_until(lambda: box.ctl_json("stats")["fallbacks"] == 2)
    assert box.ctl_json("stats")["hits"] == 1
    shown = box.ctl("show", program).stdout
    assert "so the kernel executes the program" in shown and "identity leaves out" not in shown
    assert box.ctl_json("show", program)["why_kernel_executes"] in shown.split(", so the")[0]


@pytest.mark.parametrize("form", [[], ["--elf"]], ids=["script", "launcher"])
def test_no_variable_or_descriptor_is_left(shared_box, form):
    body = """
        while (*envp) puts(*envp++);
        CHECK(((size_t *)envp)[1] != 0 && getauxval(AT_PAGESZ) == 4096);
        SHOW("%d", dup(0));
        fflush(stdout);
        sprintf(path, "tr -s '\\\\0' '\\\\n' </proc/%d/environ", getpid());
        system(path);"""
    program = witness(shared_box, body=RAW + body)
    shared_box.ctl("wrap", *form, program, "--into", "bin")
    assert shared_box.run("bin/witness").stdout == shared_box.run(program).stdout


def test_a_program_that_has_turned_static_gets_no_variable(shared_box):
    box = shared_box
    for folder, flags in (("old", []), ("new", ["-static"])):
        probe(box, main_of(RAW + 'return getenv("LD_AUDIT") != NULL;'), f"{folder}/program", *flags)
    (box.dir / "current").symlink_to("old")
    script = box.blueprint(quoted(box.dir / "current/program"))
    box.run(script)
    box.run("ln", "-sfn", "new", "current")
    box.run(script, env=LAX)
    box.run(script, status=126)


READ_LINK = 'char own[4096] = ""; readlink("/proc/self/exe", own, 4095); puts(own);'


@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["-O2", "-fno-plt", "-D_FORTIFY_SOURCE=2"]])
def test_a_program_that_only_reads_the_link_is_mapped_directly_and_follows_its_file(box, flags):
    look = f"void look(void) {{ do {{ {READ_LINK} fflush(stdout); }} while (getchar() == '\\n'); }}"
    library = probe(box, look, "look.so", *flags, "-Wno-unused-result")
    program = witness(box, "witness", library, body="void look(void); look();")
    if has_security_module(box, program):
        skip("AppArmor or SELinux is active")
    process = box.start(box.blueprint(quoted(program)), stdin=subprocess.PIPE)

    def link_after(change):
        change()
        print(file=process.stdin, flush=True)
        return process.stdout.readline()

    assert process.stdout.readline() == f"{program}\n"
    assert os.readlink(f"/proc/{process.pid}/exe") == str(box.omos)
    moved = box.dir / "moved"
    assert link_after(lambda: program.rename(moved)) == f"{moved}\n"
    assert link_after(moved.unlink) == f"{moved} (deleted)\n"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(
    "other_use",
    [
        'if (n) chmod("/proc/self/exe", 0755);',
        'if (n) symlink("link", "/proc/self/exe");',
        'if (n) kept = "/proc/self/exe";',
        'if (n) return "/proc/self/exe";',
        'static const char *volatile table[] = {"/proc/self/exe"}; chmod(table[n], 0755);',
        'if (n) strcpy(own, "/proc/self/exe"), chmod(own, 0755);',
        'sprintf(own, "/proc/%d/exe", n); chmod(own, 0755);',
        'long r = SYS_chmod; asm volatile("syscall" : "+a"(r) : "D"("/proc/self/exe") : "rcx", "r11");',
    ],
)
def test_any_other_use_beside_reading_the_link_needs_the_kernel(shared_box, other_use, level):
    look = f"const char *kept; const char *look(int n) {{ {READ_LINK} {other_use} return 0; }}"
    name = f"look{abs(hash((other_use, level)))}"
    library = probe(shared_box, look, f"{name}.so", level, "-Wno-unused-result")
    program = witness(shared_box, name, "-Wl,--no-as-needed", library)
    assert shared_box.ctl_json("show", program)["why_kernel_executes"]


def test_its_own_file_stays_after_it_is_replaced(shared_box):
    body = WAIT + RAW + 'if (argc == 1) execl("/proc/self/exe", "again", "word", NULL);'
    program = witness(shared_box, body=body.replace("puts(own);", "puts(own); fflush(stdout);"))
    process = shared_box.start(shared_box.blueprint(quoted(program)), stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    os.rename(shutil.copy("/bin/false", shared_box.dir / "new"), program)
    assert process.communicate()[0] == f"{program} (deleted)\nready\n{program} (deleted)\n"


def test_it_starts_itself_again_after_dropping_privilege(shared_box):
    if os.geteuid() != 0:
        skip("only root can drop privilege")
    body = """if (argc > 1) return puts("again") < 0;
        CHECK(setuid(65534) == 0 && execl("/proc/self/exe", "self", "word", NULL) == 0);"""
    assert shared_box.same_as_native(probe(shared_box, main_of(body))).stdout == "again\n"


def test_a_go_library_finds_the_program(shared_box):
    source = """package main
        import "C"
        import "os"
        //export look
        func look() { path, _ := os.Executable(); os.Stdout.WriteString(path) }
        func main() {}"""
    library = go_build(shared_box, source, "look.so", "-buildmode=c-shared")
    program = probe(shared_box, main_of("void look(void); look();"), "program", library)
    assert shared_box.same_as_native(program).stdout == str(program)


def test_each_program_of_a_multiplex_finds_itself(shared_box):
    one, two = (witness(shared_box, name, body=RAW + "puts(argv[1]);") for name in ("one", "two"))
    script = shared_box.blueprint(f"(multiplex {quoted(one)} {quoted(two)})")
    result = shared_box.run(script, "two", "word")
    assert (result.stdout, result.stderr) == (f"{two}\nword\n", "image\n")


@pytest.mark.parametrize("text", ["{}", "(fake-time 0 {})"])
def test_landlock_judges_the_program(shared_box, text):
    box = shared_box
    confine = probe(box, LANDLOCK, "confine"), box.prefix, "allowed"
    allowed, denied = (witness(box, f"{folder}/witness") for folder in ("allowed", "denied"))
    if box.run(*confine, denied, status=None).returncode != 126:
        skip("Landlock is not available")
    script = box.blueprint(text.format(quoted(allowed)), "allowed/one")
    assert box.run(*confine, script).stderr == "image\n"
    script = box.blueprint(text.format(quoted(denied)), "allowed/other")
    assert "Permission denied" in box.run(*confine, script, status=126).stderr


@pytest.mark.parametrize(
    ("file", "name"),
    [("module/apparmor/parameters/enabled", "AppArmor"), ("fs/selinux/enforce", "SELinux")],
)
def test_a_security_module_gets_to_see_the_program(box, file, name):
    unshare = require("unshare"), "--mount", "--map-root-user"
    if box.run(*unshare, "true", status=None).returncode != 0:
        skip("namespaces are not allowed here")
    program = witness(box, body=WAIT)
    box.write(f"sys/{file}", "Y\n")
    mocked = *unshare, "sh", "-c", 'mount --rbind sys /sys && exec "$@"', "sh"
    box.ctl("build", program)
    box.ctl("stop")
    assert executed_file(box, *mocked, box.omos, program) == str(program)
    box.kill_daemons()
    assert f"{name} may have a rule" in box.run(*mocked, box.omosctl, "show", program).stdout


def test_without_the_module_a_wrapper_falls_back(box):
    prefix = shutil.copytree(box.prefix, box.dir / "prefix", symlinks=True)
    (prefix / "lib/omos/libomos-audit.so").unlink()
    program = witness(box, body=RAW)
    box.run(prefix / "bin/omosctl", "build", program)
    result = box.run(prefix / "bin/omos", program, env=LAX)
    assert (result.stdout, result.stderr) == (f"{program}\n", "native\n")
    assert "libomos-audit.so" in box.run(prefix / "bin/omos", program, status=125).stderr
