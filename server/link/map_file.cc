// Writes a link map: where each section and global symbol went.
#include <fcntl.h>

#include <algorithm>

#include "server/link/passes.h"

namespace omos::linker {

// Someone who wonders why an output is large, or what lies at an address, can ask for a link map.
// This writes it, now that the layout is final.
void write_map(Linker& linker) {
  const std::string& path = linker.request.map_file;
  if (path.empty()) return;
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
  if (path == "-") return write_all(STDOUT_FILENO, text, "standard output");
  write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666).get(), text, path);
}

}  // namespace omos::linker
