// Gathers a library's references from every source, and stores the result.
#include "server/passes/split/analysis.h"

#include <algorithm>

#include "base/digest.h"
#include "server/passes/split/moved_view.h"

namespace omos {
namespace {

// Part of each stored file's name. Raise it whenever the analysis or the layout changes.
constexpr int analysis_version = 1;
constexpr size_t digest_size = 64;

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
    const bool is_plt = section.name.starts_with(".plt") || section.name == ".iplt";
    return (section.header.sh_flags & SHF_EXECINSTR) == 0 || (is_recorded && !is_plt);
  });

  References found;
  find_code_references(shape, code, found);
  find_dynamic_references(shape, found);
  find_unwind_references(shape, found);
  if (is_recorded) {
    find_recorded_references(shape, found);
  } else {
    refuse_known_runtimes(shape);
    refuse_offset_tables(shape, found);
  }
  std::ranges::sort(found.fields);
  found.fields.erase(std::unique(found.fields.begin(), found.fields.end()), found.fields.end());
  SplitAnalysis analysis{{}, shape.cut(), std::move(found.fields)};
  moved_view(elf, analysis, page_size);  // throws if there is no room for the view's tables
  return analysis;
} catch (const Error& error) {
  if (error.status() == Status::failed) throw;
  return {error.what()};
}

// A stored analysis: the digest of all that follows, the refusal and a NUL, the cut, the
// references.
std::string stored_form(const SplitAnalysis& analysis) {
  std::string body = analysis.refusal + '\0';
  body += record_text(analysis.cut);
  for (const Reference& reference : analysis.references) body += record_text(reference);
  return digest_of(body) + body;
}

std::optional<SplitAnalysis> read_stored(const std::string& path) {
  if (!exists(path)) return std::nullopt;
  const std::string file = read_file(path);
  if (file.size() <= digest_size) return std::nullopt;
  const Bytes body = bytes_of(file).subspan(digest_size);
  if (!file.starts_with(digest_of(body))) return std::nullopt;
  SplitAnalysis analysis{file.c_str() + digest_size};
  size_t at = analysis.refusal.size() + 1;
  analysis.cut = load<Cut>(body, at);
  for (at += sizeof(Cut); at < body.size(); at += sizeof(Reference))
    analysis.references.push_back(load<Reference>(body, at));
  return analysis;
}

}  // namespace

SplitAnalysis analyse_for_split(const ElfModule& elf, const std::string& derived_folder) {
  if (derived_folder.empty()) return analyse(elf);
  const std::string digest = digest_of(elf.bytes());
  const std::string path = fmt::format("{}/{}.split{}", derived_folder, digest, analysis_version);
  if (auto stored = read_stored(path)) return std::move(*stored);
  SplitAnalysis analysis = analyse(elf);
  // The file is mapped, not copied: a result is kept only if nobody wrote to it meanwhile.
  if (digest_of(elf.bytes()) == digest) replace_file(path, stored_form(analysis));
  return analysis;
}

}  // namespace omos
