// Spells a command line as a blueprint.
#include "base/files.h"
#include "base/text.h"
#include "server/blueprint/reader.h"
#include "server/ld/command_line.h"

namespace omos::ld {
namespace {

std::string escaped(std::string_view text, std::string_view special) {
  std::string out;
  for (const char byte : text) {
    if (special.find(byte) != std::string_view::npos) out += '\\';
    out += byte;
  }
  return out;
}

std::string rename_references(const std::string& from, const std::string& to,
                              const std::string& module) {
  return fmt::format("(rename-refs {} {} {})",
                     string_literal("^" + escaped(from, "\\^$.|?*+()[]{}") + "$"),
                     string_literal(to), module);
}

// --wrap redirects only the references of objects that do not define the symbol themselves.
std::string operand(const LinkInput& input, const std::vector<std::string>& wrapped) {
  if (input.is_raw_data)
    fail("a blueprint cannot hold {} as raw data\n  make an object of it, with -r", input.path);
  if (input.only_symbols) fail("a blueprint cannot take only the symbols of {}", input.path);
  std::string module = string_literal(real_path(input.path));
  const FileKind kind = file_kind(MappedFile(input.path).bytes());
  if (wrapped.empty() || kind == FileKind::shared_library || kind == FileKind::linker_script)
    return module;
  const std::vector<ListedSymbol> symbols = list_symbols(input.path);
  const auto refers_to = [&](const std::string& name) {
    for (const ListedSymbol& symbol : symbols)
      if (!symbol.defined && symbol.name == name) return true;
    return false;
  };
  for (const std::string& name : wrapped) {
    const std::string wrapper = "__wrap_" + name;
    const std::string original = "__real_" + name;
    if (refers_to(name)) module = rename_references(name, wrapper, module);
    if (refers_to(original)) module = rename_references(original, name, module);
  }
  return module;
}

}  // namespace

std::string blueprint_of(const LdCommand& command) {
  std::string text =
      fmt::format("; ld {}\n(merge", join(split(join(command.settings, " "), "\n"), " "));
  for (const LinkInput& input : command.request.inputs) {
    text += "\n  " + operand(input, command.request.wrapped);
    if (input.whole_archive) text += " ; --whole-archive";
  }
  return text + "\n)\n";
}

}  // namespace omos::ld
