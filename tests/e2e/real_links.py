"""Real programs made from Debian's archives, for the linker's tests and benchmarks."""

from collections import namedtuple

from harness import require

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
PYTHON_FOLDER = "/usr/lib/python3.11/config-3.11-x86_64-linux-gnu"

# `inputs` start with the program's own object; `expected` is what it prints given `arguments`.
Program = namedtuple("Program", "driver inputs flags arguments expected")

SQLITE = r"""
#include <sqlite3.h>
#include <stdio.h>
static int row(void *unused, int count, char **values, char **names) {
  return puts(values[0]) < 0;
}
int main(int argc, char **argv) {
  sqlite3 *db;
  return sqlite3_open(":memory:", &db) || sqlite3_exec(db, argv[1], row, 0, 0);
}
"""

LUA = r"""
#include <lua5.4/lauxlib.h>
#include <lua5.4/lualib.h>
int main(int argc, char **argv) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  return luaL_dostring(state, argv[1]);
}
"""

PYTHON = r"""
int Py_BytesMain(int, char **);
int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
"""

# LLVM's C interface keeps the compilation short; the libraries behind it are C++.
LLVM = r"""
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <cstdio>
#include <cstring>
int main(int, char **argv) {
  LLVMInitializeAllTargetInfos();
  LLVMInitializeAllTargets();
  LLVMInitializeAllTargetMCs();
  LLVMInitializeAllAsmPrinters();
  const char *triple = "x86_64-pc-linux-gnu";
  char *error;
  LLVMModuleRef module;
  LLVMTargetRef target;
  auto text = LLVMCreateMemoryBufferWithMemoryRangeCopy(argv[1], strlen(argv[1]), "input");
  if (LLVMParseIRInContext(LLVMContextCreate(), text, &module, &error) ||
      LLVMGetTargetFromTriple(triple, &target, &error)) return 1;
  auto machine = LLVMCreateTargetMachine(target, triple, "", "", LLVMCodeGenLevelDefault,
                                         LLVMRelocPIC, LLVMCodeModelDefault);
  if (LLVMRunPasses(module, "default<O2>", machine, LLVMCreatePassBuilderOptions()) ||
      LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMAssemblyFile, &error, &text))
    return 1;
  puts(memmem(LLVMGetBufferStart(text), LLVMGetBufferSize(text), "$42", 3) ? "folded" : "kept");
}
"""


def sqlite(box):
    archive = require(f"{LIBRARIES}/libsqlite3.a")
    query = "with n(i) as (select 1 union all select i+1 from n where i<1000) select sum(i) from n"
    return Program("gcc", [box.compile(SQLITE, "sqlite.o"), archive], ["-lm"], [query], "500500\n")


def lua(box):
    archive = require(f"{LIBRARIES}/liblua5.4.a")
    script = "print(select(2, pcall(error, ('ab'):rep(2))), math.floor(2^10))"
    return Program("gcc", [box.compile(LUA, "lua.o"), archive], ["-lm"], [script], "abab\t1024\n")


def python(box):
    archive = require(f"{PYTHON_FOLDER}/libpython3.11.a")
    flags = ["-no-pie", "-rdynamic", "-lexpat", "-lz", "-lm"]
    # _decimal is a plugin, which binds to the executable's exports.
    script = "import _decimal, zlib; print(_decimal.Decimal(1) / 8, zlib.crc32(b'a'))"
    inputs = [box.compile(PYTHON, "python.o"), archive]
    return Program("gcc", inputs, flags, ["-S", "-c", script], "0.125 3904355907\n")


def llvm(box):
    require("/usr/lib/llvm-14/lib/libLLVMCore.a")
    components = ["all-targets", "passes", "irreader"]
    files = box.run(require("llvm-config-14"), "--link-static", "--libfiles", *components).stdout
    main = box.compile(LLVM, "llvm.o", "-I/usr/lib/llvm-14/include", lang="c++")
    module = "define i32 @f() {\n %x = mul i32 6, 7\n ret i32 %x\n}"
    flags = ["-lz", "-ltinfo", "-lm"]
    return Program("g++", [main, *files.split()], flags, [module], "folded\n")
