// Collects addresses from symbols, stored pointers and operands.
#include "server/passes/direct_calls/addressed_code.h"

#include <emmintrin.h>

#include <algorithm>
#include <bit>
#include <map>

#include "server/arch/x86_64/address_operands.h"

namespace omos {
namespace {

// An executable segment may hold constants and tables too, whose bytes would pass for operands.
std::vector<FunctionRange> code_ranges(const ElfModule& module) {
  std::vector<FunctionRange> ranges;
  for (const auto& [name, header] : module.sections())
    if ((header.sh_flags & SHF_EXECINSTR) != 0 && header.sh_type == SHT_PROGBITS &&
        header.sh_size != 0 && module.segment_at(header.sh_addr) != nullptr)
      ranges.push_back({header.sh_addr, header.sh_addr + header.sh_size});
  if (!ranges.empty()) return ranges;
  for (const Elf64_Phdr& segment : module.segments())
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 && segment.p_filesz != 0)
      ranges.push_back({segment.p_vaddr, segment.p_vaddr + segment.p_filesz});
  return ranges;
}

// The first position from `at` on whose byte could be the ModRM of a RIP-relative operand,
// 00xxx101. Code can be a hundred megabytes long, so this tests sixteen bytes at a time.
size_t next_rip_modrm(Bytes code, size_t at) {
  for (; at + sizeof(__m128i) <= code.size(); at += sizeof(__m128i)) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&code[at]));
    const __m128i modes = _mm_and_si128(bytes, _mm_set1_epi8('\xc7'));
    if (const unsigned found = _mm_movemask_epi8(_mm_cmpeq_epi8(modes, _mm_set1_epi8(5))))
      return at + std::countr_zero(found);
  }
  return at;
}

}  // namespace

AddressedCode::AddressedCode(const ElfModule& module, x86_64::Decoder& decoder)
    : module_(module), decoder_(decoder), functions_(function_ranges(module)) {
  if (functions_.empty()) return;
  for (const FunctionRange& function : functions_) data_starts_.push_back(function.end);
  note_symbols();
  note_stored_pointers();
  for (const auto [start, end] : code_ranges(module)) note_operands(start, end);
}

bool AddressedCode::may_be_data(uint64_t address) const {
  const size_t function = function_at(address);
  return function != no_function && address >= data_starts_[function];
}

size_t AddressedCode::function_at(uint64_t address) const {
  if (functions_.empty() || address < functions_.front().start || address >= functions_.back().end)
    return no_function;
  const auto function = std::ranges::upper_bound(functions_, address, {}, &FunctionRange::end);
  return function->start <= address ? function - functions_.begin() : no_function;
}

void AddressedCode::note_data(uint64_t address) {
  if (const size_t function = function_at(address); function != no_function)
    data_starts_[function] = std::min(data_starts_[function], address);
}

// A pointer to a function's first byte is there to call it.
void AddressedCode::note_pointer(uint64_t address) {
  const size_t function = function_at(address);
  if (function != no_function && functions_[function].start != address) note_data(address);
}

void AddressedCode::note_symbols() {
  for (const DynamicSymbol& symbol : module_.symbols()) {
    if (!symbol.is_defined() || symbol.section == SHN_ABS) continue;
    if (symbol.type == STT_OBJECT) note_data(symbol.value);
    if (symbol.type == STT_NOTYPE) note_pointer(symbol.value);
  }
}

// With DT_RELR a pointer's value stands in its own word. A fixed-address executable has no record
// of its pointers at all, and holds them in instructions too, in 32 bits.
void AddressedCode::note_stored_pointers() {
  for (const Elf64_Rela& relocation : module_.relocations()) {
    const uint32_t type = ELF64_R_TYPE(relocation.r_info);
    if (type == R_X86_64_RELATIVE) note_pointer(relocation.r_addend);
    if (type != R_X86_64_64 || relocation.r_addend == 0) continue;
    const DynamicSymbol symbol = module_.symbol(ELF64_R_SYM(relocation.r_info));
    if (symbol.is_defined()) note_pointer(symbol.value + relocation.r_addend);
  }
  for (const Elf64_Phdr& segment : module_.segments()) {
    if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
    const Bytes bytes = module_.bytes_at(segment.p_vaddr, segment.p_filesz);
    if (module_.header().e_type == ET_EXEC)
      for (size_t at = 0; at + 4 <= bytes.size(); ++at) note_pointer(load<uint32_t>(bytes, at));
    else if ((segment.p_flags & PF_W) != 0 && module_.dynamic_value(DT_RELR))
      for (size_t at = -segment.p_vaddr % 8; at + 8 <= bytes.size(); at += 8)
        note_pointer(load<uint64_t>(bytes, at));
  }
}

// Few bytes could be an operand that points into code, so only the functions that hold some are
// decoded. Where that is not possible, the bytes count as an operand.
void AddressedCode::note_operands(uint64_t start, uint64_t end) {
  constexpr uint8_t lea_opcode = 0x8d;
  Bytes code = module_.bytes_from(start);
  code = code.first(std::min(code.size(), end - start));
  std::map<size_t, std::vector<uint64_t>> targets_by_function;
  for (size_t at = 1; at < code.size(); at = next_rip_modrm(code, at + 1)) {
    const auto offset = x86_64::possible_rip_target(code, at);
    if (!offset) continue;
    const uint64_t target = start + *offset;
    size_t reached = function_at(target);
    if (reached == no_function) reached = function_at(target + x86_64::longest_immediate);
    if (reached == no_function) continue;
    if (code[at - 1] != lea_opcode || target != functions_[reached].start)
      targets_by_function[function_at(start + at)].push_back(target);
  }
  for (const auto& [function, targets] : targets_by_function)
    if (function == no_function || !note_operands_by_decoding(function))
      for (const uint64_t target : targets) note_data(target);
}

// False unless the function decodes from end to end.
bool AddressedCode::note_operands_by_decoding(size_t function) {
  auto [address, end] = functions_[function];
  Bytes code = module_.bytes_from(address);
  if (code.size() < end - address) return false;
  for (code = code.first(end - address); !code.empty();) {
    const auto [size, rip_offset] = decoder_.decode(code);
    if (size == 0) return false;
    address += size;
    if (rip_offset != 0) {
      const uint64_t target = address + load<int32_t>(code, rip_offset);
      if (x86_64::lea_destination(code, rip_offset) == x86_64::no_register)
        note_data(target);
      else
        note_pointer(target);
    }
    code = code.subspan(size);
  }
  return true;
}

}  // namespace omos
