// Scans for bytes that look like wanted branches, then decodes only the functions that have some.
#include "server/arch/x86_64/branch_sites.h"

#include <algorithm>

#include "server/elf/functions.h"

namespace omos::x86_64 {
namespace {

// From the lowest of some sorted addresses to the highest. Range's two comparisons would each be
// unpredictable in the scan; this one is not.
struct Extent {
  explicit Extent(const std::vector<uint64_t>& sorted)
      : low(sorted.empty() ? 0 : sorted.front()),
        size(sorted.empty() ? 0 : sorted.back() - low + 1) {}
  bool covers(uint64_t address) const { return address - low < size; }

  uint64_t low;
  uint64_t size;
};

// Whether the bytes before a displacement at `at` are the opcode of a branch to a wanted target.
bool is_candidate(Bytes code, size_t at, uint64_t target, const BranchTargets& targets) {
  const uint8_t last = code[at - 1];
  const uint8_t first = at >= 2 ? code[at - 2] : 0;
  if (last == 0xe8 || last == 0xe9 || (first == 0x0f && (last & 0xf0) == 0x80))
    return std::ranges::binary_search(targets.code, target);
  return first == 0xff && (last == 0x15 || last == 0x25) &&
         std::ranges::binary_search(targets.slots, target);
}

// Where each byte sequence that could be a wanted branch ends, in rising order.
std::vector<uint64_t> candidate_ends(Bytes code, uint64_t address, const BranchTargets& targets) {
  const Extent entries(targets.code);
  const Extent slots(targets.slots);
  std::vector<uint64_t> ends;
  // The target is tested before the opcode: nearly every position fails that, and predictably.
  for (size_t at = 1; at + 4 <= code.size(); ++at) {
    int32_t displacement = 0;
    std::memcpy(&displacement, &code[at], 4);
    const uint64_t end = address + at + 4;
    const uint64_t target = end + displacement;
    if (!entries.covers(target) && !slots.covers(target)) [[likely]]
      continue;
    if (is_candidate(code, at, target, targets)) ends.push_back(end);
  }
  return ends;
}

// Adds the branches of one function that end at a candidate. Returns how many of the candidates
// are settled: found to be branches, or to be parts of other instructions.
size_t prove(Bytes code, uint64_t start, std::span<const uint64_t> ends, Decoder& decoder,
             std::vector<Branch>& proven) {
  const size_t earlier = proven.size();
  auto candidate = ends.begin();
  uint64_t data_offset = code.size();
  for (size_t at = 0; at < code.size();) {
    const Instruction instruction = decoder.decode(code.subspan(at));
    if (instruction.size == 0) {
      proven.resize(earlier);
      return 0;
    }
    const size_t next = at + instruction.size;
    if (instruction.rip_offset != 0) {
      const uint64_t operand = next + load<int32_t>(code, at + instruction.rip_offset);
      if (operand != 0) data_offset = std::min(data_offset, operand);
    }
    while (candidate != ends.end() && *candidate < start + next) ++candidate;
    if (candidate != ends.end() && *candidate == start + next) {
      const auto branch = read_branch(code.subspan(at, instruction.size), start + at);
      if (branch && branch->size == instruction.size) proven.push_back(*branch);
    }
    at = next;
  }
  while (proven.size() > earlier && proven.back().end() > start + data_offset) proven.pop_back();
  return std::ranges::upper_bound(ends, start + data_offset) - ends.begin();
}

}  // namespace

BranchSites find_branch_sites(const ElfModule& module, BranchTargets targets, Decoder& decoder) {
  std::ranges::sort(targets.code);
  std::ranges::sort(targets.slots);
  const std::vector<FunctionRange> functions = function_ranges(module);
  BranchSites sites;
  for (const Elf64_Phdr& segment : module.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    const Bytes code = module.bytes_at(segment.p_vaddr, segment.p_filesz);
    const std::vector<uint64_t> ends = candidate_ends(code, segment.p_vaddr, targets);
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

}  // namespace omos::x86_64
