// A relocation is left to ld.so where its value belongs to the process, or its lookup has an
// effect:
//
// - Thread-local storage is laid out as libraries arrive.
// - A resolver outside glibc may look at anything.
// - The first lookup of a unique symbol decides for the whole process.
// - A lookup keeps its provider from being unloaded, where DT_NEEDED does not. One is enough.
// - An undefined symbol fails dlopen, with ld.so's own message.
#include "server/passes/dlopen/prelink.h"

#include <algorithm>
#include <set>

#include "server/arch/relocations.h"
#include "server/passes/bind/bind.h"

namespace omos {
namespace {

using arch::RelocationKind;

std::vector<const ElfModule*> files_of(const std::vector<ScopeModule>& scope) {
  std::vector<const ElfModule*> files;
  files.reserve(scope.size());
  for (const ScopeModule& module : scope) files.push_back(module.elf);
  return files;
}

bool has_flag(const ElfModule& elf, int64_t tag, uint64_t flag) {
  return (elf.dynamic_value(tag).value_or(0) & flag) != 0;
}

bool binds_now(const ElfModule& elf) {
  return elf.dynamic_value(DT_BIND_NOW) || has_flag(elf, DT_FLAGS, DF_BIND_NOW) ||
         has_flag(elf, DT_FLAGS_1, DF_1_NOW);
}

void refuse_unusual_tables(const ElfModule& elf) {
  if (!elf.dynamic_value(DT_RELA) || !elf.dynamic_value(DT_RELASZ))
    fail("it has no table of relocations to shorten");
  if ((elf.segment(PT_DYNAMIC)->p_flags & PF_W) == 0) fail("its dynamic section is read-only");
  // There ld.so finds where the slots led before the prelink tool filled them.
  if (const auto got = elf.dynamic_value(DT_PLTGOT);
      got && !elf.plt_relocations().empty() && load<uint64_t>(elf.bytes_at(*got + 8, 8)) != 0)
    fail("another tool has prelinked it");
}

}  // namespace

class Prelinker::ModuleBinder {
 public:
  ModuleBinder(const Prelinker& prelinker, size_t from)
      : prelinker_(prelinker),
        scope_(prelinker.scope_),
        from_(from),
        elf_(*scope_[from].elf),
        is_lazy_(prelinker.is_lazy_ && !binds_now(elf_)) {}

  PrelinkedWords bind() && {
    refuse_unusual_tables(elf_);
    const std::span<const Elf64_Rela> plt = elf_.plt_relocations();
    for (const Elf64_Rela& relocation : elf_.relocations())
      // Some linkers count the PLT's table as the end of the other.
      if (plt.empty() || &relocation < plt.data() || &relocation > &plt.back())
        bind(relocation, false);
    for (const Elf64_Rela& relocation : plt) bind(relocation, is_lazy_);
    refuse_shared_places();
    result_.counts["relocations_left"] = result_.left.size();
    return std::move(result_);
  }

 private:
  // Where a symbol lies: at `offset` in the scope's module `provider`.
  struct Target {
    size_t provider;
    uint64_t offset;
  };

  size_t no_provider() const { return scope_.size(); }

  void bind(const Elf64_Rela& relocation, bool may_be_lazy) {
    const RelocationKind kind = arch::relocation_kind(relocation);
    const bool is_slot = kind == RelocationKind::plt_slot || kind == RelocationKind::got_slot;
    if (kind == RelocationKind::none) return;
    if (may_be_lazy && kind != RelocationKind::plt_slot && kind != RelocationKind::ifunc &&
        kind != RelocationKind::tls_descriptor)
      fail("its PLT has a relocation that cannot be lazy");
    if (kind == RelocationKind::relative && add_word(relocation, {from_, 0}, relocation.r_addend))
      return;
    if (!is_slot && kind != RelocationKind::pointer) return result_.left.push_back(relocation);

    const std::optional<Target> target = look_up(relocation);
    if (may_be_lazy && !(target && is_final(*target))) return leave_lazy(relocation);
    if (target && is_slot && target->provider != no_provider())
      result_.settled_slots[relocation.r_offset] = {target->provider, target->offset};
    if (!target || (must_be_held(target->provider) && held_.insert(target->provider).second) ||
        !add_word(relocation, *target, is_slot ? 0 : relocation.r_addend))
      return result_.left.push_back(relocation);
    ++result_.counts["symbols_bound"];
  }

  // Nothing if only ld.so can tell. Linkers sort relocations by symbol, so the last often serves.
  std::optional<Target> look_up(const Elf64_Rela& relocation) {
    if (std::exchange(last_info_, relocation.r_info) != relocation.r_info)
      last_target_ = target_of(elf_.symbol(ELF64_R_SYM(relocation.r_info)),
                               use_of(arch::relocation_kind(relocation)));
    return last_target_;
  }

  std::optional<Target> target_of(const DynamicSymbol& reference, SymbolUse use) const {
    if (reference.name.empty()) return std::nullopt;
    const std::optional<FoundDefinition> found = prelinker_.lookup_.look_up(from_, reference, use);
    if (!found)
      return reference.binding == STB_WEAK ? std::optional(Target{no_provider(), 0}) : std::nullopt;
    const DynamicSymbol& symbol = found->symbol;
    const ScopeModule& provider = scope_[found->module];
    // ld.so passes over a global library that dlclose is removing, and the scope does not show it.
    if (symbol.binding == STB_GNU_UNIQUE || symbol.section == SHN_ABS || symbol.type == STT_TLS ||
        (provider.host != nullptr ? provider.host->has_moved_symbols() : !provider.is_local))
      return std::nullopt;
    if (symbol.type != STT_GNU_IFUNC || !symbol.is_defined())
      return Target{found->module, symbol.value};
    if (provider.host == nullptr) return std::nullopt;
    const auto& resolvers = provider.host->resolvers();
    const auto known = std::ranges::lower_bound(resolvers, symbol.value);
    if (known == resolvers.end() || *known != symbol.value) return std::nullopt;
    return Target{found->module,
                  provider.host->choices(static_cast<int>(known - resolvers.begin()))};
  }

  // Whether a lookup at the first call would find the same, and do nothing else. A later
  // RTLD_GLOBAL puts its libraries behind the image, but in front of the opened library's list.
  bool is_final(Target target) {
    if (target.provider == no_provider() || must_be_held(target.provider)) return false;
    return scope_[target.provider].host != nullptr || prelinker_.is_deep_ ||
           (target.provider == from_ && prelinker_.has_own_scope(from_));
  }

  bool must_be_held(size_t provider) {
    if (provider == from_ || provider == no_provider() || scope_[provider].host != nullptr)
      return false;
    const auto [known, is_new] = is_unneeded_.try_emplace(provider);
    if (is_new) {
      const std::string& soname = scope_[provider].elf->soname();
      const auto has_it = [&](const ScopeModule& other) { return other.elf->soname() == soname; };
      known->second = std::ranges::count(elf_.needed(), soname) == 0 ||
                      std::ranges::count_if(scope_, has_it) != 1;
    }
    return known->second;
  }

  // The file holds the address of the stub that calls ld.so.
  void leave_lazy(const Elf64_Rela& relocation) {
    if (!add_word(relocation, {from_, load<uint64_t>(elf_.bytes_at(relocation.r_offset, 8))}, 0))
      fail("it is over 2 GiB large");
    ++result_.counts["slots_lazy"];
  }

  bool add_word(const Elf64_Rela& relocation, Target target, int64_t addend) {
    const uint64_t place = relocation.r_offset;
    if (data_ == nullptr || place - data_->p_vaddr >= data_->p_memsz)
      data_ = elf_.segment_at(place);
    if (data_ == nullptr || (data_->p_flags & PF_W) == 0 ||
        place + 8 > data_->p_vaddr + data_->p_memsz)
      fail("it relocates a word outside its data");
    const auto offset = static_cast<int64_t>(target.offset + addend);
    if (place > UINT32_MAX || offset != static_cast<int32_t>(offset)) return false;
    result_.words[target.provider].push_back(
        {static_cast<uint32_t>(place), static_cast<int32_t>(offset)});
    return true;
  }

  // The words are written in another order than the relocations have.
  void refuse_shared_places() const {
    std::vector<uint64_t> places = elf_.packed_relocations();
    for (const auto& [provider, words] : result_.words)
      for (const launch::BoundWord word : words) places.push_back(word.place);
    for (const Elf64_Rela& relocation : result_.left) places.push_back(relocation.r_offset);
    std::ranges::sort(places);
    if (std::ranges::adjacent_find(places) != places.end()) fail("it relocates one word twice");
  }

  const Prelinker& prelinker_;
  const std::vector<ScopeModule>& scope_;
  const size_t from_;
  const ElfModule& elf_;
  const bool is_lazy_;
  PrelinkedWords result_;
  uint64_t last_info_ = 0;
  std::optional<Target> last_target_;
  const Elf64_Phdr* data_ = nullptr;
  std::map<size_t, bool> is_unneeded_;
  std::set<size_t> held_;
};

Prelinker::Prelinker(std::vector<ScopeModule> scope, bool is_deep, bool is_lazy)
    : scope_(std::move(scope)),
      lookup_(files_of(scope_), is_deep ? OwnScopes::ignored : OwnScopes::searched),
      is_deep_(is_deep),
      is_lazy_(is_lazy) {}

bool Prelinker::has_own_scope(size_t plugin) const {
  return !is_deep_ && searches_itself_first(*scope_[plugin].elf);
}

PrelinkedWords Prelinker::prelink(size_t plugin) const {
  return ModuleBinder(*this, plugin).bind();
}

}  // namespace omos
