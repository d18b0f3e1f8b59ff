// Writes a link map: where each section and global symbol went.
#include <fcntl.h>

#include <algorithm>

#include "base/text.h"
#include "server/link/passes.h"

namespace omos::linker {

namespace {

// Each symbol, with the file that defines it and then those that use it, in GNU ld's columns.
std::string cross_references(const Linker& linker) {
  std::map<std::string_view, std::vector<const InputFile*>> files;
  const auto mention = [&](const Symbol& symbol, const InputFile& file) {
    std::vector<const InputFile*>& known = files[symbol.name()];
    if (known.empty() && symbol.file != nullptr) known.push_back(symbol.file);
    if (&file != symbol.file && (known.empty() || known.back() != &file)) known.push_back(&file);
  };
  for (const auto& file : linker.objects)
    for (size_t index = file->first_global; index < file->elf_symbols.size(); ++index)
      mention(*file->symbols[index], *file);
  for (const auto& library : linker.libraries)
    for (const SharedFile::Import& reference : library->references)
      if (library->needed && reference.symbol->in_object) mention(*reference.symbol, *library);
  constexpr size_t column = 50;
  std::string text = fmt::format("\nCross Reference Table\n\n{:{}}File\n", "Symbol", column);
  for (const auto& [name, mentions] : files) {
    std::string first = demangled(name) + ' ';
    for (const InputFile* file : mentions)
      text += fmt::format("{:{}}{}\n", std::exchange(first, ""), column, file->name);
  }
  return text;
}

}  // namespace

// Someone who wonders why an output is large, or what lies at an address, can ask for a link map.
// This writes it, now that the layout is final.
void write_map(Linker& linker) {
  const std::string& path = linker.request.map_file;
  const std::string references = linker.request.cross_reference ? cross_references(linker) : "";
  if (path.empty()) {
    linker.result.printed += references;
    return;
  }
  std::unordered_map<const InputSection*, std::vector<const Symbol*>> symbols_in;
  linker.symbols.for_each(
      [&](const Symbol& symbol) { symbols_in[symbol.section].push_back(&symbol); });
  std::string text =
      fmt::format("{:>16} {:>10} {:>6} section, input, symbol\n", "address", "size", "align");
  for (const OutputSection* output : linker.outputs) {
    text += fmt::format("{:16x} {:10x} {:6} {}\n", output->address, output->size, output->alignment,
                        output->name);
    for (const InputSection* member : output->members) {
      text += fmt::format("{:16x} {:10x} {:6}     {}:({})\n", member->address(), member->size,
                          member->alignment(),
                          member->file != nullptr ? member->file->name : "linker", member->name());
      std::vector<const Symbol*>& symbols = symbols_in[member];
      std::stable_sort(symbols.begin(), symbols.end(),
                       [](const Symbol* a, const Symbol* b) { return a->value < b->value; });
      for (const Symbol* symbol : symbols)
        text += fmt::format("{:16x} {:10x} {:6}         {}\n", symbol->address(), symbol->size(),
                            "", symbol->display_name());
    }
  }
  text += references;
  if (path == "-") return write_all(STDOUT_FILENO, text, "standard output");
  write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666).get(), text, path);
}

}  // namespace omos::linker
