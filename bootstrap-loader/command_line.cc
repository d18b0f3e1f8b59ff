// Reads the loader's options, and tells the forms of `#!` line apart.
#include "bootstrap-loader/command_line.h"

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "bootstrap-loader/names.h"

namespace omos::bare {
namespace {

constexpr char usage[] = "usage: omos [--argv0 NAME] [--trap] FILE [ARG...]";
constexpr char help[] = R"(

Runs a blueprint, or an executable, from a cached image.

  --argv0 NAME  give the program NAME as its argv[0]
  --trap        raise SIGTRAP before the program starts; in gdb: set exec-wrapper omos --trap

A script whose first line is #!/usr/bin/omos is a blueprint. OMOS_STRICT=1 waits for the image and
never falls back to execve; OMOS_DISABLE=1 always falls back. See also omosctl --help.
)";

[[noreturn]] void print_and_leave(Text text) {
  leave(sys(SYS_write, 1, text.data(), text.size()) < 0 ? failed : 0);
}

struct ScriptForm {
  bool has_argument = false;  // `#!omos NAME`
  bool is_nested = false;     // the blueprint is itself the interpreter of the executed script
};

// `omos A B`, a script B that starts `#!omos A`, and a script B that starts `#!A` all give the same
// arguments. AT_EXECFN and the files' first lines tell them apart.
ScriptForm inspect_script_line(const Process& process) {
  const char* path = process.executed_path();
  bool is_later_argument = false;
  for (size_t index = 1; index < process.argument_count && index <= 2 * max_script_depth; ++index) {
    if (Text(process.arguments[index]) != path) continue;
    is_later_argument = index > 1;
    break;
  }
  if (!is_later_argument) return {};
  FileHead head;
  for (int depth = 0; depth < max_script_depth; ++depth) {
    head.read(File(path));
    if (!head.parse_script_line()) break;
    if (Text(head.interpreter) == process.arguments[0])
      return {head.argument != nullptr, depth > 0};
    path = join({head.interpreter});
  }
  return {};
}

// Returns the index of FILE.
size_t read_options(const Process& process, LoaderArguments& invocation) {
  size_t index = 1;
  while (index < process.argument_count && Text(process.arguments[index]).starts_with("--")) {
    const Text option = process.arguments[index++];
    const auto value = [&] {
      if (index == process.argument_count) fail(failed, {option, " needs a value\n", usage});
      return process.arguments[index++];
    };
    if (option == "--") break;
    if (option == "--help") print_and_leave(join({usage, help}));
    if (option == "--version") print_and_leave("omos " OMOS_VERSION "\n");
    if (option == "--trap") {
      invocation.traps = true;
    } else if (option == "--argv0") {
      invocation.name = value();
    } else if (option == "--launched-as") {
      invocation.name = value();
      invocation.is_launcher = true;
    } else if (option == "--called") {
      invocation.called = join({value()});
    } else {
      fail(failed, {"unknown option ", option, "\n", usage});
    }
  }
  return index;
}

// A copy, since the program's argv[0] is written over the loader's own arguments.
const char* take_path(const Process& process, size_t& index) {
  if (index >= process.argument_count) fail(failed, {"no file is named\n", usage});
  return join({process.arguments[index++]});
}

}  // namespace

LoaderArguments read_command_line(const Process& process) {
  LoaderArguments invocation;
  size_t index = read_options(process, invocation);
  const ScriptForm line = index == 1 ? inspect_script_line(process) : ScriptForm{};
  invocation.file = invocation.script = take_path(process, index);
  if (line.has_argument) {
    invocation.script = take_path(process, index);
    // The kernel leaves the CR of a CRLF line in the argument.
    const Text name = invocation.file;
    invocation.file = resolve_name(process, before(name, name.find('\r')), invocation.script);
  }
  if (!invocation.name && !invocation.called && !line.has_argument)
    invocation.called = invocation.file;
  // A program such as gcc looks for its own files near whatever argv[0] leads to, so that must not
  // be the launcher.
  if (invocation.is_launcher) {
    if (const char* path = path_to(process, invocation.name, invocation.file))
      invocation.called = join({path});
    if (invocation.called || *invocation.name == 0) invocation.name = nullptr;
  }
  if (line.is_nested) invocation.executed_path = process.executed_path();
  invocation.first_argument = index;
  return invocation;
}

}  // namespace omos::bare
