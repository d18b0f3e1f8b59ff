// Scans for bytes that look like wanted branches, then decodes only the functions that have some.
#include "server/elf/branch_sites.h"

#include <algorithm>

#include "server/arch/operands.h"
#include "server/elf/functions.h"

namespace omos {
namespace {

// Adds the branches of one function that end at a candidate. Returns how many of the candidates
// are settled: found to be branches, or to be parts of other instructions.
size_t prove(Bytes code, uint64_t start, std::span<const uint64_t> ends, arch::Decoder& decoder,
             std::vector<arch::Branch>& proven) {
  const size_t earlier = proven.size();
  auto candidate = ends.begin();
  uint64_t data_offset = code.size();
  for (size_t at = 0; at < code.size();) {
    const arch::Instruction instruction = decoder.decode(code.subspan(at));
    if (instruction.size == 0) {
      proven.resize(earlier);
      return 0;
    }
    const size_t next = at + instruction.size;
    if (instruction.has_relative_operand()) {
      const uint64_t operand = arch::read_operand(code.subspan(at), at, instruction).target;
      if (operand != 0) data_offset = std::min(data_offset, operand);
    }
    while (candidate != ends.end() && *candidate < start + next) ++candidate;
    if (candidate != ends.end() && *candidate == start + next) {
      const auto branch = arch::read_branch(code.subspan(at, instruction.size), start + at);
      if (branch && branch->size == instruction.size) proven.push_back(*branch);
    }
    at = next;
  }
  while (proven.size() > earlier && proven.back().end() > start + data_offset) proven.pop_back();
  return std::ranges::upper_bound(ends, start + data_offset) - ends.begin();
}

}  // namespace

BranchSites find_branch_sites(const ElfModule& module, arch::BranchTargets targets,
                              arch::Decoder& decoder) {
  std::ranges::sort(targets.code);
  std::ranges::sort(targets.slots);
  const std::vector<FunctionRange> functions = function_ranges(module);
  BranchSites sites;
  for (const Elf64_Phdr& segment : module.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    const Bytes code = module.bytes_at(segment.p_vaddr, segment.p_filesz);
    const std::vector<uint64_t> ends = arch::possible_branch_ends(code, segment.p_vaddr, targets);
    sites.unproven += ends.size();
    auto first = ends.begin();
    for (const auto [start, end] : functions) {
      if (start < segment.p_vaddr || end > segment.p_vaddr + code.size()) continue;
      while (first != ends.end() && *first <= start) ++first;
      auto last = first;
      while (last != ends.end() && *last <= end) ++last;
      if (first == last) continue;
      sites.unproven -= prove(code.subspan(start - segment.p_vaddr, end - start), start,
                              {first, last}, decoder, sites.proven);
    }
  }
  return sites;
}

}  // namespace omos
