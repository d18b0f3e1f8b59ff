// Gathers a library's references from every source, and stores the result.
#include "server/passes/split/analysis.h"

#include <algorithm>

#include "cache/derived.h"
#include "server/passes/split/split_copy.h"

namespace omos {
namespace {

// Their metadata is full of offsets that no instruction points at.
void refuse_known_runtimes(const Shape& shape) {
  if (shape.elf().soname().starts_with("libHS")) fail("Haskell code holds offsets to its data");
  for (const Section& section : shape.sections())
    if (section.name.starts_with("swift")) fail("Swift metadata holds offsets to its data");
}

SplitAnalysis analyse(const ElfModule& elf) try {
  const Shape shape(elf);
  const bool is_recorded = has_recorded_references(elf);
  std::vector<Section> code = shape.sections();
  std::erase_if(code, [&](const Section& section) {
    return (section.header.sh_flags & SHF_EXECINSTR) == 0 || (is_recorded && !is_plt(section));
  });

  References found;
  find_code_references(shape, code, found);
  find_dynamic_references(shape, found);
  find_unwind_references(shape, found);
  if (is_recorded) {
    find_recorded_references(shape, found);
    found.guess.clear();
  } else {
    refuse_known_runtimes(shape);
    refuse_offset_tables(shape, found);
    if (const std::string name = exported_object(elf); !name.empty())
      found.note_guess("its object {} could hold offsets between its parts", name);
  }
  std::ranges::sort(found.fields);
  found.fields.erase(std::unique(found.fields.begin(), found.fields.end()), found.fields.end());
  SplitAnalysis analysis{{}, std::move(found.guess), shape.cut(), std::move(found.fields)};
  // This throws if there is no room for the copy's tables.
  split_copy(elf, analysis, {.relro = 2 * page_size, .data = 4 * page_size});
  return analysis;
} catch (const Error& error) {
  if (error.status() == Status::failed) throw;
  return {error.what()};
}

// The refusal and the guess, each with a NUL, the cut, then the references.
std::string encode(const SplitAnalysis& analysis) {
  std::string record = analysis.refusal + '\0' + analysis.guess + '\0';
  record += record_text(analysis.cut);
  for (const Reference& reference : analysis.references) record += record_text(reference);
  return record;
}

SplitAnalysis decode(const std::string& record) {
  SplitAnalysis analysis{record.substr(0, record.find('\0'))};
  size_t at = analysis.refusal.size() + 1;
  analysis.guess = record.substr(at, record.find('\0', at) - at);
  at += analysis.guess.size() + 1;
  analysis.cut = load<Cut>(bytes_of(record), at);
  for (at += sizeof(Cut); at < record.size(); at += sizeof(Reference))
    analysis.references.push_back(load<Reference>(bytes_of(record), at));
  return analysis;
}

}  // namespace

// Old linkers export three marks of their own, which name no object.
std::string exported_object(const ElfModule& elf) {
  for (const DynamicSymbol& symbol : elf.definitions())
    if (symbol.type != STT_FUNC && symbol.type != STT_TLS && symbol.type != STT_SECTION &&
        symbol.section != SHN_ABS && symbol.name != "_edata" && symbol.name != "__bss_start" &&
        symbol.name != "_end")
      return symbol.name;
  return "";
}

SplitAnalysis analyse_for_split(const ElfModule& elf, const std::string& derived_folder) {
  if (derived_folder.empty()) return analyse(elf);
  return decode(cache::DerivedFiles(derived_folder).analysis_of(elf.bytes(), "split", [&] {
    return encode(analyse(elf));
  }));
}

}  // namespace omos
