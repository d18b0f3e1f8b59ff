// Walks .eh_frame and each function's exception table (LSDA). Both reach personality routines and
// type_info objects through PC-relative offsets to pointers, which compilers put in .data.
#include <algorithm>
#include <map>
#include <set>

#include "server/elf/eh_frame.h"
#include "server/passes/split/references.h"

namespace omos {
namespace {

using unwind_encoding::omitted;
using unwind_encoding::sleb128;
using unwind_encoding::uleb128;

// A Reference can only be a field of 4 or 8 bytes.
int pointer_size(uint8_t encoding) {
  const int size = unwind_encoding::size_of(encoding);
  if (size < 4) fail("its unwind tables use the pointer encoding {:#x}", encoding);
  return size;
}

class UnwindWalker {
 public:
  UnwindWalker(const Shape& shape, References& found) : shape_(shape), found_(found) {}

  void walk(Range frames) {
    const Bytes bytes = shape_.elf().bytes_at(frames.start.value, frames.size());
    for_each_frame_record(bytes, frames.start.value, [&](const FrameRecord& record) {
      if (record.has_64_bit_length()) fail("its unwind tables have 64-bit lengths");
      if (const auto cie_address = record.cie_address())
        read_fde(record, *cie_address);
      else
        read_cie(record);
    });
  }

 private:
  UnwindReader reader_at(uint64_t address) const {
    return {shape_.elf().bytes_from(address), address};
  }

  // Returns the target, or 0. An absolute pointer would have a dynamic relocation.
  uint64_t note_pointer(const EncodedPointer& pointer) {
    const auto [field, encoding, offset] = pointer;
    const int size = pointer_size(encoding);
    if ((encoding & unwind_encoding::origin_mask) != unwind_encoding::pc_relative ||
        shape_.moves(field))
      fail("the pointer at {:#x} in its unwind tables is not read-only and relative", field);
    if (offset == 0) return 0;
    found_.add({field, size, shape_.part_of(field + offset)});
    return field + offset;
  }

  void read_cie(const FrameRecord& record) {
    const Cie& cie = cies_.emplace(record.address(), record).first->second;
    if (!cie.is_understood) fail("its unwind tables are of an unknown kind");
    if (cie.personality) note_pointer(*cie.personality);
  }

  void read_fde(const FrameRecord& record, uint64_t cie_address) {
    const auto cie = cies_.find(cie_address);
    if (cie == cies_.end())
      fail("its unwind tables are damaged at {:#x}",
           record.address() + FrameRecord::code_pointer_offset);
    if (const auto pointer = exception_table_of(record, cie->second))
      if (const uint64_t table = note_pointer(*pointer)) read_exception_table(reader_at(table));
  }

  // A header, call sites, actions, then the types, which are numbered backwards from their end.
  // Nothing says how many there are but the actions that use them.
  void read_exception_table(UnwindReader reader) {
    if (const auto encoding = reader.take<uint8_t>(); encoding != omitted)
      note_pointer(reader.pointer(encoding));  // the base of the landing pads
    const auto type_encoding = reader.take<uint8_t>();
    if (type_encoding == omitted) return;
    const uint64_t types_distance = reader.number(uleb128);
    const uint64_t types_end = reader.address() + types_distance;
    const auto site_encoding = reader.take<uint8_t>();
    const uint64_t sites_size = reader.number(uleb128);
    const uint64_t actions = reader.address() + sites_size;

    if (actions > types_end) fail("its unwind tables are damaged at {:#x}", actions);

    std::set<uint64_t> seen;
    std::set<uint64_t> types;
    while (reader.address() < actions) {
      for (int field = 0; field < 3; ++field) reader.number(site_encoding);
      if (const uint64_t action = reader.number(uleb128))
        follow_actions(actions + action - 1, types_end, seen, types);
    }
    // Handlers that were optimised away leave types that no action uses. Those are known only by
    // where they point.
    const int size = pointer_size(type_encoding);
    const uint64_t actions_end = seen.empty() ? actions : *seen.rbegin() + 2;
    if (actions_end > types_end ||
        (!types.empty() && *types.rbegin() > (types_end - actions_end) / size))
      fail("its unwind tables are damaged at {:#x}", actions);
    for (uint64_t type = 1; type * size <= types_end - actions_end; ++type) {
      const EncodedPointer entry = reader_at(types_end - type * size).pointer(type_encoding);
      if (types.contains(type) ||
          std::ranges::binary_search(found_.relocated, entry.field + entry.value))
        note_pointer(entry);
    }
  }

  // An action is a filter and the distance to the next action. A positive filter is a type's
  // number; a negative one leads to a list of them, for an exception specification.
  void follow_actions(uint64_t action, uint64_t types_end, std::set<uint64_t>& seen,
                      std::set<uint64_t>& types) const {
    while (seen.insert(action).second) {
      UnwindReader reader = reader_at(action);
      const int64_t filter = reader.number(sleb128);
      if (filter > 0) types.insert(filter);
      if (filter < 0) {
        UnwindReader list = reader_at(types_end - filter - 1);
        for (uint64_t type = list.number(uleb128); type != 0; type = list.number(uleb128))
          types.insert(type);
      }
      const uint64_t link = reader.address();
      const int64_t distance = reader.number(sleb128);
      if (distance == 0) return;
      action = link + distance;
    }
  }

  const Shape& shape_;
  References& found_;
  std::map<uint64_t, Cie> cies_;
};

}  // namespace

void find_unwind_references(const Shape& shape, References& found) {
  for (const Section& section : shape.sections()) {
    if (section.name != ".eh_frame") continue;
    if (shape.moves(section.header.sh_addr)) fail("its unwind tables lie in its data");
    UnwindWalker(shape, found).walk(range_of(section));
  }
}

}  // namespace omos
