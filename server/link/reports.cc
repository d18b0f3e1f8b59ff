// What a link says about its symbols and sections besides errors: warnings, and traces on request.
#include <algorithm>

#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

// Calls `visit` with each object's own record of each global symbol that it mentions.
template <typename Visit>
void for_each_mention(const Linker& linker, const Visit& visit) {
  for (const auto& file : linker.objects)
    for (size_t index = file->first_global; index < file->symbols.size(); ++index)
      visit(*file, *file->symbols[index], file->elf_symbols[index]);
}

void trace_symbols(Linker& linker) {
  for (const std::string& name : linker.request.traced) {
    const Symbol* traced = linker.symbols.find(name);
    const auto note = [&](const InputFile& file, const char* what) {
      linker.result.notes.push_back(fmt::format("{}: {} {}", file.name, what, name));
    };
    for_each_mention(linker, [&](const ObjectFile& file, const Symbol& symbol, Elf64_Sym raw) {
      if (&symbol == traced)
        note(file, raw.st_shndx == SHN_UNDEF ? "reference to" : "definition of");
    });
    for (const auto& library : linker.libraries) {
      if (std::ranges::count(library->definitions, traced, &SharedFile::Offer::symbol) != 0)
        note(*library, "definition of");
      if (std::ranges::count(library->references, traced, &SharedFile::Import::symbol) != 0)
        note(*library, "reference to");
    }
  }
}

void warn_of_common_symbols(Linker& linker) {
  for_each_mention(linker, [&](const ObjectFile& file, const Symbol& symbol, Elf64_Sym raw) {
    if (!is_common(raw) || symbol.file == &file || symbol.file == nullptr) return;
    linker.result.warnings.push_back(
        symbol.common ? fmt::format("{}: multiple common of {}, also in {}", file.name,
                                    symbol.display_name(), symbol.file->name)
                      : fmt::format("{}: common of {} is overridden by the definition in {}",
                                    file.name, symbol.display_name(), symbol.file->name));
  });
}

// A section .gnu.warning.NAME holds what to tell those who use its file's NAME.
void pass_on_symbol_warnings(Linker& linker) {
  constexpr std::string_view prefix = ".gnu.warning.";
  std::unordered_map<const Symbol*, std::string_view> texts;
  const auto collect = [&](const InputFile& file) {
    for (size_t index = 1; index < file.elf.sections.size(); ++index) {
      const Elf64_Shdr header = file.elf.sections[index];
      const std::string_view name = file.elf.name(header);
      if (!name.starts_with(prefix) || header.sh_type != SHT_PROGBITS) continue;
      const Symbol* symbol = linker.symbols.find(name.substr(prefix.size()));
      if (symbol != nullptr && symbol->file == &file && symbol->strong_reference)
        texts[symbol] = text_of(file.elf.contents(header));
    }
  };
  for (const auto& file : linker.objects)
    if (file->has_warnings) reading(file->name, [&] { collect(*file); });
  for (const auto& library : linker.libraries) reading(library->name, [&] { collect(*library); });
  if (texts.empty()) return;
  for_each_mention(linker, [&](const ObjectFile& file, const Symbol& symbol, Elf64_Sym raw) {
    const auto text = texts.find(&symbol);
    if (text != texts.end() && raw.st_shndx == SHN_UNDEF)
      linker.result.warnings.push_back(
          fmt::format("{}: {}", file.name, text->second.substr(0, text->second.find('\0'))));
  });
}

void list_removed_sections(Linker& linker) {
  for (const auto& file : linker.objects)
    for (const InputSection& section : file->sections)
      if (!section.alive && section.size != 0 && file->section_at[section.index] == &section)
        linker.result.notes.push_back(
            fmt::format("removing unused section '{}' in file '{}'", section.name(), file->name));
}

}  // namespace

// Some things are worth saying though the link can go on: glibc's warnings about functions such as
// gets, and what -y, --warn-common and --print-gc-sections ask for. They are said here, once it is
// settled which definitions and sections stay.
void report_on_inputs(Linker& linker) {
  trace_symbols(linker);
  if (linker.request.warn_of_common_symbols) warn_of_common_symbols(linker);
  if (!linker.relocatable()) pass_on_symbol_warnings(linker);
  if (linker.request.list_removed_sections) list_removed_sections(linker);
}

}  // namespace omos::linker
