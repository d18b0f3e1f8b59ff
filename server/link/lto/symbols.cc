// Reads the symbol tables of GCC's LTO objects and of LLVM bitcode, without either compiler.
#include <array>

#include "server/link/lto/lto.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr std::string_view bitcode_magic = "BC\xc0\xde";
constexpr std::string_view wrapper_magic = "\xde\xc0\x17\x0b";

// LLVM's bitstream, whose fields start at the lowest bit.
class BitReader {
 public:
  explicit BitReader(Bytes bytes) : bytes_(bytes) {}
  uint64_t remaining_bytes() const { return bytes_.size() - position_ / 8; }

  uint64_t fixed(unsigned width) {
    uint64_t value = 0;
    for (unsigned bit = 0; bit < width; ++bit, ++position_)
      value |= uint64_t{load<uint8_t>(bytes_, position_ / 8) >> position_ % 8 & 1U} << bit;
    return value;
  }

  // In chunks whose top bit says that another follows.
  uint64_t variable(unsigned width) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += width - 1) {
      value |= fixed(width - 1) << shift;
      if (fixed(1) == 0) return value;
    }
    fail("a number in the bitcode is too long");
  }

  void align() { position_ = align_up(position_, 32); }
  Bytes take(uint64_t size) {
    const Bytes taken = slice(bytes_, position_ / 8, size);
    position_ += size * 8;
    return taken;
  }

 private:
  Bytes bytes_;
  uint64_t position_ = 0;
};

// Such a block defines one abbreviation, [literal, blob], and has one record that uses it.
Bytes blob_of(Bytes block, uint64_t id_width) {
  constexpr uint64_t define_abbreviation = 2;
  constexpr uint64_t first_abbreviation = 4;
  constexpr uint64_t blob_operand = 5 << 1;
  BitReader reader(block);
  if (id_width > 32 || reader.fixed(id_width) != define_abbreviation || reader.variable(5) != 2 ||
      reader.fixed(1) != 1 || reader.variable(8) != 1 || reader.fixed(4) != blob_operand ||
      reader.fixed(id_width) != first_abbreviation)
    fail("a table in the bitcode has an unknown form");
  const uint64_t size = reader.variable(6);
  reader.align();
  return reader.take(size);
}

// The symbol table is made of 32-bit words; a string or an array in it is an offset and a size.
struct BitcodeRange {
  uint32_t offset;
  uint32_t size;
};

struct BitcodeTables {
  explicit BitcodeTables(Bytes bytes) {
    constexpr uint64_t enter_block = 1;
    constexpr uint64_t string_block = 23;
    constexpr uint64_t symbol_block = 25;
    if (text_of(bytes).starts_with(wrapper_magic)) {
      const auto body = load<BitcodeRange>(bytes, 8);
      bytes = slice(bytes, body.offset, body.size);
    }
    BitReader reader(bytes);
    reader.take(bitcode_magic.size());
    while (reader.remaining_bytes() >= 8 && reader.fixed(2) == enter_block) {
      const uint64_t id = reader.variable(8);
      const uint64_t id_width = reader.variable(4);
      reader.align();
      const Bytes block = reader.take(reader.fixed(32) * 4);
      if (id == string_block) strings = blob_of(block, id_width);
      if (id == symbol_block) symbols = blob_of(block, id_width);
    }
  }

  std::string_view text(BitcodeRange extent) const {
    return text_of(slice(strings, extent.offset, extent.size));
  }

  Bytes symbols;
  Bytes strings;
};

struct BitcodeHeader {
  uint32_t version;
  BitcodeRange producer;
  BitcodeRange modules;
  BitcodeRange comdats;
  BitcodeRange symbols;
};

struct BitcodeSymbol {
  static constexpr uint32_t undefined = 1 << 3;
  static constexpr uint32_t weak = 1 << 4;
  static constexpr uint32_t common = 1 << 5;
  static constexpr uint32_t global = 1 << 10;
  static constexpr uint32_t internal_to_llvm = 1 << 11;
  BitcodeRange name;
  BitcodeRange ir_name;
  uint32_t comdat;
  uint32_t flags;  // the lowest two bits are the visibility
};

std::string_view take_string(Bytes& bytes) {
  const size_t size = text_of(bytes).find('\0');
  if (size == std::string_view::npos) fail("its LTO symbol table is cut short");
  const std::string_view text = text_of(bytes.first(size));
  bytes = bytes.subspan(size + 1);
  return text;
}

}  // namespace

bool is_bitcode(Bytes bytes) {
  return text_of(bytes).starts_with(bitcode_magic) || text_of(bytes).starts_with(wrapper_magic);
}

bool is_slim_lto(const ObjectFile& file) {
  for (size_t index = file.first_global; index < file.elf_symbols.size(); ++index)
    if (const Elf64_Sym symbol = file.elf_symbols[index];
        is_common(symbol) && file.strings.at(symbol.st_name) == "__gnu_lto_slim")
      return true;
  return false;
}

std::optional<std::vector<LtoSymbol>> bitcode_symbols(Bytes bytes) {
  constexpr std::array<uint8_t, 4> visibilities{STV_DEFAULT, STV_HIDDEN, STV_PROTECTED};
  const BitcodeTables tables(bytes);
  if (tables.symbols.empty()) return std::nullopt;
  const BitcodeRange extent = load<BitcodeHeader>(tables.symbols).symbols;
  const RecordArray<BitcodeSymbol> table(
      slice(tables.symbols, extent.offset, extent.size * sizeof(BitcodeSymbol)));
  std::vector<LtoSymbol> symbols;
  for (size_t index = 0; index < table.size(); ++index) {
    const BitcodeSymbol raw = table[index];
    const auto has = [&](uint32_t flag) { return (raw.flags & flag) != 0; };
    if (!has(BitcodeSymbol::global) || has(BitcodeSymbol::internal_to_llvm)) continue;
    const bool defined = !has(BitcodeSymbol::undefined);
    symbols.push_back({tables.text(raw.name), defined,
                       has(BitcodeSymbol::weak) || (defined && raw.comdat != no_index),
                       has(BitcodeSymbol::common), visibilities[raw.flags & 3]});
  }
  return symbols;
}

std::string bitcode_major_version(Bytes bytes) {
  const BitcodeTables tables(bytes);
  if (tables.symbols.empty()) return {};
  std::string_view producer = tables.text(load<BitcodeHeader>(tables.symbols).producer);
  producer.remove_prefix(std::min(producer.find_first_of("0123456789"), producer.size()));
  return std::string(producer.substr(0, producer.find_first_not_of("0123456789")));
}

// An entry is two strings, the name and its COMDAT group, then a kind, a visibility, an 8-byte size
// and a 4-byte slot. Kinds and visibilities are numbered as in the linker plugin interface.
std::vector<LtoSymbol> gcc_lto_symbols(const ElfFile& elf) {
  enum GccSymbolKind : uint8_t { strong, weak, undefined, weak_undefined, common };
  constexpr std::array<uint8_t, 4> visibilities{STV_DEFAULT, STV_PROTECTED, STV_HIDDEN, STV_HIDDEN};
  constexpr std::string_view prefix = ".gnu.lto_.symtab.";
  constexpr size_t tail_size = 14;
  std::vector<LtoSymbol> symbols;
  for (size_t index = 1; index < elf.sections.size(); ++index) {
    const std::string_view section = elf.name(elf.sections[index]);
    if (!section.starts_with(prefix)) continue;
    for (Bytes rest = elf.contents(elf.sections[index]); !rest.empty();) {
      const std::string_view name = take_string(rest);
      const bool in_group = !take_string(rest).empty();
      const Bytes tail = slice(rest, 0, tail_size);
      rest = rest.subspan(tail_size);
      const bool defined = tail[0] != undefined && tail[0] != weak_undefined;
      symbols.push_back({name, defined,
                         tail[0] == weak || tail[0] == weak_undefined || (defined && in_group),
                         tail[0] == common, visibilities[tail[1] & 3], load<uint32_t>(tail, 10),
                         section.substr(prefix.size())});
    }
  }
  return symbols;
}

}  // namespace omos::linker
