// The fields of CIEs, FDEs and .eh_frame_hdr.
#include "server/elf/eh_frame.h"

#include <algorithm>
#include <array>

#include "server/elf/records.h"

namespace omos {
namespace {

using unwind_encoding::size_of;
using unwind_encoding::sleb128;
using unwind_encoding::uleb128;

constexpr uint8_t is_signed = 0x08;

// .eh_frame_hdr opens with a version and three encodings: of the pointer to .eh_frame, of the count
// of rows, and of the rows. Those three things follow.
constexpr uint8_t index_version = 1;
constexpr uint8_t signed_4_from_field = 0x1b;
constexpr uint8_t unsigned_4 = 0x03;
constexpr uint8_t signed_4_from_index = 0x3b;

struct StoredIndexRow {
  int32_t code;
  int32_t fde;
};

UnwindReader fields_of(const FrameRecord& record) {
  UnwindReader reader(record.bytes(), record.address());
  reader.skip(FrameRecord::code_pointer_offset);
  return reader;
}

}  // namespace

int unwind_encoding::size_of(uint8_t encoding) {
  const uint8_t format = encoding & 0x07;
  if (format == 2) return 2;
  if (format == 3) return 4;
  if (format == 0 || format == 4) return 8;
  fail("its unwind tables use the pointer encoding {:#x}", encoding);
}

int64_t UnwindReader::number(uint8_t encoding) {
  const bool has_sign = (encoding & is_signed) != 0;
  if ((encoding & 0x07) != uleb128) {
    const int size = size_of(encoding);
    if (size == 2) return has_sign ? int64_t{take<int16_t>()} : take<uint16_t>();
    if (size == 4) return has_sign ? int64_t{take<int32_t>()} : take<uint32_t>();
    return take<int64_t>();
  }
  // LEB128: seven bits a byte, the lowest first. The top bit says that another byte follows.
  uint64_t value = 0;
  for (unsigned shift = 7; shift < 64; shift += 7) {
    const auto byte = take<uint8_t>();
    value |= uint64_t{byte & 0x7fU} << (shift - 7);
    if ((byte & 0x80) != 0) continue;
    if (has_sign && (byte & 0x40) != 0) value |= ~uint64_t{0} << shift;
    return static_cast<int64_t>(value);
  }
  fail("its unwind tables are damaged at {:#x}", address());
}

// The augmentation is a string such as "zPLR", whose letters say which optional fields follow.
Cie::Cie(const FrameRecord& record) {
  UnwindReader reader = fields_of(record);
  const auto version = reader.take<uint8_t>();
  std::string augmentation;
  while (const auto letter = reader.take<char>()) augmentation += letter;
  is_understood = augmentation.empty();
  if (!augmentation.starts_with('z')) return;
  is_understood = (version == 1 || version == 3) &&
                  augmentation.find_first_not_of("zRLPS") == std::string::npos;
  reader.number(uleb128);                                          // code alignment
  reader.number(sleb128);                                          // data alignment
  version == 1 ? reader.take<uint8_t>() : reader.number(uleb128);  // return address register
  reader.number(uleb128);                                          // size of what follows
  for (const char letter : augmentation) {
    if (letter == 'R') address_encoding = reader.take<uint8_t>();
    if (letter == 'L') exception_table_encoding = reader.take<uint8_t>();
    if (letter == 'P') personality = reader.pointer(reader.take<uint8_t>());
  }
}

uint64_t code_size_of(const FrameRecord& fde, const Cie& cie) {
  UnwindReader reader = fields_of(fde);
  reader.skip(size_of(cie.address_encoding));  // the code's address
  return reader.number(cie.address_encoding & ~is_signed);
}

std::optional<EncodedPointer> exception_table_of(const FrameRecord& fde, const Cie& cie) {
  if (cie.exception_table_encoding == unwind_encoding::omitted) return std::nullopt;
  UnwindReader reader = fields_of(fde);
  reader.skip(2 * size_of(cie.address_encoding));  // the code's address and size
  reader.number(uleb128);                          // size of what follows
  return reader.pointer(cie.exception_table_encoding);
}

std::vector<FrameIndexRow> read_frame_index(Bytes index, uint64_t address) {
  const auto [version, frames_encoding, count_encoding, row_encoding] =
      load<std::array<uint8_t, 4>>(index);
  if (version != index_version || count_encoding != unsigned_4 ||
      row_encoding != signed_4_from_index)
    return {};
  const uint64_t count_offset = 4 + size_of(frames_encoding);
  const RecordArray<StoredIndexRow> stored(
      slice(index, count_offset + 4, load<uint32_t>(index, count_offset) * sizeof(StoredIndexRow)));
  std::vector<FrameIndexRow> rows;
  rows.reserve(stored.size());
  for (const StoredIndexRow row : stored) rows.push_back({address + row.code, address + row.fde});
  return rows;
}

void write_frame_index(uint8_t* out, uint64_t address, uint64_t frames_address,
                       const std::vector<FrameIndexRow>& rows) {
  store_unaligned(out,
                  std::array{index_version, signed_4_from_field, unsigned_4, signed_4_from_index});
  store_unaligned<int32_t>(out + 4, frames_address - (address + 4));
  store_unaligned<uint32_t>(out + 8, rows.size());
  const std::span stored(reinterpret_cast<StoredIndexRow*>(out + frame_index_size(0)), rows.size());
  for (size_t at = 0; at < rows.size(); ++at)
    stored[at] = {static_cast<int32_t>(rows[at].code - address),
                  static_cast<int32_t>(rows[at].fde - address)};
  if (!std::ranges::is_sorted(stored, {}, &StoredIndexRow::code))
    std::ranges::stable_sort(stored, {}, &StoredIndexRow::code);
}

}  // namespace omos
