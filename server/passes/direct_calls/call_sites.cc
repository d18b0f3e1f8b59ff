// Finds a module's GOT slots, the PLT entries for them, and the branches to either.
#include "server/passes/direct_calls/call_sites.h"

#include <algorithm>
#include <map>
#include <set>

#include "cache/derived.h"
#include "server/arch/relocations.h"
#include "server/passes/direct_calls/addressed_code.h"

namespace omos {
namespace {

using arch::RelocationKind;

constexpr size_t smallest_stored_module = 128 << 10;

// The words that ld.so sets once and the program never does. An IRELATIVE relocation may also
// initialise a function pointer in a variable, so it counts only for the PLT or in RELRO.
std::set<uint64_t> got_slots(const ElfModule& module) {
  const Elf64_Phdr* relro = module.segment(PT_GNU_RELRO);
  std::set<uint64_t> slots;
  for (const Elf64_Rela& relocation : module.relocations()) {
    const auto kind = arch::relocation_kind(relocation);
    const bool in_relro = relro != nullptr && relocation.r_offset - relro->p_vaddr < relro->p_memsz;
    if (kind == RelocationKind::got_slot || (kind == RelocationKind::ifunc && in_relro))
      slots.insert(relocation.r_offset);
  }
  for (const Elf64_Rela& relocation : module.plt_relocations()) {
    const auto kind = arch::relocation_kind(relocation);
    if (kind == RelocationKind::plt_slot || kind == RelocationKind::ifunc)
      slots.insert(relocation.r_offset);
  }
  return slots;
}

// Entry -> slot. With -fno-plt a function that only makes a tail call looks just like an entry, and
// breakpoints on it must still be hit. So entries are sought in the PLT's sections. Without section
// headers, a jump through a slot of DT_JMPREL is known to be one wherever it is.
std::map<uint64_t, uint64_t> plt_entries(const ElfModule& module, const std::set<uint64_t>& slots) {
  std::map<uint64_t, uint64_t> entries;
  const auto scan = [&](uint64_t start, uint64_t size, const std::set<uint64_t>& wanted) {
    const Bytes code = module.bytes_from(start);
    const uint64_t step = arch::plt_entry_alignment;
    for (uint64_t at = align_up(start, step) - start; at < std::min(size, code.size());
         at += step) {
      const auto slot = arch::plt_entry_slot(code.subspan(at), start + at);
      if (slot && wanted.contains(*slot)) entries[start + at] = *slot;
    }
  };
  for (const auto& [name, header] : module.sections())
    if ((name.starts_with(".plt") || name == ".iplt") && module.segment_at(header.sh_addr))
      scan(header.sh_addr, header.sh_size, slots);
  if (!entries.empty()) return entries;

  std::set<uint64_t> plt_slots;
  for (const Elf64_Rela& relocation : module.plt_relocations())
    if (slots.contains(relocation.r_offset)) plt_slots.insert(relocation.r_offset);
  for (const Elf64_Phdr& segment : module.segments())
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 && segment.p_filesz != 0)
      scan(segment.p_vaddr, segment.p_filesz, plt_slots);
  return entries;
}

CallSites analyse(const ElfModule& module, arch::Decoder& decoder) {
  const std::set<uint64_t> slots = got_slots(module);
  if (slots.empty()) return {};
  const std::map<uint64_t, uint64_t> entries = plt_entries(module, slots);
  arch::BranchTargets targets{.slots = {slots.begin(), slots.end()}};
  for (const auto& [entry, slot] : entries) targets.code.push_back(entry);

  const auto branches = find_branch_sites(module, std::move(targets), decoder);
  CallSites found{.unproven = branches.unproven};
  if (branches.proven.empty()) return found;
  const AddressedCode addressed(module, decoder);
  for (const arch::Branch& branch : branches.proven) {
    if (addressed.may_be_data(branch.end() - 1))
      ++found.unproven;
    else
      found.sites.push_back({branch.address, branch.size,
                             branch.through_slot ? branch.target : entries.at(branch.target)});
  }
  return found;
}

// The unproven count, then the sites.
std::string encode(const CallSites& found) {
  std::string record(record_text(found.unproven));
  for (const CallSite& site : found.sites) record += record_text(site);
  return record;
}

CallSites decode(Bytes record) {
  CallSites found{.unproven = load<uint64_t>(record)};
  for (size_t at = 8; at < record.size(); at += sizeof(CallSite))
    found.sites.push_back(load<CallSite>(record, at));
  return found;
}

}  // namespace

CallSites find_call_sites(const ElfModule& module, const std::string& derived_folder,
                          arch::Decoder& decoder) {
  if (derived_folder.empty() || module.bytes().size() < smallest_stored_module)
    return analyse(module, decoder);
  return decode(
      bytes_of(cache::DerivedFiles(derived_folder).analysis_of(module.bytes(), "calls", [&] {
        return encode(analyse(module, decoder));
      })));
}

}  // namespace omos
