"""Code that looks for its program's files in /proc/PID/maps finds them."""

import os
import shutil

import pytest
from harness import quoted, skip
from probes import main_of, probe

# Prints the protection, the offset in the file and the file's name for an address.
LOCATE = r"""
static void locate(const void *pointer) {
  char line[4400], access[5];
  unsigned long start, end, offset, address = (unsigned long)pointer;
  int name;
  snprintf(line, sizeof line, PATH, getpid());
  FILE *maps = fopen(line, "r");
  while (fgets(line, sizeof line, maps))
    if (sscanf(line, "%lx-%lx %4s %lx %*s %*s %n", &start, &end, access, &offset, &name) == 4 &&
        start <= address && address < end)
      printf("%s %lx %s", access, offset + address - start, line + name);
  fclose(maps);
}
static int variable = 1;
static int *const relocated = &variable;
static const char constants[SIZE] = {1};
static void locate_parts(void) {
  CHECK(*relocated == 1);
  locate(locate), locate(constants), locate(&relocated), locate(&variable);
}
"""
LIBRARY = LOCATE + "void look(void *caller) { locate_parts(), locate(caller); }"
CALLER = "void look(void *);" + main_of("look(main);")


def reader(box, source, name, *flags, path="/proc/self/maps", size=16):
    return probe(box, source, name, f'-DPATH="{path}"', f"-DSIZE={size}", *flags)


def reasons(box, program, name):
    modules = box.ctl_json("show", program)["modules"]
    return {os.path.basename(m["path"]): m["left_out"].get(name, "") for m in modules}


@pytest.mark.parametrize("path", ["/proc/self/maps", "/proc/%d/maps", "/proc/thread-self/maps"])
@pytest.mark.parametrize("size", [16, 3 << 20], ids=["small", "large"])
def test_a_library_finds_itself_and_the_executable(shared_box, path, size):
    library = reader(shared_box, LIBRARY, "libseek.so", path=path, size=size)
    program = probe(shared_box, CALLER, "program", library)
    output = shared_box.same_as_native(program).stdout
    assert output.count(str(library)) == 4 and output.count(str(program)) == 1
    why = reasons(shared_box, program, "direct-calls")
    assert "libseek.so reads /proc/self/maps" in why["program"]
    assert why["libc.so.6"] == ""


@pytest.mark.parametrize(
    "flags", [("-pie",), ("-no-pie",), ("-Wl,-z,noseparate-code",), ("-Wl,-z,now",)], ids=str
)
def test_an_executable_finds_its_libraries(shared_box, flags):
    library = probe(shared_box, "int function(void) { return 3; }", "libplain.so")
    body = """locate_parts();
        locate(dlsym(RTLD_DEFAULT, "function"));
        locate(dlsym(RTLD_DEFAULT, "qsort"));
        locate((void *)getauxval(AT_BASE));
        SHOW("%d", dup(0));"""
    program = reader(shared_box, LOCATE + main_of(body), "program", library, *flags)
    output = shared_box.same_as_native(program).stdout
    assert str(library) in output and "libc.so.6" in output


def test_a_library_that_looks_for_itself_is_not_split(shared_box):
    library = reader(shared_box, LIBRARY, "libseek.so")
    others = [probe(shared_box, f"int n{n} = 1;", f"lib{n}.so") for n in range(2)]
    program = probe(shared_box, CALLER, "program", library, *others)
    script = shared_box.blueprint(f'(specialize "preinit" (specialize "split" {quoted(program)}))')
    assert shared_box.run(script).stdout == shared_box.run(program).stdout
    why = reasons(shared_box, script, "split")
    assert "its own file" in why["libseek.so"] and why["lib0.so"] == ""


def test_an_interposed_program_still_finds_its_files(shared_box):
    program = probe(shared_box, CALLER, "program", reader(shared_box, LIBRARY, "libseek.so"))
    script = shared_box.blueprint(f'(count-calls "^(look|fopen)$" {quoted(program)})')
    assert shared_box.run(script).stdout == shared_box.run(program).stdout
    (report,) = shared_box.dir.glob("calls.*.txt")
    assert "fopen" in report.read_text()


def test_a_file_that_is_replaced_by_its_copy_keeps_the_image(box):
    library = reader(box, LIBRARY, "libseek.so")
    program = probe(box, CALLER, "program", library)
    box.same_as_native(program)
    for file in (library, program):
        os.replace(shutil.copy(file, box.dir / "copy"), file)
        box.same_as_native(program)
    assert box.ctl_json("stats")["builds"] == 1


def test_a_program_that_reads_the_maps_of_others_keeps_its_passes(shared_box):
    source = "#include <sys/ptrace.h>\n" + main_of("""
        if (argc > 1) printf("/proc/%d/maps", getpid()), ptrace(PTRACE_ATTACH, 0, 0, 0);""")
    program = probe(shared_box, source)
    shared_box.launch(program)
    assert reasons(shared_box, program, "direct-calls")["program"] == ""


def test_a_path_that_the_compiler_copies_in_words_is_noticed(shared_box):
    source = """#include <fstream>
        #include <iostream>
        int main() {
          std::string path = "/proc/self/maps", line;
          for (std::ifstream maps(path); std::getline(maps, line);)
            if (line.find("libstdc++") != line.npos) return std::cout << "found", 0;
        }"""
    program = shared_box.compile(source, "program", "-O2", lang="c++")
    assert shared_box.same_as_native(program).stdout == "found"


@pytest.mark.parametrize(
    "declaration",
    [
        'char path[] = "/proc/self/maps"',
        'auto path = std::filesystem::path("/proc") / "self" / "maps"',
    ],
    ids=["immediates", "components"],
)
def test_a_path_in_parts_is_noticed(shared_box, declaration):
    source = """#include <filesystem>
        #include <fstream>
        #include <iostream>
        int main() {
          DECLARATION;
          std::string line;
          for (std::ifstream maps(path); std::getline(maps, line);)
            if (line.find("libstdc++") != line.npos) return std::cout << "found", 0;
        }""".replace("DECLARATION", declaration)
    program = shared_box.compile(source, "program", "-O0", "-std=c++17", lang="c++")
    assert shared_box.same_as_native(program).stdout == "found"


def rust_program(box, source, *flags):
    rustc = shutil.which("rustc") or skip("rustc is not installed")
    home = {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))}
    if box.run(rustc, "-V", env=home, status=None).returncode:
        skip("rustc has no toolchain")
    box.run(rustc, "-g", *flags, box.write("main.rs", source), env=home)
    return box.dir / "main"


@pytest.mark.parametrize(
    ("size", "flag", "text"),
    [
        (1, "-Copt-level=0", "{}"),
        (3 << 20, "-Copt-level=3", "{}"),
        (1, "-Crelocation-model=static", "{}"),
        (1, "-Copt-level=0", '(count-calls "^write$" {})'),
    ],
    ids=["small", "large", "fixed", "interposed"],
)
def test_a_rust_backtrace_names_its_functions(shared_box, size, flag, text):
    source = """static FILLER: [u8; SIZE] = [1; SIZE];
        #[inline(never)] fn deepest(index: usize) { assert!(FILLER[index] == 0); }
        fn main() { deepest(std::env::args().count() - 1); println!("{:p}", &FILLER); }"""
    program = rust_program(shared_box, source.replace("SIZE", str(size)), flag)
    native, image = (
        shared_box.run(file, status=101, env={"RUST_BACKTRACE": "1"}).stderr.partition("backtrace:")
        for file in (program, shared_box.blueprint(text.format(quoted(program))))
    )
    assert "main::deepest" in native[2]
    assert image[2] == native[2]


def test_a_rust_program_finds_its_libraries(shared_box):
    source = """fn main() {
        print!("{}", std::fs::read_to_string("/proc/self/maps").unwrap().contains("libgcc_s"));
    }"""
    assert shared_box.same_as_native(rust_program(shared_box, source, "-O")).stdout == "true"
