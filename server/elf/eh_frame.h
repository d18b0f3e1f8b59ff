// Parses the unwind tables, .eh_frame and its index .eh_frame_hdr, and encodes that index.
//
// .eh_frame is a series of records. An FDE describes one function, and points back to a CIE, which
// holds what many FDEs share, such as how their pointers are encoded.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace omos {

// DW_EH_PE encodings: the low four bits give a number's format, and the next three what it is
// relative to.
namespace unwind_encoding {
constexpr uint8_t omitted = 0xff;
constexpr uint8_t uleb128 = 0x01;
constexpr uint8_t sleb128 = 0x09;
constexpr uint8_t origin_mask = 0x70;
constexpr uint8_t pc_relative = 0x10;

int size_of(uint8_t encoding);  // throws unless the size is fixed
}  // namespace unwind_encoding

// A pointer as the table holds it, before its origin is added.
struct EncodedPointer {
  uint64_t field = 0;  // the address at which it lies
  uint8_t encoding = 0;
  int64_t value = 0;
};

// Reads one field after another, from unwind tables or from the exception tables that they name.
class UnwindReader {
 public:
  UnwindReader(Bytes bytes, uint64_t address) : bytes_(bytes), start_(address) {}

  uint64_t address() const { return start_ + offset_; }
  void skip(uint64_t size) { offset_ += size; }
  template <typename T>
  T take() {
    offset_ += sizeof(T);
    return load<T>(bytes_, offset_ - sizeof(T));
  }
  int64_t number(uint8_t encoding);
  EncodedPointer pointer(uint8_t encoding) { return {address(), encoding, number(encoding)}; }

 private:
  Bytes bytes_;
  uint64_t start_;
  uint64_t offset_ = 0;
};

// A CIE or an FDE: its length, then 0 in a CIE or the distance back to the CIE in an FDE. An FDE
// goes on with the address of its code.
class FrameRecord {
 public:
  static constexpr uint32_t cie_pointer_offset = 4;
  static constexpr uint32_t code_pointer_offset = 8;

  // The record at `offset` in `frames`, which start at `frames_address`.
  FrameRecord(Bytes frames, uint64_t frames_address, uint64_t offset = 0)
      : frames_(frames),
        offset_(offset),
        address_(frames_address + offset),
        length_(load<uint32_t>(frames, offset)) {}

  uint64_t address() const { return address_; }
  uint64_t size() const { return uint64_t{length_} + 4; }
  bool is_terminator() const { return length_ == 0; }
  bool has_64_bit_length() const { return length_ == UINT32_MAX; }  // which bytes() refuses
  Bytes bytes() const { return slice(frames_, offset_, size()); }
  // Nothing if it is a CIE itself.
  std::optional<uint64_t> cie_address() const {
    const auto distance = load<uint32_t>(bytes(), cie_pointer_offset);
    if (distance == 0) return std::nullopt;
    return address_ + cie_pointer_offset - distance;
  }

 private:
  Bytes frames_;
  uint64_t offset_;
  uint64_t address_;
  uint32_t length_;
};

// Goes on past a terminator, since `ld -r` may leave one in the middle.
template <typename Visit>
void for_each_frame_record(Bytes frames, uint64_t address, const Visit& visit) {
  for (uint64_t offset = 0; offset < frames.size();) {
    const FrameRecord record(frames, address, offset);
    if (!record.is_terminator()) visit(record);
    offset += record.size();
  }
}

struct Cie {
  explicit Cie(const FrameRecord& record);

  bool is_understood = true;  // if not, it or its FDEs may hold further pointers
  uint8_t address_encoding = 0;
  uint8_t exception_table_encoding = unwind_encoding::omitted;
  std::optional<EncodedPointer> personality;  // the routine that interprets exception tables
};

uint64_t code_size_of(const FrameRecord& fde, const Cie& cie);
std::optional<EncodedPointer> exception_table_of(const FrameRecord& fde, const Cie& cie);

// A row of .eh_frame_hdr, in which the unwinder searches for the FDE of an address.
struct FrameIndexRow {
  uint64_t code = 0;
  uint64_t fde = 0;

  auto operator<=>(const FrameIndexRow&) const = default;
};
// Empty unless the rows are encoded in the one way that unwinders search.
std::vector<FrameIndexRow> read_frame_index(Bytes index, uint64_t address);
constexpr uint64_t frame_index_size(uint64_t rows) { return 12 + 8 * rows; }
// Sorts the rows, and writes frame_index_size() bytes that will be loaded at `address`.
void write_frame_index(uint8_t* out, uint64_t address, uint64_t frames_address,
                       const std::vector<FrameIndexRow>& rows);

}  // namespace omos
