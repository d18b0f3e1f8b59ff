// .eh_frame_hdr gives each function's start and its FDE, which gives the size.
#include "server/elf/functions.h"

#include <algorithm>
#include <map>

#include "server/elf/eh_frame.h"

namespace omos {
namespace {

std::vector<FunctionRange> read_table(const ElfModule& module, uint64_t address) {
  const auto record_at = [&](uint64_t at) { return FrameRecord(module.bytes_from(at), at); };
  std::map<uint64_t, Cie> cies;
  std::vector<FunctionRange> ranges;
  for (const FrameIndexRow& row : read_frame_index(module.bytes_from(address), address)) {
    const FrameRecord fde = record_at(row.fde);
    const std::optional<uint64_t> cie_address = fde.cie_address();
    if (!cie_address) return {};
    auto cie = cies.find(*cie_address);
    if (cie == cies.end()) cie = cies.emplace(*cie_address, record_at(*cie_address)).first;
    const uint64_t end = row.code + code_size_of(fde, cie->second);
    if (end > row.code) ranges.push_back({row.code, end});
  }
  return ranges;
}

}  // namespace

std::vector<FunctionRange> function_ranges(const ElfModule& module) {
  const Elf64_Phdr* table = module.segment(PT_GNU_EH_FRAME);
  if (table == nullptr) return {};
  std::vector<FunctionRange> ranges;
  try {
    ranges = read_table(module, table->p_vaddr);
  } catch (const Error&) {
    return {};  // a program that never unwinds runs well with a damaged table
  }
  std::ranges::sort(ranges, {}, &FunctionRange::start);
  std::vector<FunctionRange> disjoint;
  for (const FunctionRange& range : ranges)
    if (disjoint.empty() || disjoint.back().end <= range.start) disjoint.push_back(range);
  return disjoint;
}

}  // namespace omos
