// Finds what each relocation needs: GOT slots, PLT entries, copies, or work for ld.so.
#include <algorithm>

#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

class RelocationScanner {
 public:
  RelocationScanner(Linker& linker, const RelocationRange& range)
      : linker_(linker), range_(range), section_(range.section), file_(*section_.file) {}

  void run() {
    for (index_ = range_.first; index_ < range_.end; ++index_) {
      relocation_ = section_.relocations[index_];
      if (type() == R_X86_64_NONE) continue;
      checked_field_size(section_, relocation_);
      symbol_ = &file_.symbol(ELF64_R_SYM(relocation_.r_info), scratch_);
      if (!is_usable()) continue;
      // An IFUNC's PLT entry is its one address, so that pointers to it compare equal.
      if (symbol_->type == STT_GNU_IFUNC && !symbol_->preemptible && symbol_->defined()) {
        need_plt();
        symbol_->address_is_plt = true;
      }
      scan_one();
    }
  }

 private:
  uint32_t type() const { return ELF64_R_TYPE(relocation_.r_info); }

  void complain(std::string_view cause, std::string_view remedy) {
    // A symbol may have been reported by a mere warning, and the link must still fail.
    if (!linker_.wants_more_errors() || (symbol_->reported && !linker_.errors.empty())) return;
    symbol_->reported = symbol_ != &scratch_;
    linker_.report(fmt::format("{}: relocation {} against {} {}\n  {}",
                               describe_place(section_, relocation_.r_offset),
                               relocation_name(type()), symbol_->display_name(), cause, remedy));
  }

  void complain_of_position() {
    complain(
        linker_.shared() ? "cannot be used in a shared library" : "cannot be used in a PIE",
        linker_.shared() ? "recompile with -fPIC" : "recompile with -fPIE, or link with -no-pie");
  }

  bool is_usable() {
    if (symbol_->dead()) {
      // GCC's exception tables outlive the COMDAT code that they describe.
      if (!section_.is_eh_frame && !section_.name().starts_with(".gcc_except_table"))
        complain("refers to a discarded section", "compile all copies of its COMDAT group alike");
      return false;
    }
    if (symbol_->defined()) return true;
    if (ELF64_ST_BIND(file_.elf_symbols[ELF64_R_SYM(relocation_.r_info)].st_info) == STB_WEAK)
      return true;
    const LinkRequest& request = linker_.request;
    const bool may_come_later = symbol_->visibility == STV_DEFAULT && !symbol_->has_version_suffix;
    if (may_come_later && (request.allow_undefined.value_or(linker_.shared()) ||
                           std::ranges::count(request.may_be_undefined, symbol_->name()) != 0))
      return true;
    const Severity severity = may_come_later ? request.unresolved : Severity::error;
    if (!symbol_->reported && linker_.wants_more_errors())
      linker_.complain(
          severity,
          fmt::format(
              "undefined symbol: {}\n  referenced by {}\n  add the object or {} that defines it",
              symbol_->display_name(), describe_place(section_, relocation_.r_offset),
              symbol_->visibility == STV_DEFAULT ? "library" : "archive (the symbol is hidden)"));
    symbol_->reported = true;
    return severity != Severity::error;
  }

  // A local symbol gets a record of its own once it needs slots.
  Slots& slots() {
    if (symbol_ == &scratch_)
      symbol_ = file_.symbols[scratch_.index] = &linker_.local_symbols.emplace_back(scratch_);
    symbol_->imported |= symbol_->preemptible;
    return linker_.slots_for(*symbol_);
  }

  void need_got(uint32_t& slot, GotKind kind) {
    if (slot != no_index) return;
    slot = linker_.got_words;
    linker_.got.push_back({kind == GotKind::tls_module ? nullptr : symbol_, kind, slot});
    linker_.got_words += kind == GotKind::address || kind == GotKind::thread_offset ? 1 : 2;
  }

  void need_thread_offset() {
    need_got(slots().thread_offset, GotKind::thread_offset);
    linker_.has_static_tls |= linker_.shared();
  }

  void need_plt() {
    uint32_t& entry = slots().plt;
    if (entry != no_index) return;
    entry = linker_.plt.size();
    linker_.plt.push_back(symbol_);
  }

  // Gives a library's symbol an address within the executable, which the library then uses too.
  void need_fixed_address() {
    if (linker_.shared()) return complain_of_position();
    if (!symbol_->defined()) {  // a weak one stays zero
      if (symbol_->strong_reference) complain("needs a definition", "recompile with -fPIC");
      return;
    }
    if (symbol_->type == STT_FUNC) {
      need_plt();
      symbol_->address_is_plt = true;
    } else if (!linker_.request.copy_relocations || symbol_->type == STT_TLS ||
               ELF64_ST_VISIBILITY(symbol_->file->elf_symbols[symbol_->index].st_other) ==
                   STV_PROTECTED) {
      complain("needs a copy of a variable that may not be copied", "recompile with -fPIC");
    } else if (!symbol_->copied) {
      symbol_->copied = true;
      linker_.copies.push_back(symbol_);
    }
  }

  void defer(std::vector<DeferredRelocation>& list) {
    if (section_.is_eh_frame || (!section_.writable && !linker_.request.allow_text_relocations))
      return complain("would make ld.so write to a read-only section",
                      "recompile with -fPIC, or allow it with -z notext");
    if (!section_.writable && !std::exchange(linker_.has_text_relocations, true) &&
        linker_.request.warn_of_text_relocations)
      linker_.result.warnings.push_back(
          fmt::format("{}: relocation against {} in a read-only section creates DT_TEXTREL",
                      describe_place(section_, relocation_.r_offset), symbol_->display_name()));
    symbol_->imported |= symbol_->preemptible;
    list.push_back({&section_, index_});
  }

  void scan_word() {
    const bool movable = linker_.position_independent();
    if (!symbol_->preemptible) {
      if (movable && !symbol_->absolute()) defer(linker_.relative_relocations);
    } else if ((section_.writable && !section_.is_eh_frame) || movable) {
      defer(linker_.symbolic_relocations);
    } else {
      need_fixed_address();
    }
  }

  bool is_thread_local() {
    if (symbol_->type == STT_TLS || symbol_->type == STT_SECTION || !symbol_->defined())
      return true;
    complain("is for a thread-local variable, but the definition is not one",
             "declare it alike in every file");
    return false;
  }

  void scan_tls() {
    const bool executable = !linker_.shared();
    switch (type()) {
      case R_X86_64_TLSGD:
        if (!executable) return need_got(slots().tls_pair, GotKind::tls_pair);
        if (symbol_->preemptible) need_thread_offset();
        find_tls_call(range_, index_++);  // the call goes, and its relocation with it
        return;
      case R_X86_64_TLSLD:
        if (!executable) return need_got(linker_.tls_module_slot, GotKind::tls_module);
        find_tls_call(range_, index_++);
        return;
      case R_X86_64_GOTPC32_TLSDESC:
        if (!executable) return need_got(slots().tls_descriptor, GotKind::tls_descriptor);
        if (relocation_.r_offset < 3 || section_.data[relocation_.r_offset - 2] != 0x8d)
          fail_damaged(file_.name, "a TLS descriptor is not loaded by `lea`");
        if (symbol_->preemptible) need_thread_offset();
        return;
      case R_X86_64_GOTTPOFF:
        if (!relaxes_initial_exec(linker_, section_, relocation_, *symbol_)) need_thread_offset();
        return;
      case R_X86_64_TPOFF32:
      case R_X86_64_TPOFF64:
        if (!executable || symbol_->from_library())
          complain("needs a variable of the executable itself", "recompile with -fPIC");
        return;
      default:
        return;
    }
  }

  void scan_one() {
    switch (type()) {
      case R_X86_64_64:
        return scan_word();
      case R_X86_64_32:
      case R_X86_64_32S:
      case R_X86_64_16:
      case R_X86_64_8:
        if (linker_.position_independent() && !symbol_->absolute()) return complain_of_position();
        if (symbol_->preemptible) need_fixed_address();
        return;
      case R_X86_64_GOTOFF64:
        linker_.uses_got_base = true;
        [[fallthrough]];
      case R_X86_64_PC8:
      case R_X86_64_PC16:
      case R_X86_64_PC32:
      case R_X86_64_PC64:
        if (symbol_->preemptible) return need_fixed_address();
        if (symbol_->type == STT_TLS)
          return complain("is for an ordinary variable, but the definition is thread-local",
                          "declare it alike in every file");
        if (linker_.position_independent() && symbol_->absolute() && symbol_->defined())
          complain("cannot reach an absolute address from movable code",
                   "recompile with -fPIC, or link with -no-pie");
        return;
      case R_X86_64_PLTOFF64:
        linker_.uses_got_base = true;
        [[fallthrough]];
      case R_X86_64_PLT32:
        if (symbol_->preemptible) need_plt();
        return;
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX:
        if (relaxes_got_load(linker_, section_, relocation_, *symbol_)) return;
        [[fallthrough]];
      case R_X86_64_GOTPCREL:
      case R_X86_64_GOTPCREL64:
        return need_got(slots().got, GotKind::address);
      case R_X86_64_GOT32:
      case R_X86_64_GOT64:
      case R_X86_64_GOTPLT64:
        need_got(slots().got, GotKind::address);
        [[fallthrough]];
      case R_X86_64_GOTPC32:
      case R_X86_64_GOTPC64:
        linker_.uses_got_base = true;
        return;
      case R_X86_64_SIZE32:
      case R_X86_64_SIZE64:
        return;
      default:
        if (is_thread_local()) scan_tls();
    }
  }

  Linker& linker_;
  const RelocationRange& range_;
  const InputSection& section_;
  ObjectFile& file_;
  size_t index_ = 0;
  Elf64_Rela relocation_{};
  Symbol* symbol_ = nullptr;
  Symbol scratch_;
};

}  // namespace

void scan(Linker& linker, const RelocationRange& range) { RelocationScanner(linker, range).run(); }

// The sizes of the GOT, the PLT and the dynamic relocations must be known before addresses are.
// This reads every relocation of loaded code and data, reserves the entries that it will need, and
// reports those that cannot be resolved.
void scan_relocations(Linker& linker) {
  for (const auto& file : linker.objects)
    for (const InputSection& section : file->sections)
      if (section.alive && section.allocated && !section.is_eh_frame &&
          !section.relocations.empty())
        scan(linker, {section, 0, section.relocations.size()});
}

}  // namespace omos::linker::target
