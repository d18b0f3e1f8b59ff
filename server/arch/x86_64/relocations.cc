// The relocation types of the x86-64 ABI.
#include "server/arch/relocations.h"

#include <array>

#include "base/error.h"

namespace omos::arch {
namespace {

using enum RelocationKind;

struct RelocationRow {
  uint8_t type = 0;
  RelocationKind kind = unknown;
  uint8_t size = 0;
};

// Where a kind has several types, the one for ld.so comes first.
constexpr RelocationRow rows[] = {
    {R_X86_64_NONE, none, 0},
    {R_X86_64_RELATIVE, relative, 8},
    {R_X86_64_RELATIVE64, relative, 8},
    {R_X86_64_IRELATIVE, ifunc, 8},
    {R_X86_64_64, pointer, 8},
    {R_X86_64_32, narrow_address, 4},
    {R_X86_64_GLOB_DAT, got_slot, 8},
    {R_X86_64_JUMP_SLOT, plt_slot, 8},
    {R_X86_64_COPY, copy, 0},
    {R_X86_64_SIZE64, symbol_size, 8},
    {R_X86_64_SIZE32, symbol_size, 4},
    {R_X86_64_PC32, distance, 4},
    {R_X86_64_PLT32, distance, 4},
    {R_X86_64_PC64, distance, 8},
    {R_X86_64_DTPMOD64, tls_module, 8},
    {R_X86_64_DTPOFF64, tls_block_offset, 8},
    {R_X86_64_DTPOFF32, tls_block_offset, 4},
    {R_X86_64_TPOFF64, tls_thread_offset, 8},
    {R_X86_64_TLSDESC, tls_descriptor, 16},
    {R_X86_64_GOTPCREL, distance_to_slot, 4},
    {R_X86_64_GOTPCRELX, distance_to_slot, 4},
    {R_X86_64_REX_GOTPCRELX, distance_to_slot, 4},
    {R_X86_64_GOTTPOFF, distance_to_slot, 4},
    {R_X86_64_TLSGD, distance_to_slot, 4},
    {R_X86_64_TLSLD, distance_to_slot, 4},
    {R_X86_64_GOTPC32_TLSDESC, distance_to_slot, 4},
    {R_X86_64_TLSDESC_CALL, marker, 0},
};

constexpr auto rows_by_type = [] {
  std::array<RelocationRow, R_X86_64_NUM> table;
  for (const RelocationRow& row : rows) table[row.type] = row;
  return table;
}();

RelocationRow row_of(uint32_t type) {
  return type < rows_by_type.size() ? rows_by_type[type] : RelocationRow{};
}

}  // namespace

RelocationKind relocation_kind(uint32_t type) { return row_of(type).kind; }

int relocation_size(const Elf64_Rela& relocation) {
  return row_of(ELF64_R_TYPE(relocation.r_info)).size;
}

uint32_t relocation_type(RelocationKind kind) {
  for (const RelocationRow& row : rows)
    if (row.kind == kind) return row.type;
  fail("x86-64 has no relocation of kind {}", static_cast<int>(kind));
}

}  // namespace omos::arch
