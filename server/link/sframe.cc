// Merges the inputs' .sframe sections, the compact tables by which profilers walk the stack.
//
// A section is a header, a table of functions, and their rows, which say how to find the caller's
// frame from each address on. Versions 1 and 2 differ only in the size of a function's entry.
#include <algorithm>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

struct SframeHeader {
  static constexpr uint16_t magic_number = 0xdee2;
  static constexpr uint8_t sorted = 1;
  static constexpr uint8_t keeps_frame_pointer = 2;
  static constexpr uint8_t start_is_relative_to_field = 4;  // and not to the section
  size_t entry_size() const { return version == 1 ? 17 : 20; }

  uint16_t magic;
  uint8_t version;
  uint8_t flags;
  std::array<uint8_t, 3> abi;
  uint8_t auxiliary_size;
  uint32_t function_count;
  uint32_t row_count;
  uint32_t rows_size;
  uint32_t functions_offset;  // these two count from the end of the header
  uint32_t rows_offset;
};

// The offsets of the fields of a function's entry, which opens with the function's address.
constexpr size_t first_row_field = 8;
constexpr size_t row_count_field = 12;
constexpr size_t info_field = 16;

struct DescribedFunction {
  uint64_t address() const { return code->address() + offset; }
  const InputSection* code;
  uint64_t offset;
  Bytes entry;
  Bytes rows;
};

// A row is an address, whose size the function's entry gives, a byte, and the offsets that it
// counts.
Bytes rows_of(Bytes entry, Bytes all_rows) {
  const uint64_t first = load<uint32_t>(entry, first_row_field);
  uint64_t end = first;
  for (auto count = load<uint32_t>(entry, row_count_field); count > 0; --count) {
    end += 1U << (entry[info_field] & 3);
    const auto info = load<uint8_t>(all_rows, end);
    end += 1 + ((info >> 1 & 15) << (info >> 5 & 3));
  }
  return slice(all_rows, first, end - first);
}

void read_functions(const InputSection& section, const SframeHeader& header,
                    std::vector<DescribedFunction>& functions) {
  const Bytes bytes(section.data, section.size);
  const uint64_t body = sizeof header + header.auxiliary_size;
  const Bytes rows = slice(bytes, body + header.rows_offset, header.rows_size);
  const ObjectFile& file = *section.file;
  for (const Elf64_Rela relocation : section.relocations) {
    // By the file's own symbol: the name may have come to mean another file's code.
    const size_t index = ELF64_R_SYM(relocation.r_info);
    const Elf64_Sym symbol = file.elf_symbols.at(index, "symbol");
    const uint32_t home = file.section_index(index, symbol);
    const InputSection* code = file.section_at[home];
    if (code == nullptr || !code->alive || code->file != &file || code->index != home ||
        code->output == nullptr)
      continue;
    const Bytes entry = slice(bytes, relocation.r_offset, header.entry_size());
    functions.push_back({code, symbol.st_value + relocation.r_addend, entry, rows_of(entry, rows)});
  }
}

void write_table(SframeHeader header, std::vector<DescribedFunction> functions, uint64_t address,
                 uint8_t* out) {
  std::ranges::stable_sort(functions, {}, &DescribedFunction::address);
  store_unaligned(out, header);
  uint8_t* entry = out + sizeof header;
  uint8_t* const rows = entry + header.rows_offset;
  uint32_t next_row = 0;
  for (const DescribedFunction& function : functions) {
    const bool from_field = (header.flags & SframeHeader::start_is_relative_to_field) != 0;
    std::ranges::copy(function.entry, entry);
    store_unaligned<uint32_t>(entry, function.address() - address - (from_field ? entry - out : 0));
    store_unaligned(entry + first_row_field, next_row);
    std::ranges::copy(function.rows, rows + next_row);
    next_row += function.rows.size();
    entry += header.entry_size();
  }
}

}  // namespace

// The output has one such table, sorted by address, and without the functions that were dropped.
void make_sframe(Linker& linker) {
  std::optional<SframeHeader> merged;
  std::vector<DescribedFunction> functions;
  bool usable = true;
  for (const auto& file : linker.objects) {
    for (InputSection& section :
         file->has_sframe ? std::span(file->sections) : std::span<InputSection>()) {
      if (!section.is_sframe || !section.alive) continue;
      section.alive = false;
      if (section.size == 0 || !usable) continue;
      reading(file->name, [&] {
        const auto header = load<SframeHeader>({section.data, section.size});
        if (!merged) merged = header;
        usable = header.magic == SframeHeader::magic_number &&
                 (header.version == 1 || header.version == 2) &&
                 header.version == merged->version && header.abi == merged->abi;
        merged->flags &= header.flags | ~SframeHeader::keeps_frame_pointer;
        if (usable) read_functions(section, header, functions);
      });
      if (!usable)
        linker.complain(
            Severity::warning,
            fmt::format(
                "{}: its .sframe is of an unknown or a different version, so the output has none",
                file->name));
    }
  }
  if (!merged || !usable) return;
  SframeHeader header{merged->magic, merged->version,
                      static_cast<uint8_t>(merged->flags | SframeHeader::sorted), merged->abi};
  header.function_count = functions.size();
  header.rows_offset = functions.size() * header.entry_size();
  uint64_t rows_size = 0;
  for (const DescribedFunction& function : functions) {
    header.row_count += load<uint32_t>(function.entry, row_count_field);
    header.rows_size = rows_size += function.rows.size();
  }
  if (rows_size >> 31 != 0) fail(".sframe would exceed 2 GiB");
  OutputSection& output = linker.new_output(".sframe", SHT_PROGBITS, SHF_ALLOC, 8);
  linker.made.sframe = &output;
  output.append(sizeof header + header.rows_offset + rows_size,
                [header, &output, all = std::move(functions)](uint8_t* out) {
                  write_table(header, all, output.address, out);
                });
}

}  // namespace omos::linker
