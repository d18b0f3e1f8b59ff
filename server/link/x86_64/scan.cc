// Finds what each relocation needs: GOT slots, PLT entries, copies, or work for ld.so.
#include <algorithm>

#include "server/link/x86_64/needs.h"
#include "server/link/x86_64/relocations.h"

namespace omos::linker::target {
namespace {

// It changes nothing but its own file, so that all files can be scanned at once.
class RelocationScanner {
 public:
  RelocationScanner(const Linker& linker, ObjectFile& file)
      : linker_(linker),
        file_(file),
        movable_(linker.position_independent()),
        known_(file.symbols.size()) {
    for (size_t index = 0; index < known_.size(); ++index) {
      if (index + 16 < known_.size()) __builtin_prefetch(file.symbols[index + 16]);
      const Symbol& symbol = file.symbol(index, scratch_);
      known_[index].settled =
          symbol.section != nullptr && (!linker.drops_used_sections || symbol.section->alive) &&
          !symbol.preemptible && symbol.type != STT_GNU_IFUNC && symbol.type != STT_TLS;
    }
  }

  void scan(const RelocationRange& range) {
    const InputSection& section = range.section;
    const bool takes_relative = section.writable() && !section.is_eh_frame;
    for (size_t index = range.first; index < range.end; ++index) {
      // Nearly all relocations are of a few types, and against code or data of the output itself.
      const Elf64_Rela entry = section.relocations[index];
      const size_t symbol = ELF64_R_SYM(entry.r_info);
      const uint32_t kind = ELF64_R_TYPE(entry.r_info);
      if (symbol < known_.size() && entry.r_offset < section.size) {
        const uint64_t room = section.size - entry.r_offset;
        const Known known = known_[symbol];
        if (kind == R_X86_64_PLT32 && room >= 4 && (known.settled || known.has(Need::plt)))
          continue;
        if (known.settled && room >= 4 &&
            (kind == R_X86_64_PC32 || (!movable_ && (kind == R_X86_64_32 || kind == R_X86_64_32S))))
          continue;
        if (known.settled && kind == R_X86_64_64 && room >= 8 && (takes_relative || !movable_)) {
          if (movable_) relative.push_back({&section, index});
          continue;
        }
      }
      index = scan_in_full(range, index);
    }
  }

  FileNeeds needs;
  std::vector<DeferredRelocation> relative;

 private:
  struct Known {
    bool has(Need need) const { return (needs >> static_cast<int>(need) & 1) != 0; }
    bool settled : 1;  // it lies in the output, and its address is all that it takes
    uint16_t needs : 15;
  };

  // Returns the index of the last relocation that it has dealt with.
  size_t scan_in_full(const RelocationRange& range, size_t index) {
    range_ = &range;
    section_ = &range.section;
    index_ = index;
    relocation_ = section_->relocations[index];
    if (type() == R_X86_64_NONE) return index;
    checked_field_size(*section_, relocation_);
    symbol_ = &file_.symbol(symbol_index(), scratch_);
    if (!is_usable()) return index;
    // An IFUNC's PLT entry is its one address, so that pointers to it compare equal.
    if (symbol_->type == STT_GNU_IFUNC && !symbol_->preemptible && symbol_->defined())
      need(Need::plt_as_address);
    scan_one();
    return index_;
  }

  uint32_t type() const { return ELF64_R_TYPE(relocation_.r_info); }
  uint32_t symbol_index() const { return ELF64_R_SYM(relocation_.r_info); }

  // Whether the file has not asked for it before.
  bool is_new(Need what, uint32_t index) {
    const bool had = known_[index].has(what);
    known_[index].needs |= 1 << static_cast<int>(what);
    return !had;
  }

  void need(Need what) {
    if (is_new(what, symbol_index())) needs.entries.emplace_back(symbol_index(), what);
  }

  // `text` is called only if the complaint is kept, since finding a place's function is slow.
  template <typename Text>
  void say(Severity severity, const Text& text) {
    const bool is_error = severity == Severity::error;
    if (severity == Severity::none || (is_error && errors_ == Linker::most_errors) ||
        !is_new(is_error ? Need::error : Need::warning, symbol_index()))
      return;
    errors_ += is_error ? 1 : 0;
    needs.complaints.push_back({file_.symbols[symbol_index()], severity, text()});
  }

  std::string place() const { return describe_place(*section_, relocation_.r_offset); }

  void complain(std::string_view cause, std::string_view remedy) {
    say(Severity::error, [&] {
      return fmt::format("{}: relocation {} against {} {}\n  {}", place(), relocation_name(type()),
                         symbol_->display_name(), cause, remedy);
    });
  }

  void complain_of_position() {
    complain(
        linker_.shared() ? "cannot be used in a shared library" : "cannot be used in a PIE",
        linker_.shared() ? "recompile with -fPIC" : "recompile with -fPIE, or link with -no-pie");
  }

  bool is_usable() {
    if (symbol_->dead()) {
      // GCC's exception tables outlive the COMDAT code that they describe.
      if (!section_->is_eh_frame && !section_->name().starts_with(".gcc_except_table"))
        complain("refers to a discarded section",
                 symbol_->section != nullptr && symbol_->section->discarded
                     ? "keep that section in the script"
                     : "compile all copies of its COMDAT group alike");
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
    say(severity, [&] {
      return fmt::format(
          "undefined symbol: {}\n  referenced by {}\n  add the object or {} that defines it",
          symbol_->display_name(), place(),
          symbol_->visibility == STV_DEFAULT ? "library" : "archive (the symbol is hidden)");
    });
    return severity != Severity::error;
  }

  // Gives a library's symbol an address within the executable, which the library then uses too.
  void need_fixed_address() {
    if (linker_.shared()) return complain_of_position();
    if (!symbol_->defined()) {  // a weak one stays zero
      if (symbol_->strong_reference && (movable_ || !linker_.request.copy_relocations))
        complain("needs a definition", "recompile with -fPIC");
      if (symbol_->strong_reference) need(Need::import);
      return;
    }
    const bool is_protected =
        ELF64_ST_VISIBILITY(symbol_->file->elf_symbols[symbol_->index].st_other) == STV_PROTECTED;
    if (symbol_->type == STT_FUNC && is_branch(*section_, relocation_)) {
      need(Need::plt);
    } else if (symbol_->type == STT_FUNC && is_protected) {
      complain("would give a library's protected function a second address",
               "recompile with -fPIC");
    } else if (symbol_->type == STT_FUNC) {
      need(Need::plt_as_address);
    } else if (!linker_.request.copy_relocations || symbol_->type == STT_TLS || is_protected) {
      complain("needs a copy of a variable that may not be copied", "recompile with -fPIC");
    } else {
      need(Need::copy);
    }
  }

  void defer(std::vector<DeferredRelocation>& list) {
    const bool writable = section_->writable() || linker_.request.paging == Paging::writable;
    if (section_->is_eh_frame || (!writable && !linker_.request.allow_text_relocations))
      return complain("would make ld.so write to a read-only section",
                      "recompile with -fPIC, or allow it with -z notext");
    if (!writable && needs.text_relocation.empty())
      needs.text_relocation =
          fmt::format("{}: relocation against {} in a read-only section creates DT_TEXTREL",
                      place(), symbol_->display_name());
    if (symbol_->preemptible) need(Need::import);
    list.push_back({section_, index_});
  }

  // The call of __tls_get_addr goes, and its relocation with it. GNU ld still lists the function.
  void skip_tls_call() {
    find_tls_call(*range_, index_++);
    relocation_ = section_->relocations[index_];
    if (file_.symbol(symbol_index(), scratch_).from_library()) need(Need::import);
  }

  void scan_word() {
    if (!symbol_->preemptible) {
      if (movable_ && !symbol_->absolute()) defer(relative);
    } else if ((section_->writable() && !section_->is_eh_frame) || movable_) {
      defer(file_.symbolic_relocations);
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
        if (!executable) return need(Need::tls_pair);
        if (symbol_->preemptible) need(Need::thread_offset);
        return skip_tls_call();
      case R_X86_64_TLSLD:
        if (!executable) return need(Need::tls_module);
        return skip_tls_call();
      case R_X86_64_GOTPC32_TLSDESC:
        if (!executable) return need(Need::tls_descriptor);
        if (relocation_.r_offset < 3 || section_->data[relocation_.r_offset - 2] != 0x8d)
          fail_damaged(file_.name, "a TLS descriptor is not loaded by `lea`");
        if (symbol_->preemptible) need(Need::thread_offset);
        return;
      case R_X86_64_GOTTPOFF:
        if (!relaxes_initial_exec(linker_, *section_, relocation_, *symbol_))
          need(Need::thread_offset);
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
        if (movable_ && !symbol_->absolute()) return complain_of_position();
        if (symbol_->preemptible) need_fixed_address();
        return;
      case R_X86_64_GOTOFF64:
        needs.got_base = true;
        [[fallthrough]];
      case R_X86_64_PC8:
      case R_X86_64_PC16:
      case R_X86_64_PC32:
      case R_X86_64_PC64:
        if (symbol_->preemptible) return need_fixed_address();
        if (symbol_->type == STT_TLS)
          return complain("is for an ordinary variable, but the definition is thread-local",
                          "declare it alike in every file");
        if (movable_ && symbol_->absolute() && symbol_->defined())
          complain("cannot reach an absolute address from movable code",
                   "recompile with -fPIC, or link with -no-pie");
        return;
      case R_X86_64_PLTOFF64:
        needs.got_base = true;
        [[fallthrough]];
      case R_X86_64_PLT32:
        if (symbol_->preemptible) need(Need::plt);
        return;
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX:
        if (relaxes_got_load(linker_, *section_, relocation_, *symbol_)) return;
        [[fallthrough]];
      case R_X86_64_GOTPCREL:
      case R_X86_64_GOTPCREL64:
        return need(Need::got);
      case R_X86_64_GOT32:
      case R_X86_64_GOT64:
      case R_X86_64_GOTPLT64:
        need(Need::got);
        [[fallthrough]];
      case R_X86_64_GOTPC32:
      case R_X86_64_GOTPC64:
        needs.got_base = true;
        return;
      case R_X86_64_SIZE32:
      case R_X86_64_SIZE64:
        return;
      default:
        if (is_thread_local()) scan_tls();
    }
  }

  const Linker& linker_;
  ObjectFile& file_;
  bool movable_;
  std::vector<Known> known_;  // by symbol index
  size_t errors_ = 0;
  // The relocation that is scanned in full.
  const RelocationRange* range_ = nullptr;
  const InputSection* section_ = nullptr;
  size_t index_ = 0;
  Elf64_Rela relocation_{};
  Symbol* symbol_ = nullptr;
  Symbol scratch_;
};

}  // namespace

FileNeeds find_needs(Linker& linker, ObjectFile& file) {
  RelocationScanner scanner(linker, file);
  for (const InputSection& section : file.sections) {
    if (&section + 4 < std::to_address(file.sections.end()))
      __builtin_prefetch((&section)[4].relocations.data());
    if (section.alive && section.allocated() && !section.is_eh_frame && !section.is_sframe)
      scanner.scan({section, 0, section.relocations.size()});
  }
  for (const InputFrame& fde : file.frames) {
    if (!fde.is_live_fde()) continue;
    const InputFrame& cie = file.frames[fde.cie];
    scanner.scan({*cie.section, cie.first_relocation, cie.end_relocation});
    scanner.scan({*fde.section, fde.first_relocation + 1, fde.end_relocation});
  }
  file.relative_relocations = linker.arena.copy_of(scanner.relative);
  return std::move(scanner.needs);
}

}  // namespace omos::linker::target
