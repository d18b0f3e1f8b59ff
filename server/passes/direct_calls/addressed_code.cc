// Collects addresses from symbols, stored pointers and operands.
#include "server/passes/direct_calls/addressed_code.h"

#include <algorithm>
#include <map>

#include "server/arch/operands.h"
#include "server/arch/relocations.h"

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

}  // namespace

AddressedCode::AddressedCode(const ElfModule& module, arch::Decoder& decoder)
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
  for (const DynamicSymbol& symbol : module_.definitions()) {
    if (symbol.section == SHN_ABS) continue;
    if (symbol.type == STT_OBJECT) note_data(symbol.value);
    if (symbol.type == STT_NOTYPE) note_pointer(symbol.value);
  }
}

// With DT_RELR a pointer's value stands in its own word. A fixed-address executable has no record
// of its pointers at all, and holds them in instructions too, in 32 bits.
void AddressedCode::note_stored_pointers() {
  for (const Elf64_Rela& relocation : module_.relocations()) {
    const auto kind = arch::relocation_kind(relocation);
    if (kind == arch::RelocationKind::relative) note_pointer(relocation.r_addend);
    if (kind != arch::RelocationKind::pointer || relocation.r_addend == 0) continue;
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
  Bytes code = module_.bytes_from(start);
  code = code.first(std::min(code.size(), end - start));
  std::map<size_t, std::vector<uint64_t>> targets_by_function;
  arch::OperandSearch search(code, start);
  while (const auto operand = search.next()) {
    const uint64_t target = operand->first_target;
    size_t reached = function_at(target);
    if (reached == no_function) reached = function_at(operand->last_target);
    if (reached == no_function) continue;
    if (!operand->takes_address || target != functions_[reached].start)
      targets_by_function[function_at(operand->address)].push_back(target);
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
    const arch::Instruction instruction = decoder_.decode(code);
    if (instruction.size == 0) return false;
    if (instruction.has_relative_operand()) {
      const arch::RelativeOperand operand = arch::read_operand(code, address, instruction);
      if (operand.takes_address())
        note_pointer(operand.target);
      else
        note_data(operand.target);
    }
    address += instruction.size;
    code = code.subspan(instruction.size);
  }
  return true;
}

}  // namespace omos
