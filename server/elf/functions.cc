// Reads .eh_frame_hdr and the first fields of each FDE.
#include "server/elf/functions.h"

#include <algorithm>
#include <map>

namespace omos {
namespace {

// DW_EH_PE encodings: the low four bits give a value's size, the others its origin.
constexpr uint8_t unsigned_4 = 0x03;
constexpr uint8_t signed_4_from_header = 0x3b;

unsigned encoded_size(uint8_t encoding) {
  switch (encoding & 0x07) {
    case 2:
      return 2;
    case 3:
      return 4;
    case 0:
    case 4:
      return 8;
    default:
      fail("unsupported pointer encoding {:#x}", encoding);
  }
}

// The encoding of addresses in the FDEs of this CIE: what its augmentation gives for 'R'.
uint8_t address_encoding(Bytes cie) {
  uint64_t at = 9;  // past the length, the id and the version
  const auto next = [&] { return load<uint8_t>(cie, at++); };
  const auto skip_leb128 = [&] {
    while ((next() & 0x80) != 0) {
    }
  };
  std::string augmentation;
  while (const uint8_t letter = next()) augmentation += static_cast<char>(letter);
  if (!augmentation.starts_with('z')) return 0;
  skip_leb128();  // code alignment
  skip_leb128();  // data alignment
  skip_leb128();  // return address register
  skip_leb128();  // size of the augmentation's data
  for (const char letter : augmentation.substr(1)) {
    if (letter == 'R') return next();
    if (letter == 'L') next();
    if (letter != 'P') continue;
    const unsigned personality_size = encoded_size(next());
    at += personality_size;
  }
  return 0;
}

std::vector<FunctionRange> read_table(const ElfModule& module, uint64_t address) {
  // A version, three encodings, a pointer to .eh_frame, a count, then pairs of start and FDE.
  const Bytes header = module.bytes_from(address);
  if (load<uint8_t>(header) != 1 || load<uint8_t>(header, 2) != unsigned_4 ||
      load<uint8_t>(header, 3) != signed_4_from_header)
    return {};
  const uint64_t count_offset = 4 + encoded_size(header[1]);
  const Bytes table = slice(header, count_offset + 4, 8ULL * load<uint32_t>(header, count_offset));

  std::map<uint64_t, unsigned> address_sizes;  // by CIE
  std::vector<FunctionRange> ranges;
  for (uint64_t row = 0; row < table.size(); row += 8) {
    const uint64_t start = address + load<int32_t>(table, row);
    const uint64_t fde_address = address + load<int32_t>(table, row + 4);
    // An FDE: its length, the distance back to its CIE, the function's start, the function's size.
    const Bytes fde = module.bytes_from(fde_address);
    const uint64_t cie = fde_address + 4 - load<uint32_t>(fde, 4);
    unsigned& width = address_sizes[cie];
    if (width == 0) width = encoded_size(address_encoding(module.bytes_from(cie)));
    uint64_t size = 0;
    std::memcpy(&size, slice(fde, 8 + width, width).data(), width);
    if (start + size > start) ranges.push_back({start, start + size});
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
