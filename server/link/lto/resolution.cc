// Tells the compiler how each symbol of the LTO objects was resolved, which lets it inline across
// files and drop what nothing else uses.
#include "server/link/dependencies.h"
#include "server/link/exports.h"
#include "server/link/lto/compiler.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

// What the link knows so far of the symbols that intermediate code mentions.
class LtoResolver {
 public:
  explicit LtoResolver(Linker& linker) : linker_(linker), rules_(linker) {
    for (const auto& library : linker.libraries) {
      for (const auto& reference : library->references) needed_.emplace(reference.symbol, false);
      for (const auto& offer : library->definitions) needed_.emplace(offer.symbol, false);
    }
    for (const Symbol* symbol : linker.roots)
      needed_[symbol] |= symbol->defined() && symbol->file == nullptr;
    for (const Symbol* symbol : references_of_dependencies(linker)) needed_.emplace(symbol, false);
    for (const auto& [from, to] : linker.redirections) needed_[from] = needed_[to] = true;
  }

  LtoResolution resolve(const LtoFile& file, size_t index) const {
    const Symbol& symbol = *file.symbols[index];
    const auto needed = needed_.find(&symbol);
    const bool exported =
        !symbol.hidden() && rules_.versioned.match(symbol.name()) != VER_NDX_LOCAL &&
        (linker_.shared() || linker_.request.export_all || rules_.listed.match(symbol.name()));
    const bool in_lto =
        symbol.defined_here() && symbol.file != nullptr && symbol.file->elf_symbols.empty();
    return {.prevails = symbol.file == &file && symbol.index == index,
            .used_outside = symbol.in_object || exported || needed != needed_.end() ||
                            linker_.relocatable() || symbol.has_version_suffix,
            .is_final = in_lto && !linker_.relocatable() && (!linker_.shared() || symbol.hidden()),
            .redefined = needed != needed_.end() && needed->second,
            .in_lto = in_lto,
            .in_library = symbol.from_library(),
            .defined = symbol.defined()};
  }

 private:
  const Linker& linker_;
  ExportRules rules_;
  std::unordered_map<const Symbol*, bool> needed_;  // whether it is also redefined
};

}  // namespace

void add_lto_file(Linker& linker, LtoFile& file) {
  for (const LtoSymbol& listed : file.listed) {
    const VersionedName split(listed.name);
    const uint32_t index = file.symbols.size();
    Symbol& symbol = *file.symbols.emplace_back(&versioned_symbol(linker, split.name, split));
    restrict_visibility(symbol, listed.visibility);
    if (listed.defined) {
      define(
          linker, symbol,
          {&file, nullptr, 0, index, listed.weak || listed.common ? Rank::lto_weak : Rank::strong});
    } else if (!listed.weak) {
      want(linker, redirect(linker, symbol));
    }
  }
}

std::vector<Bytes> compile_together(Linker& linker, const std::vector<LtoFile*>& files) {
  const LtoResolver resolver(linker);
  std::vector<LtoInput> inputs;
  for (const LtoFile* file : files) {
    LtoInput& input = inputs.emplace_back(LtoInput{file});
    for (size_t index = 0; index < file->symbols.size(); ++index)
      input.resolutions.push_back(resolver.resolve(*file, index));
  }
  const bool gcc = files[0]->kind == FileKind::gcc_lto_object;
  return compile(
      linker,
      gcc ? gcc_command(linker, inputs, linker.relocatable()) : llvm_command(linker, inputs),
      inputs);
}

std::vector<Bytes> compile_alone(Linker& linker, LtoFile& file) {
  std::vector<LtoInput> inputs{{&file}};
  if (file.kind == FileKind::llvm_bitcode)
    return compile(linker, clang_command(linker, inputs), inputs);
  for (const LtoSymbol& symbol : file.listed)
    inputs[0].resolutions.push_back({.prevails = symbol.defined, .used_outside = true});
  return compile(linker, gcc_command(linker, inputs, true), inputs);
}

}  // namespace omos::linker
