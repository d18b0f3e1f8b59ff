// Decodes stripped code. A missed operand and a patched table are both fatal here, so whatever is
// not certain to be one or the other refuses the library.
//
// What remains is exact if the code only accesses memory directly. Once it takes an address, that
// may be `array - 20000`, the start of a table of offsets, or a table among the instructions, and
// the part that it lies in is only a good guess.
#include <algorithm>
#include <array>

#include "server/arch/decoder.h"
#include "server/arch/operands.h"
#include "server/arch/start_code.h"
#include "server/elf/functions.h"
#include "server/passes/split/references.h"

namespace omos {
namespace {

// A function with an FDE, or what lies between two of them.
struct Stretch {
  uint64_t start = 0;
  Bytes code;
  bool has_fde = false;
  bool is_plt = false;
};

struct Decoded {
  std::vector<arch::RelativeOperand> operands;  // by field
  std::vector<uint64_t> wide_constants;
  std::optional<uint64_t> own_address_taken_at;
  bool is_exact = true;  // instructions fill it from end to end
};

// The code that the toolchain's start files added, which has no FDEs.
std::vector<Range> start_file_code(const Shape& shape) {
  std::vector<Range> ranges;
  for (const Section& section : shape.sections()) {
    if ((section.header.sh_flags & SHF_EXECINSTR) == 0) continue;
    const Range whole = range_of(section);
    const Bytes code = shape.elf().bytes_at(whole.start.value, whole.size());
    const Range found = arch::find_start_file_code(code);
    ranges.push_back({whole.start + found.start.value, whole.start + found.end.value});
  }
  return ranges;
}

class CodeScanner {
 public:
  CodeScanner(const Shape& shape, References& found) : shape_(shape), found_(found) {}

  void scan(const Stretch& stretch) {
    const Decoded decoded = decode(stretch);
    const auto points_inside = [&](const arch::RelativeOperand& operand) {
      return operand.target - stretch.start - 1 < stretch.code.size() - 1;
    };
    // A function that points into itself may hold a table, which could hide an instruction.
    if (!stretch.has_fde || !decoded.is_exact ||
        std::ranges::any_of(decoded.operands, points_inside))
      if (const auto field = find_possible_operand(stretch, decoded))
        fail("the bytes at {:#x} could refer to its data, and are not certain to be code", *field);
    refuse_got_base(stretch, decoded);
    if (found_.guess.empty()) note_guesses(stretch, decoded);
    for (const arch::RelativeOperand& operand : decoded.operands) {
      if (operand.takes_address()) found_.pointers.push_back(operand.target);
      // What does not decode may be a table, whose bytes point anywhere. An instruction that takes
      // an address seldom is one.
      if (decoded.is_exact || operand.takes_address())
        found_.add({operand.field, 4, part_of(operand)});
    }
  }

 private:
  Decoded decode(const Stretch& stretch) {
    Decoded decoded;
    taken_.fill(std::nullopt);
    for (size_t at = 0; at < stretch.code.size();) {
      if (const size_t zeros = stretch.has_fde ? 0 : arch::zero_padding_size(stretch.code, at);
          zeros != 0) {
        at += zeros;
        continue;
      }
      const arch::Instruction found = decoder_.decode(stretch.code.subspan(at));
      const size_t size = found.size;
      if (size == 0) {
        decoded.is_exact = false;
        ++at;
        continue;
      }
      const Bytes instruction = stretch.code.subspan(at, size);
      const uint64_t address = stretch.start + at;
      if (found.has_relative_operand()) {
        const arch::RelativeOperand operand = arch::read_operand(instruction, address, found);
        if (operand.takes_address()) taken_[operand.destination] = operand.target;
        decoded.operands.push_back(operand);
      } else if (const auto constant = arch::wide_constant(instruction)) {
        decoded.wide_constants.push_back(*constant);
      } else if (arch::pushes_own_address(instruction)) {
        decoded.own_address_taken_at = address;
      } else if (!stretch.has_fde) {
        refuse_displacement(instruction, address);
      }
      at += size;
    }
    return decoded;
  }

  Part part_of(const arch::RelativeOperand& operand) const {
    if (operand.takes_address()) return shape_.part_of_pointer(operand.target, operand.field);
    if (operand.target > shape_.cut().data.end.value)
      fail("the operand at {:#x} points outside its segments", operand.field);
    return shape_.part_of(operand.target);
  }

  // Bytes that would reach a part that moves, and that decoding did not show to be an operand.
  std::optional<uint64_t> find_possible_operand(const Stretch& stretch,
                                                const Decoded& decoded) const {
    arch::OperandSearch search(stretch.code, stretch.start);
    while (const auto operand = search.next()) {
      if (!shape_.moves(operand->first_target) && !shape_.moves(operand->last_target)) continue;
      const uint64_t field = operand->field;
      if (!decoded.is_exact ||
          !std::ranges::binary_search(decoded.operands, field, {}, &arch::RelativeOperand::field))
        return field;
    }
    return std::nullopt;
  }

  void note_guesses(const Stretch& stretch, const Decoded& decoded) {
    if (const auto field = find_possible_operand(stretch, decoded))
      found_.note_guess("the bytes at {:#x} could be an operand that decoding missed", *field);
    if (decoded.own_address_taken_at)
      found_.note_guess("the code at {:#x} takes its own address", *decoded.own_address_taken_at);
    for (const arch::RelativeOperand& operand : decoded.operands) {
      const auto holds_it = [&](Range range) { return range.contains({operand.field}); };
      if (stretch.is_plt || std::ranges::any_of(start_file_code_, holds_it)) continue;
      if (operand.takes_address())
        found_.note_guess("the address taken at {:#x} does not say which object it is for",
                          operand.field);
      else if (shape_.is_in_instructions(operand.target))
        found_.note_guess("the operand at {:#x} reads a table in the code", operand.field);
      else if (!stretch.has_fde)
        found_.note_guess("the operand at {:#x} lies in no known function", operand.field);
    }
  }

  // The medium and large code models reach data by constant offsets from the GOT. The first takes
  // its address; the second adds a 64-bit constant to an address in the function.
  void refuse_got_base(const Stretch& stretch, const Decoded& decoded) const {
    for (const arch::RelativeOperand& operand : decoded.operands) {
      // Where the GOT follows .data, the start files take its address as the end of an empty table.
      const bool ends_data = !stretch.has_fde && shape_.is_in_object(operand.target - 1) &&
                             is_got_base(operand.target);
      if (!operand.takes_address() || ends_data) continue;
      const auto leads_to_got = [&](uint64_t constant) {
        return is_got_base(operand.target + constant);
      };
      const bool is_local = operand.target - stretch.start < stretch.code.size();
      if (leads_to_got(0) ||
          (is_local && std::ranges::any_of(decoded.wide_constants, leads_to_got)))
        fail("the code at {:#x} takes the address of the GOT (a medium or large code model)",
             operand.field);
    }
  }

  bool is_got_base(uint64_t address) const {
    if (const auto base = shape_.elf().dynamic_value(DT_PLTGOT)) return address == *base;
    const Range got = shape_.global_offset_table();
    return address == got.start.value || address == got.end.value - 24 ||
           (address == got.end.value && !shape_.is_in_object(address));
  }

  // Assembly may take one address and reach other sections by their distance from it.
  void refuse_displacement(Bytes instruction, uint64_t address) {
    if (std::ranges::none_of(taken_, [](const auto& taken) { return taken.has_value(); })) return;
    const arch::Displacement displacement = decoder_.displacement(instruction);
    for (const int number : {displacement.base, displacement.index}) {
      if (number == arch::no_register || !taken_[number]) continue;
      const uint64_t sum = *taken_[number] + displacement.value;
      if (shape_.part_of(sum) != shape_.part_of(*taken_[number]) && shape_.is_in_object(sum))
        fail("the code at {:#x} adds the distance between its code and its data", address);
    }
  }

  const Shape& shape_;
  References& found_;
  const std::vector<Range> start_file_code_ = start_file_code(shape_);
  arch::Decoder decoder_;
  // The address that was last taken into each register.
  std::array<std::optional<uint64_t>, arch::max_registers> taken_;
};

// Entries count from the table's start, or each from itself.
template <typename Entry>
bool looks_like_crossing_offsets(const Shape& shape, uint64_t table) {
  const Elf64_Phdr* segment = shape.elf().segment_at(table);
  if (table % 4 != 0 || segment == nullptr ||
      table + 2 * sizeof(Entry) > segment->p_vaddr + segment->p_filesz)
    return false;
  const Bytes entries = shape.elf().bytes_from(table);
  const auto crosses = [&](uint64_t target) {
    // An object is in RELRO because it holds pointers, so it is aligned as they are.
    const Part part = shape.part_of(target);
    return part != shape.part_of(table) && shape.is_in_object(target) &&
           (part != Part::relro || target % sizeof(uint64_t) == 0);
  };
  const uint64_t second = table + load<Entry>(entries, sizeof(Entry));
  return crosses(table + load<Entry>(entries)) &&
         (crosses(second) || crosses(second + sizeof(Entry)));
}

}  // namespace

void find_code_references(const Shape& shape, std::span<const Section> sections,
                          References& found) {
  const std::vector<FunctionRange> functions = function_ranges(shape.elf());
  CodeScanner scanner(shape, found);
  for (const Section& section : sections) {
    const Range range = range_of(section);
    uint64_t done = range.start.value;
    const auto scan_to = [&](uint64_t end, bool has_fde) {
      if (end > done)
        scanner.scan({done, shape.elf().bytes_at(done, end - done), has_fde, is_plt(section)});
      done = end;
    };
    for (const auto [start, end] : functions) {
      if (start < done || end > range.end.value) continue;
      scan_to(start, false);
      scan_to(end, true);
    }
    scan_to(range.end.value, false);
  }
}

void refuse_offset_tables(const Shape& shape, const References& found) {
  for (const uint64_t table : found.pointers)
    if (shape.is_in_object(table) && !std::ranges::binary_search(found.relocated, table) &&
        (looks_like_crossing_offsets<int32_t>(shape, table) ||
         looks_like_crossing_offsets<int64_t>(shape, table)))
      fail("the table at {:#x} could hold offsets between its code and its data", table);
}

}  // namespace omos
