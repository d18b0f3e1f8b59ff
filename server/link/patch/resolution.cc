// Most edits leave each mention of a global name as it was: a reference stays one, and a definition
// only moves. A mention that comes, goes or changes its kind could also change which definition
// wins, which members are pulled, and in which order their constructors run. It is accepted in two
// cases, in which it provably does none of that:
//
//   - no file but the replaced ones knows the name, which is then resolved again from the start;
//   - the name keeps its definition, and the mention has no say in that, as for a new call of puts.
#include "server/link/patch/resolution.h"

#include <algorithm>

#include "server/link/exports.h"
#include "server/link/resolve.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

// A global entry of an object's symbol table.
struct Mention {
  Elf64_Sym raw() const { return file->elf_symbols[index]; }
  uint32_t home() const { return file->section_index(index, raw()); }
  bool defines() const { return raw().st_shndx != SHN_UNDEF; }
  bool is_weak() const { return ELF64_ST_BIND(raw().st_info) != STB_GLOBAL; }
  bool wants() const { return !defines() && !is_weak(); }  // and so may pull a member
  bool is_discarded() const { return home() != 0 && file->section_at[home()] == nullptr; }
  uint8_t visibility() const { return ELF64_ST_VISIBILITY(raw().st_other); }

  ObjectFile* file;
  uint32_t index;
};

// Whether resolution cannot tell the two apart.
bool is_alike(const Mention& before, const Mention& now) {
  const Elf64_Sym was = before.raw();
  const Elf64_Sym is = now.raw();
  if (was.st_info != is.st_info || was.st_other != is.st_other) return false;
  if (before.home() != 0 && now.home() != 0) return before.is_discarded() == now.is_discarded();
  return was.st_shndx == is.st_shndx && was.st_value == is.st_value && was.st_size == is.st_size;
}

using MentionIndices = std::unordered_map<const Symbol*, uint32_t>;

MentionIndices indices_of(const ObjectFile& file) {
  MentionIndices indices;
  for (uint32_t index = file.first_global; index < file.symbols.size(); ++index)
    if (!indices.emplace(file.symbols[index], index).second)
      cannot_patch("{} names {} twice", file.name, file.symbols[index]->display_name());
  return indices;
}

class ReplacementResolver {
 public:
  ReplacementResolver(Linker& linker, const Mentions& mentions,
                      std::span<const Replacement> replacements, SymbolJournal& journal)
      : linker_(linker), mentions_(mentions), replacements_(replacements), journal_(journal) {}

  void run() {
    for (const Replacement& replacement : replacements_) enter_names(*replacement.fresh);
    choose_groups();
    for (const Replacement& replacement : replacements_) compare(replacement);
    // Judged by the link as it was, so before any symbol changes.
    std::vector<Symbol*> own;
    for (Symbol* symbol : changed_order_) {
      if (is_known_only_here(*symbol))
        own.push_back(symbol);
      else
        require_no_say(*symbol);
    }
    for (const Replacement& replacement : replacements_) move_definitions(replacement);
    for (Symbol* symbol : own) resolve_again(*symbol);
  }

 private:
  // A record outlives the object that first named it.
  Symbol& record_of(std::string_view name) {
    Symbol& symbol = linker_.symbols.record(name);
    if (symbol.name_data == name.data()) symbol.name_data = linker_.keep(std::string(name)).data();
    return symbol;
  }

  void enter_names(ObjectFile& file) {
    for (size_t index = file.first_global; index < file.symbols.size(); ++index) {
      const std::string_view name = file.strings.at(file.elf_symbols[index].st_name);
      if (VersionedName(name).has_suffix) cannot_patch("{} has the version in {}", file.name, name);
      file.symbols[index] = &linker_.symbols.enter(record_of(name));
    }
  }

  // The replaced objects give up their groups, and compete for them again. Where a group should
  // change hands with another object, its symbols say so.
  void choose_groups() {
    for (const Replacement& replacement : replacements_)
      for (const SectionGroup& group : replacement.old->groups)
        if (group.is_comdat() && group.kept) journal_.save(*group.name).names_group = false;
    for (const Replacement& replacement : replacements_) {
      ObjectFile& file = *replacement.fresh;
      for (SectionGroup& group : file.groups) {
        if (!group.loaded) cannot_patch("{} has groups of debug information", file.name);
        if (group.is_comdat())
          choose_group(file, group, journal_.save(record_of(signature_of(file, group))));
      }
    }
  }

  void compare(const Replacement& replacement) {
    const MentionIndices before = indices_of(*replacement.old);
    const MentionIndices& now = fresh_indices_[replacement.number] = indices_of(*replacement.fresh);
    const auto add_changed = [&](ObjectFile* file, ObjectFile* other,
                                 const MentionIndices& in_other) {
      for (uint32_t index = file->first_global; index < file->symbols.size(); ++index) {
        Symbol* symbol = file->symbols[index];
        const auto match = in_other.find(symbol);
        if (match != in_other.end() && is_alike({file, index}, {other, match->second})) continue;
        std::vector<Mention>& changed = changed_[symbol];
        if (changed.empty()) changed_order_.push_back(symbol);
        changed.push_back({file, index});
      }
    };
    add_changed(replacement.old, replacement.fresh, now);
    add_changed(replacement.fresh, replacement.old, before);
  }

  bool is_changed(const Symbol& symbol, const InputFile* file) const {
    const auto found = changed_.find(&symbol);
    return found != changed_.end() && std::ranges::count(found->second, file, &Mention::file) != 0;
  }

  bool is_replaced(const InputFile* file) const {
    return std::ranges::count(replacements_, file, &Replacement::old) != 0;
  }

  // Of the link as it was.
  template <typename Test>
  bool has_mention(const Symbol& symbol, const Test& test) const {
    bool is_found = false;
    mentions_.for_each_object(symbol, [&](uint32_t number) {
      if (is_found) return;
      ObjectFile* file = linker_.objects[number].get();
      const auto place =
          std::find(file->symbols.begin() + file->first_global, file->symbols.end(), &symbol);
      is_found = place != file->symbols.end() &&
                 test(Mention{file, static_cast<uint32_t>(place - file->symbols.begin())});
    });
    return is_found;
  }

  bool is_known_only_here(const Symbol& symbol) const {
    if (symbol.defined() && !is_replaced(symbol.file)) return false;
    const bool is_own_offer =
        symbol.defined() && symbol.file->from_archive && !symbol.offered_twice;
    return !symbol.in_library && (symbol.offer == 0 || is_own_offer) &&
           !has_mention(symbol, [&](const Mention& mention) {
             return !is_replaced(mention.file) ||
                    (symbol.offer != 0 && mention.file != symbol.file);
           });
  }

  void require_no_say(Symbol& symbol) {
    if (!symbol.defined() || is_changed(symbol, symbol.file))
      cannot_patch("the definition of {} may be another now", symbol.display_name());
    for (const Mention& mention : changed_.at(&symbol)) {
      if (!leaves_visibility(symbol, mention) ||
          !(mention.defines() ? is_outranked(symbol, mention) : pulls_nothing(symbol, mention)))
        cannot_patch("{} has changed its use of {}", mention.file->name, symbol.display_name());
    }
    journal_.save(symbol).in_object = true;
    for (const Mention& mention : changed_.at(&symbol)) {
      symbol.strong_reference |= mention.wants();
      symbol.wanted |= mention.wants();
      symbol.offered_twice |= mention.defines() && mention.file->from_archive;
    }
  }

  // Null for a library's symbol, and for one that the linker made.
  static const ObjectFile* definer_of(const Symbol& symbol) {
    return symbol.defined_here() ? static_cast<const ObjectFile*>(symbol.file) : nullptr;
  }

  static bool leaves_visibility(const Symbol& symbol, const Mention& mention) {
    const ObjectFile* definer = definer_of(symbol);
    return mention.visibility() == STV_DEFAULT ||
           (definer != nullptr &&
            mention.visibility() ==
                ELF64_ST_VISIBILITY(definer->elf_symbols[symbol.index].st_other));
  }

  // As a further copy of an inline function is. A member's definition is also an offer.
  static bool is_outranked(const Symbol& symbol, const Mention& mention) {
    const ObjectFile* definer = definer_of(symbol);
    return definer != nullptr && definer->turn < mention.file->turn && !is_common(mention.raw()) &&
           (mention.is_weak() || mention.is_discarded()) &&
           (!mention.file->from_archive || !symbol.wanted);
  }

  // Whether the same members and libraries are taken, in the same order, with and without it.
  bool pulls_nothing(const Symbol& symbol, const Mention& reference) const {
    if (!reference.wants() || symbol.file == nullptr) return true;
    const uint32_t turn = reference.file->turn;
    const ObjectFile* definer = definer_of(symbol);
    if (definer != nullptr && definer->turn < turn) return true;
    if (symbol.offer == 0 && !symbol.file->from_archive &&
        (definer != nullptr || !symbol.file->input->as_needed))
      return true;
    const auto wants_it_earlier = [&](const Mention& other) {
      return other.wants() && other.file->turn < turn && !is_changed(symbol, other.file);
    };
    return has_mention(symbol, wants_it_earlier) ||
           (is_offered_once(symbol) && still_wants(*definer, *reference.file));
  }

  static bool is_offered_once(const Symbol& symbol) {
    return definer_of(symbol) != nullptr && symbol.file->from_archive && !symbol.offered_twice &&
           !symbol.in_library;
  }

  // Whether the file pulls this member by another reference, before and after the change.
  bool still_wants(const ObjectFile& member, ObjectFile& file) const {
    for (uint32_t index = file.first_global; index < file.symbols.size(); ++index) {
      const Symbol& symbol = *file.symbols[index];
      const auto is_rival = [&](const Mention& other) {
        return other.defines() && other.file != &member;
      };
      if (symbol.file == &member && Mention{&file, index}.wants() && !changed_.contains(&symbol) &&
          is_offered_once(symbol) && !has_mention(symbol, is_rival))
        return true;
    }
    return false;
  }

  void move_definitions(const Replacement& replacement) {
    ObjectFile& file = *replacement.fresh;
    for (uint32_t index = file.first_global; index < file.symbols.size(); ++index) {
      if (file.symbols[index]->file != replacement.old) continue;
      Symbol& symbol = journal_.save(*file.symbols[index]);
      const Mention mention{&file, index};
      symbol.file = &file;
      symbol.index = index;
      if (symbol.common) continue;
      symbol.section = file.section_at[mention.home()];
      symbol.value = mention.raw().st_value;
    }
  }

  void resolve_again(Symbol& symbol) {
    if (linker_.slots_of(symbol).plt != no_index || symbol.common ||
        is_boundary_name(symbol.name()) || std::ranges::count(linker_.roots, &symbol) != 0)
      cannot_patch("the definition of {} may be another now", symbol.display_name());
    undefine(journal_.save(symbol));
    symbol.type = STT_NOTYPE;
    symbol.visibility = STV_DEFAULT;
    symbol.offer = 0;
    symbol.wanted = symbol.strong_reference = symbol.in_object = false;
    size_t count = 0;
    bool is_in_member = false;
    for (const Replacement& replacement : replacements_) {
      const MentionIndices& indices = fresh_indices_.at(replacement.number);
      const auto found = indices.find(&symbol);
      if (found == indices.end()) continue;
      const Mention mention{replacement.fresh, found->second};
      enter(symbol, mention);
      ++count;
      is_in_member |= mention.defines() && mention.file->from_archive;
    }
    if (count != 0 && !symbol.defined()) cannot_patch("nothing defines {}", symbol.display_name());
    if (count > 1 && is_in_member) cannot_patch("{} may pull a member", symbol.display_name());
    decide_binding(linker_, symbol);
    symbol.preemptible = symbol.imported = false;
  }

  void enter(Symbol& symbol, const Mention& mention) {
    const Elf64_Sym raw = mention.raw();
    symbol.in_object = true;
    symbol.wanted |= mention.wants();
    restrict_visibility(symbol, mention.visibility());
    if (!mention.defines() || mention.is_discarded()) return;
    if (is_common(raw) || (symbol.rank == Rank::strong && !mention.is_weak()))
      cannot_patch("{} has a common or a second definition", symbol.display_name());
    linker_.uses_gnu_symbols |= ELF64_ST_BIND(raw.st_info) == STB_GNU_UNIQUE;
    define(linker_, symbol, candidate_of(*mention.file, mention.index));
  }

  Linker& linker_;
  const Mentions& mentions_;
  std::span<const Replacement> replacements_;
  SymbolJournal& journal_;
  std::unordered_map<uint32_t, MentionIndices> fresh_indices_;  // by the object's number
  // The mentions that go and those that come. One that changes its kind is there as both.
  std::unordered_map<const Symbol*, std::vector<Mention>> changed_;
  std::vector<Symbol*> changed_order_;
};

}  // namespace

Mentions::Mentions(const Linker& linker) {
  for (uint32_t number = 0; number < linker.objects.size(); ++number) {
    const ObjectFile& file = *linker.objects[number];
    for (Symbol* symbol : std::span(file.symbols).subspan(file.first_global)) add(*symbol, number);
  }
}

void Mentions::add(Symbol& symbol, uint32_t object) {
  links_.push_back({object, symbol.first_mention});
  symbol.first_mention = links_.size() - 1;
}

void Mentions::add(const Replacement& replacement) {
  const MentionIndices known = indices_of(*replacement.old);
  const ObjectFile& file = *replacement.fresh;
  for (Symbol* symbol : std::span(file.symbols).subspan(file.first_global))
    if (!known.contains(symbol)) add(*symbol, replacement.number);
}

SymbolJournal::~SymbolJournal() {
  if (is_kept_) return;
  for (auto& [symbol, before] : entries_) {
    before.entered = symbol->entered;
    *symbol = before;
  }
}

Symbol& SymbolJournal::save(Symbol& symbol) {
  if (saved_.insert(&symbol).second) entries_.emplace_back(&symbol, symbol);
  return symbol;
}

void resolve_replacements(Linker& linker, const Mentions& mentions,
                          std::span<const Replacement> replacements, SymbolJournal& journal) {
  ReplacementResolver(linker, mentions, replacements, journal).run();
}

}  // namespace omos::linker
