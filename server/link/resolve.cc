// The rules by which definitions compete, and how an object's symbols enter under its renaming.
#include "server/link/resolve.h"

#include <algorithm>
#include <bit>

#include "server/link/initializer_names.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

// One definition under two spellings, or two equal absolute values.
bool same_place(const Symbol& symbol, const CandidateDefinition& definition) {
  return symbol.section == definition.section && symbol.value == definition.value &&
         !definition.file->elf_symbols.empty() && !symbol.file->elf_symbols.empty();
}

// What a renaming does to one of an object's global definitions.
struct RenamedDefinition {
  std::vector<VisibleName> names;
  bool altered = false;
};

class ObjectResolver {
 public:
  ObjectResolver(Linker& linker, ObjectFile& file)
      : linker_(linker), file_(file), renaming_(file.input->renaming.get()) {}

  void run() {
    file_.symbols.resize(file_.elf_symbols.size());
    if (renaming_ != nullptr) {
      consult_renaming();
    } else {
      for (size_t index = file_.first_global; index < file_.symbols.size(); ++index)
        if (file_.symbols[index] == nullptr) file_.symbols[index] = &plain_symbol(name_at(index));
    }
    for (size_t index = file_.first_global; index < file_.symbols.size(); ++index) {
      if (index + 16 < file_.symbols.size()) __builtin_prefetch(file_.symbols[index + 16], 1);
      linker_.symbols.enter(*file_.symbols[index]);
    }
    for (SectionGroup& group : file_.groups) choose(group);
    note_stack();
    if (renaming_ != nullptr) find_used_symbols();
    for (size_t index = file_.first_global; index < file_.symbols.size(); ++index) enter(index);
  }

 private:
  std::string_view name_at(size_t index) const {
    return file_.strings.at(file_.elf_symbols[index].st_name);
  }

  Symbol& plain_symbol(std::string_view spelling) {
    if (spelling.find('@') == std::string_view::npos) return linker_.symbols.intern(spelling);
    file_.has_versions = true;
    const VersionedName split(spelling);
    return versioned_symbol(linker_, split.name, split);
  }

  void choose(SectionGroup& group) {
    for (size_t number = 0; !pinned_.empty() && number < group.size(); ++number) {
      if (!pinned_[group.member(number)]) continue;
      group.kept = false;  // its sections stay, but no longer as a group
      return;
    }
    if (!group.is_comdat()) return;
    if (group.name == nullptr) group.name = &linker_.symbols.record(signature_of(file_, group));
    choose_group(file_, group, *group.name);
    if (group.loaded || group.member(0) == 0) return;
    // .debug_macro refers to its groups by local symbols, which must lead to the copy that is kept.
    InputSection*& own = file_.section_at[group.member(0)];
    own = linker_.kept_debug_groups.try_emplace(group.name, own).first->second;
  }

  // As in GNU ld, an object that does not say otherwise may need an executable stack.
  void note_stack() {
    const bool unstated = file_.stack == ObjectFile::Stack::unstated;
    if (file_.stack == ObjectFile::Stack::plain || (unstated && file_.sections.empty()) ||
        std::exchange(linker_.executable_stack, true))
      return;
    const LinkRequest& request = linker_.request;
    if (!request.warn_of_executable_stack || request.executable_stack || linker_.relocatable())
      return;
    linker_.result.warnings.push_back(
        unstated ? fmt::format("{} has no .note.GNU-stack section, so the stack is executable\n"
                               "  add the section, or link with -z noexecstack",
                               file_.name)
                 : fmt::format("{} requires an executable stack\n"
                               "  avoid nested functions, or link with -z execstack",
                               file_.name));
  }

  void consult_renaming() {
    renamed_.resize(file_.symbols.size() - file_.first_global);
    pinned_.resize(file_.elf.sections.size());
    for (size_t index = file_.first_global; index < file_.symbols.size(); ++index) {
      const Elf64_Sym raw = file_.elf_symbols[index];
      const VersionedName split(name_at(index));
      file_.has_versions |= split.has_suffix;
      const std::string reference = renaming_->reference(split.name);
      file_.symbols[index] = &versioned_symbol(linker_, reference, split);
      if (raw.st_shndx == SHN_UNDEF) continue;
      RenamedDefinition& renamed = renamed_[index - file_.first_global];
      renamed.names = renaming_->definition(split.name);
      renamed.altered = reference != split.name || renamed.names.size() != 1 ||
                        renamed.names[0].name != split.name || renamed.names[0].yields;
      // Another file's copy of a COMDAT group no longer defines the same names.
      if (renamed.altered) pinned_[file_.section_index(index, raw)] = true;
    }
  }

  void find_used_symbols() {
    used_.resize(file_.symbols.size());
    for (const InputSection& section : file_.sections) {
      if (!section.allocated() || file_.section_at[section.index] != &section) continue;
      for (const Elf64_Rela relocation : section.relocations)
        if (ELF64_R_SYM(relocation.r_info) < used_.size())
          used_[ELF64_R_SYM(relocation.r_info)] = true;
    }
  }

  void enter(size_t index) {
    const Elf64_Sym raw = file_.elf_symbols[index];
    const uint32_t home = file_.section_index(index, raw);
    if (raw.st_shndx == SHN_UNDEF) return enter_reference(index, raw);
    Symbol& own = *file_.symbols[index];
    if (home != 0 && file_.section_at[home] == nullptr) {  // another file's copy serves
      own.in_object = own.strong_reference = true;
      // This file's code was compiled for the visibility that it gave the symbol.
      if (renaming_ == nullptr) restrict_visibility(own, ELF64_ST_VISIBILITY(raw.st_other));
      return;
    }
    if (renaming_ == nullptr) return enter_definition(own, index, raw, false);
    const RenamedDefinition& renamed = renamed_[index - file_.first_global];
    for (const VisibleName& visible : renamed.names) {
      Symbol& symbol = versioned_symbol(linker_, visible.name, VersionedName(name_at(index)));
      enter_definition(symbol, index, raw, visible.yields);
      if (visible.hidden) restrict_visibility(symbol, STV_HIDDEN);
      symbol.confined |= visible.hidden;
    }
    if (renamed.altered && used_[index]) {
      own.in_object = own.strong_reference = true;
      want(linker_, own);
    }
  }

  void enter_reference(size_t index, const Elf64_Sym& raw) {
    Symbol* symbol = &redirect(linker_, *file_.symbols[index]);
    // With a handle of its own, NAME_fini can run a group's C++ destructors.
    if (file_.input->initializer_group && name_at(index) == "__dso_handle")
      symbol = &linker_.symbol_named(initializer_handle(*file_.input->initializer_group));
    file_.symbols[index] = symbol;
    symbol->in_object = true;
    restrict_visibility(*symbol, ELF64_ST_VISIBILITY(raw.st_other));
    if (!symbol->defined() && symbol->type == STT_NOTYPE) symbol->type = ELF64_ST_TYPE(raw.st_info);
    if (ELF64_ST_BIND(raw.st_info) == STB_WEAK) return;
    symbol->strong_reference = true;
    want(linker_, *symbol);
  }

  void enter_definition(Symbol& symbol, size_t index, const Elf64_Sym& raw, bool yields) {
    const uint32_t home = file_.section_index(index, raw);
    CandidateDefinition definition = candidate_of(file_, index);
    const bool in_viewed_group =
        home != 0 && renaming_ != nullptr && (file_.elf.sections[home].sh_flags & SHF_GROUP) != 0;
    if (in_viewed_group) definition.rank = Rank::weak;
    if (yields) definition.rank = yielding(definition.rank);
    symbol.in_object = true;
    // A definition that gives way must not hide the one that takes its place.
    if (!yields) restrict_visibility(symbol, ELF64_ST_VISIBILITY(raw.st_other));
    linker_.uses_gnu_symbols |=
        definition.type == STT_GNU_IFUNC || definition.binding == STB_GNU_UNIQUE;
    if (is_common(raw)) return enter_common(symbol, definition, raw);
    const bool prevails = define(linker_, symbol, definition);
    if (!file_.has_versions || linker_.relocatable()) return;
    const VersionedName split(name_at(index));
    if (split.has_suffix && (prevails || symbol.file == &file_))
      linker_.versioned_definitions.push_back(
          {&symbol, &file_, symbol.index, split.version, split.is_default});
  }

  // A common symbol's value is its alignment. The largest size and alignment win.
  void enter_common(Symbol& symbol, CandidateDefinition definition, const Elf64_Sym& raw) {
    const uint64_t alignment = std::max<uint64_t>(raw.st_value, 1);
    if (!std::has_single_bit(alignment) || alignment > (1U << 30) || raw.st_size >> 47 != 0)
      fail("common symbol {} has a bad size or alignment", symbol.name());
    if (symbol.common && symbol.rank == definition.rank) {
      InputSection& section = *symbol.section;
      section.size = std::max(section.size, raw.st_size);
      section.alignment_log = std::countr_zero(std::max(section.alignment(), alignment));
      return;
    }
    definition.value = 0;
    if (definition.type != STT_TLS) definition.type = STT_OBJECT;
    if (!define(linker_, symbol, definition)) return;
    symbol.common = true;
    // All the names that a renaming gives to one variable share its storage.
    if (last_common_.first != definition.index)
      last_common_ = {definition.index,
                      linker_.commons.emplace_back(&linker_.new_section(raw.st_size, alignment))};
    symbol.section = last_common_.second;
    symbol.section->large = raw.st_shndx == target::large_common_index;
  }

  Linker& linker_;
  ObjectFile& file_;
  const SymbolRenaming* renaming_;
  std::vector<RenamedDefinition> renamed_;
  std::vector<bool> pinned_;
  std::vector<bool> used_;
  std::pair<uint32_t, InputSection*> last_common_{no_index, nullptr};
};

}  // namespace

VersionedName::VersionedName(std::string_view spelling) : name(spelling) {
  const size_t at = spelling.find('@');
  if (at == std::string_view::npos || at == 0) return;
  has_suffix = true;
  name = spelling.substr(0, at);
  is_default = spelling.substr(at).starts_with("@@");
  version = spelling.substr(at + (is_default ? 2 : 1));
}

Symbol& versioned_symbol(Linker& linker, std::string_view name, const VersionedName& spelling) {
  if (!spelling.has_suffix || (spelling.is_default && !linker.relocatable()))
    return linker.symbol_named(name);
  Symbol& symbol = linker.symbol_named(
      fmt::format("{}{}{}", name, spelling.is_default ? "@@" : "@", spelling.version));
  symbol.has_version_suffix = true;
  return symbol;
}

void choose_group(ObjectFile& file, SectionGroup& group, Symbol& name) {
  group.name = &name;
  group.kept = !name.names_group;
  name.names_group = true;
  for (size_t number = 0; !group.kept && number < group.size(); ++number)
    file.section_at[group.member(number)] = nullptr;
}

CandidateDefinition candidate_of(ObjectFile& file, uint32_t index) {
  const Elf64_Sym raw = file.elf_symbols[index];
  CandidateDefinition definition{&file, file.section_at[file.section_index(index, raw)],
                                 raw.st_value, index};
  definition.type = ELF64_ST_TYPE(raw.st_info);
  definition.binding = ELF64_ST_BIND(raw.st_info);
  if (definition.binding != STB_GLOBAL) definition.rank = Rank::weak;
  if (is_common(raw)) definition.rank = Rank::common;
  return definition;
}

bool define(Linker& linker, Symbol& symbol, const CandidateDefinition& definition) {
  if (definition.rank == Rank::strong && symbol.rank == Rank::strong &&
      !linker.request.allow_duplicates && symbol.file != nullptr && !same_place(symbol, definition))
    linker.report(fmt::format(
        "duplicate symbol: {}\n  defined in {}\n  and in {}\n"
        "  remove one definition, make it static or weak, or choose one with `override`",
        symbol.display_name(), symbol.file->name, definition.file->name));
  if (definition.rank >= symbol.rank) return false;
  symbol.file = definition.file;
  symbol.section = definition.section;
  symbol.value = definition.value;
  symbol.index = definition.index;
  symbol.rank = definition.rank;
  symbol.type = definition.type;
  symbol.binding = definition.binding;
  symbol.version = definition.version;
  symbol.common = false;
  return true;
}

void undefine(Symbol& symbol) {
  symbol.file = nullptr;
  symbol.section = nullptr;
  symbol.value = 0;
  symbol.index = no_index;
  symbol.rank = Rank::undefined;
  symbol.binding = STB_GLOBAL;
  symbol.version = VER_NDX_GLOBAL;
  symbol.common = false;
}

void want(Linker& linker, Symbol& symbol) {
  symbol.wanted = true;
  if (symbol.offer != 0 && symbol.rank >= Rank::shared) linker.newly_wanted.push_back(&symbol);
}

// From least to most restricted: default (0), protected (3), hidden (2), internal (1).
void restrict_visibility(Symbol& symbol, uint8_t visibility) {
  if (visibility != STV_DEFAULT &&
      (symbol.visibility == STV_DEFAULT || visibility < symbol.visibility))
    symbol.visibility = visibility;
}

Rank yielding(Rank rank) {
  return rank == Rank::strong ? Rank::yielding_strong : Rank::yielding_weak;
}

Symbol& redirect(const Linker& linker, Symbol& symbol) {
  return symbol.redirected ? *linker.redirections.at(&symbol) : symbol;
}

void add_object(Linker& linker, ObjectFile& file) { ObjectResolver(linker, file).run(); }

}  // namespace omos::linker
