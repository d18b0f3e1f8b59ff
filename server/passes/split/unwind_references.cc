// Walks .eh_frame and each function's exception table (LSDA). Both reach personality routines and
// type_info objects through PC-relative offsets to pointers, which compilers put in .data.
#include <algorithm>
#include <map>
#include <set>

#include "server/passes/split/references.h"

namespace omos {
namespace {

// DW_EH_PE encodings: the low four bits give a value's format, the next three its origin.
constexpr uint8_t omitted = 0xff;
constexpr uint8_t origin_mask = 0x70;
constexpr uint8_t pc_relative = 0x10;
constexpr uint8_t uleb128 = 0x01;
constexpr uint8_t sleb128 = 0x09;

int fixed_size(uint8_t encoding) {
  const uint8_t format = encoding & 0x07;
  if (format == 3) return 4;
  if (format == 0 || format == 4) return 8;
  fail("its unwind tables use the pointer encoding {:#x}", encoding);
}

struct Cursor {
  const ElfModule& elf;
  uint64_t address;

  template <typename T>
  T take() {
    return load<T>(elf.bytes_at(std::exchange(address, address + sizeof(T)), sizeof(T)));
  }

  int64_t number(uint8_t encoding) {
    const uint8_t format = encoding & 0x0f;
    if (format != uleb128 && format != sleb128)
      return fixed_size(encoding) == 4 ? take<int32_t>() : take<int64_t>();
    uint64_t value = 0;
    for (unsigned shift = 7; shift < 64; shift += 7) {
      const auto byte = take<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << (shift - 7);
      if ((byte & 0x80) != 0) continue;
      if (format == sleb128 && (byte & 0x40) != 0) value |= ~uint64_t{0} << shift;
      return static_cast<int64_t>(value);
    }
    fail("its unwind tables are damaged at {:#x}", address);
  }
};

class UnwindWalker {
 public:
  UnwindWalker(const Shape& shape, References& found) : shape_(shape), found_(found) {}

  void walk(Range frames) {
    for (Cursor cursor{shape_.elf(), frames.start.value}; cursor.address < frames.end.value;) {
      const uint64_t start = cursor.address;
      const auto length = cursor.take<uint32_t>();
      if (length == UINT32_MAX) fail("its unwind tables have 64-bit lengths");
      if (length == 0) continue;
      if (const auto distance = cursor.take<uint32_t>(); distance == 0)
        cies_[start] = read_cie(cursor);
      else
        read_fde(cursor, start + 4 - distance);
      cursor.address = start + 4 + length;
    }
  }

 private:
  struct Cie {
    uint8_t address_encoding = 0;
    uint8_t table_encoding = omitted;
  };

  // Returns the target, or 0. An absolute pointer would have a dynamic relocation.
  uint64_t pointer(Cursor& cursor, uint8_t encoding) {
    const uint64_t field = cursor.address;
    const int size = fixed_size(encoding);
    const int64_t offset = cursor.number(encoding);
    if ((encoding & origin_mask) != pc_relative || shape_.moves(field))
      fail("the pointer at {:#x} in its unwind tables is not read-only and relative", field);
    if (offset == 0) return 0;
    if (shape_.moves(field + offset)) found_.fields.push_back({field, size});
    return field + offset;
  }

  Cie read_cie(Cursor cursor) {
    const auto version = cursor.take<uint8_t>();
    std::string augmentation;
    while (const auto letter = cursor.take<char>()) augmentation += letter;
    Cie cie;
    if (augmentation.empty()) return cie;
    if (augmentation[0] != 'z' || (version != 1 && version != 3) ||
        augmentation.find_first_not_of("zRLPS") != std::string::npos)
      fail("its unwind tables are of an unknown kind");
    cursor.number(uleb128);                                          // code alignment
    cursor.number(sleb128);                                          // data alignment
    version == 1 ? cursor.take<uint8_t>() : cursor.number(uleb128);  // return address register
    cursor.number(uleb128);                                          // size of what follows
    for (const char letter : augmentation) {
      if (letter == 'R') cie.address_encoding = cursor.take<uint8_t>();
      if (letter == 'L') cie.table_encoding = cursor.take<uint8_t>();
      if (letter == 'P') pointer(cursor, cursor.take<uint8_t>());
    }
    return cie;
  }

  void read_fde(Cursor cursor, uint64_t cie_address) {
    const auto cie = cies_.find(cie_address);
    if (cie == cies_.end()) fail("its unwind tables are damaged at {:#x}", cursor.address);
    if (cie->second.table_encoding == omitted) return;
    cursor.address += 2 * fixed_size(cie->second.address_encoding);  // the function's range
    cursor.number(uleb128);
    if (const uint64_t table = pointer(cursor, cie->second.table_encoding))
      read_exception_table({shape_.elf(), table});
  }

  // A header, call sites, actions, then the types, which are numbered backwards from their end.
  // Nothing says how many there are but the actions that use them.
  void read_exception_table(Cursor cursor) {
    if (const auto encoding = cursor.take<uint8_t>(); encoding != omitted)
      pointer(cursor, encoding);  // the base of the landing pads
    const auto type_encoding = cursor.take<uint8_t>();
    if (type_encoding == omitted) return;
    const uint64_t types_distance = cursor.number(uleb128);
    const uint64_t types_end = cursor.address + types_distance;
    const auto site_encoding = cursor.take<uint8_t>();
    const uint64_t sites_size = cursor.number(uleb128);
    const uint64_t actions = cursor.address + sites_size;

    if (actions > types_end) fail("its unwind tables are damaged at {:#x}", actions);

    std::set<uint64_t> seen;
    std::set<uint64_t> types;
    while (cursor.address < actions) {
      for (int field = 0; field < 3; ++field) cursor.number(site_encoding);
      if (const uint64_t action = cursor.number(uleb128))
        follow_actions(actions + action - 1, types_end, seen, types);
    }
    // Handlers that were optimised away leave types that no action uses. Those are known only by
    // where they point.
    const int size = fixed_size(type_encoding);
    const uint64_t actions_end = seen.empty() ? actions : *seen.rbegin() + 2;
    if (actions_end > types_end ||
        (!types.empty() && *types.rbegin() > (types_end - actions_end) / size))
      fail("its unwind tables are damaged at {:#x}", actions);
    for (uint64_t type = 1; type * size <= types_end - actions_end; ++type) {
      cursor.address = types_end - type * size;
      const uint64_t target = cursor.address + Cursor(cursor).number(type_encoding);
      if (types.contains(type) || std::ranges::binary_search(found_.relocated, target))
        pointer(cursor, type_encoding);
    }
  }

  // An action is a filter and the distance to the next action. A positive filter is a type's
  // number; a negative one leads to a list of them, for an exception specification.
  void follow_actions(uint64_t action, uint64_t types_end, std::set<uint64_t>& seen,
                      std::set<uint64_t>& types) const {
    while (seen.insert(action).second) {
      Cursor cursor{shape_.elf(), action};
      const int64_t filter = cursor.number(sleb128);
      if (filter > 0) types.insert(filter);
      if (filter < 0) {
        Cursor list{shape_.elf(), types_end - filter - 1};
        for (uint64_t type = list.number(uleb128); type != 0; type = list.number(uleb128))
          types.insert(type);
      }
      const uint64_t link = cursor.address;
      const int64_t distance = cursor.number(sleb128);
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
