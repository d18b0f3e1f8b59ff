// Sorts what capstone decodes into the interpreter's opcodes. All that is not named is unknown.
#include "server/arch/x86_64/operation.h"

#include <algorithm>

#include "base/error.h"

namespace omos::arch {
namespace {

using Kind = Operand::Kind;

// Lists of mnemonics have a space at each end.
bool is_listed(std::string_view list, std::string_view name) {
  for (size_t at = list.find(name); at != std::string_view::npos; at = list.find(name, at + 1))
    if (at != 0 && list[at - 1] == ' ' && list[at + name.size()] == ' ') return true;
  return false;
}

// The VEX forms of vector instructions are looked up without their "v".
constexpr std::pair<Opcode, std::string_view> mnemonics[] = {
    {Opcode::nothing,
     " nop endbr64 pause cld lfence mfence sfence zeroupper prefetcht0 prefetcht1 prefetcht2 "
     "prefetchnta prefetchw "},
    {Opcode::read_timer, " rdtsc rdtscp "},
    {Opcode::read_random, " rdrand rdseed "},
    {Opcode::move, " mov movabs movzx "},
    {Opcode::move_signed, " movsx movsxd "},
    {Opcode::load_address, " lea "},
    {Opcode::exchange, " xchg "},
    {Opcode::push, " push "},
    {Opcode::pop, " pop "},
    {Opcode::leave, " leave "},
    {Opcode::jump, " jmp "},
    {Opcode::call, " call "},
    {Opcode::ret, " ret "},
    {Opcode::system_call, " syscall "},
    {Opcode::add, " add "},
    {Opcode::subtract, " sub "},
    {Opcode::compare, " cmp "},
    {Opcode::increment, " inc "},
    {Opcode::decrement, " dec "},
    {Opcode::negate, " neg "},
    {Opcode::exchange_add, " xadd "},
    {Opcode::compare_exchange, " cmpxchg "},
    {Opcode::bit_and, " and "},
    {Opcode::bit_or, " or "},
    {Opcode::bit_xor, " xor "},
    {Opcode::bit_not, " not "},
    {Opcode::test, " test "},
    {Opcode::shift_left, " shl sal "},
    {Opcode::shift_right, " shr "},
    {Opcode::shift_right_signed, " sar "},
    {Opcode::rotate_left, " rol "},
    {Opcode::rotate_right, " ror "},
    {Opcode::multiply_wide, " mul "},
    {Opcode::multiply_wide_signed, " imul "},
    {Opcode::divide, " div "},
    {Opcode::divide_signed, " idiv "},
    {Opcode::extend_rax, " cwde cdqe "},
    {Opcode::extend_into_rdx, " cdq cqo "},
    {Opcode::cpuid, " cpuid "},
    {Opcode::read_xcr0, " xgetbv "},
    {Opcode::store_mxcsr, " stmxcsr "},
    {Opcode::store_x87_modes, " fnstcw "},
    {Opcode::add_lanes, " paddq "},
    {Opcode::subtract_lanes, " psubq "},
    {Opcode::rearrange,
     " movaps movapd movups movupd movdqa movdqu lddqu movd movq movss movsd movlps movlpd movhps "
     "movhpd movlhps movhlps movddup movshdup movsldup shufps shufpd pshufd pshuflw pshufhw "
     "unpcklps unpcklpd unpckhps unpckhpd punpcklbw punpcklwd punpckldq punpcklqdq punpckhbw "
     "punpckhwd punpckhdq punpckhqdq pinsrb pinsrw pinsrd pinsrq pextrb pextrw pextrd pextrq "
     "palignr pslldq psrldq pblendw blendps blendpd insertps extractps "},
};

// Instructions on general registers that the host computes, by what they do with the first operand.
constexpr std::string_view updating = " adc sbb bswap bts btr btc shld shrd imul crc32 bsf bsr ";
constexpr std::string_view overwriting =
    " popcnt lzcnt tzcnt andn blsi blsr blsmsk bzhi bextr pdep pext shlx shrx sarx rorx ";
constexpr std::string_view only_reading = " bt comiss comisd ucomiss ucomisd ptest ";
// These leave all flags alone, or may.
constexpr std::string_view keeping_flags = " bswap shld shrd crc32 pdep pext shlx shrx sarx rorx ";
// These have operands that capstone does not list.
constexpr std::string_view with_hidden_operands =
    " pcmpestri pcmpestrm pcmpistri pcmpistrm maskmovdqu maskmovps maskmovpd pmaskmovd pmaskmovq "
    "blendvps blendvpd pblendvb sha256rnds2 ";
// With both sources the same register, the result does not depend on it.
constexpr std::string_view cancelling = " sbb pxor xorps xorpd pcmpeqb pcmpeqw pcmpeqd pcmpeqq ";

bool is_vex(const cs_x86& x86) { return x86.opcode[0] == 0xc4 || x86.opcode[0] == 0xc5; }

std::string_view without_v(std::string_view name) { return name.substr(name.starts_with('v')); }

Opcode opcode_named(std::string_view name) {
  for (const auto& [opcode, list] : mnemonics)
    if (is_listed(list, without_v(name))) return opcode;
  return Opcode::unknown;
}

std::vector<Operand> register_table() {
  constexpr x86_reg first_eight[][4] = {{X86_REG_AL, X86_REG_AX, X86_REG_EAX, X86_REG_RAX},
                                        {X86_REG_CL, X86_REG_CX, X86_REG_ECX, X86_REG_RCX},
                                        {X86_REG_DL, X86_REG_DX, X86_REG_EDX, X86_REG_RDX},
                                        {X86_REG_BL, X86_REG_BX, X86_REG_EBX, X86_REG_RBX},
                                        {X86_REG_SPL, X86_REG_SP, X86_REG_ESP, X86_REG_RSP},
                                        {X86_REG_BPL, X86_REG_BP, X86_REG_EBP, X86_REG_RBP},
                                        {X86_REG_SIL, X86_REG_SI, X86_REG_ESI, X86_REG_RSI},
                                        {X86_REG_DIL, X86_REG_DI, X86_REG_EDI, X86_REG_RDI}};
  constexpr x86_reg ninth[] = {X86_REG_R8B, X86_REG_R8W, X86_REG_R8D, X86_REG_R8};
  constexpr x86_reg high_bytes[] = {X86_REG_AH, X86_REG_CH, X86_REG_DH, X86_REG_BH};
  std::vector<Operand> table(X86_REG_ENDING);
  for (int8_t number = 0; number < 16; ++number) {
    for (int width = 0; width < 4; ++width)
      table[number < 8 ? first_eight[number][width] : ninth[width] + number - 8] = {
          Kind::general, static_cast<uint8_t>(1 << width), number};
    if (number < 4) table[high_bytes[number]] = {Kind::high_byte, 1, number};
    table[X86_REG_XMM0 + number] = {Kind::vector, 16, number};
  }
  return table;
}

bool has_kind(const Operation& operation, Kind kind) {
  return std::ranges::count(operation.operands, kind, &Operand::kind) != 0;
}

// The instruction, with its memory operand at a 32-bit distance from %rip that is yet to be set.
HostInstruction for_host(const cs_insn& instruction, bool has_memory_operand) {
  const std::string_view whole = text_of({instruction.bytes, instruction.size});
  if (!has_memory_operand) return {std::string(whole)};
  const size_t position = instruction.detail->x86.encoding.modrm_offset;
  const uint8_t modrm = whole.at(position);
  const bool has_sib = (modrm & 7) == 4;
  const bool has_no_base = modrm < 0x40 && ((has_sib ? whole.at(position + 1) : modrm) & 7) == 5;
  const size_t displacement = has_no_base || modrm >= 0x80 ? 4 : modrm >> 6;
  std::string code(whole.substr(0, position));
  if (const size_t fs = code.find('\x64'); fs < code.find_first_not_of("\x64\x66\xf0\xf2\xf3"))
    code.erase(fs, 1);
  code += static_cast<char>((modrm & 0x38) | 5);
  const size_t field = code.size();
  code.append(4, '\0').append(whole.substr(position + 1 + has_sib + displacement));
  return {code, field};
}

}  // namespace

OperationDecoder::OperationDecoder(HostProcessor& host)
    : host_(host), registers_(register_table()), opcodes_(X86_INS_ENDING) {
  if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle_) != CS_ERR_OK)
    fail("capstone was built without x86-64");
  cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
  last_ = cs_malloc(handle_);
}

OperationDecoder::~OperationDecoder() {
  cs_free(last_, 1);
  cs_close(&handle_);
}

Operation OperationDecoder::decode(Address address, Bytes code) {
  Operation operation{.address = address, .name = "that capstone does not know"};
  const uint8_t* next = code.data();
  size_t left = code.size();
  if (!cs_disasm_iter(handle_, &next, &left, &address.value, last_)) return operation;
  operation.length = last_->size;
  operation.name = cs_insn_name(handle_, last_->id);
  Opcode& named = opcodes_[last_->id];
  if (named == Opcode::unknown) named = opcode_named(operation.name);
  operation.opcode = named;
  if (named == Opcode::nothing) return operation;
  if (read_operands(operation))
    classify(operation);
  else
    operation.opcode = Opcode::unknown;
  return operation;
}

// False if one is of a kind that the interpreter lacks, such as a register of 32 bytes.
bool OperationDecoder::read_operands(Operation& operation) const {
  const cs_x86& x86 = last_->detail->x86;
  for (size_t position = 0; position < x86.op_count; ++position) {
    const cs_x86_op& given = x86.operands[position];
    Operand operand{.kind = Kind::immediate, .size = given.size, .value = given.imm};
    if (given.type == X86_OP_REG) operand = registers_[given.reg];
    if (given.type == X86_OP_MEM) {
      const x86_op_mem& memory = given.mem;
      operand = {Kind::memory,
                 given.size,
                 registers_[memory.base].base,
                 registers_[memory.index].base,
                 static_cast<uint8_t>(memory.scale),
                 Operand::Area::any,
                 memory.disp};
      if (memory.base == X86_REG_RIP) {
        operand.area = Operand::Area::image;
        operand.value += static_cast<int64_t>(operation.address.value + operation.length);
      }
      if (memory.segment == X86_REG_FS) operand.area = Operand::Area::thread;
      if (x86.addr_size != 8 || memory.segment == X86_REG_GS || given.size > 16 ||
          registers_[memory.index].kind == Kind::vector ||
          (memory.index != X86_REG_INVALID && operand.index == no_base) ||
          (memory.segment == X86_REG_FS && memory.base == X86_REG_RIP))
        return false;
    }
    if (operand.kind == Kind::none) return false;
    if (position < operation.operands.size())
      operation.operands[position] = operand;
    else if (operand.kind != Kind::immediate)
      return false;
  }
  return x86.opcode[0] != 0x62;  // EVEX
}

// The families whose condition or element size is part of the opcode.
bool OperationDecoder::classify_by_encoding(Operation& operation) const {
  const cs_x86& x86 = last_->detail->x86;
  const bool is_escaped = x86.opcode[0] == 0x0f;
  const uint8_t code = x86.opcode[is_escaped ? 1 : 0];
  const std::string_view name = operation.name;
  operation.condition = code & 15;
  if (code >> 4 == (is_escaped ? 8 : 7) && name.starts_with('j')) {
    operation.opcode = Opcode::jump_if;
  } else if (is_escaped && code >> 4 == 4 && name.starts_with("cmov")) {
    operation.opcode = Opcode::move_if;
  } else if (is_escaped && code >> 4 == 9 && name.starts_with("set")) {
    operation.opcode = Opcode::set_if;
  } else if (!is_escaped && ((code | 1) == 0xa5 || (code | 1) == 0xab)) {
    operation.opcode = (code | 1) == 0xa5 ? Opcode::copy_string : Opcode::fill_string;
    operation.is_repeated = x86.prefix[0] == X86_PREFIX_REP;
    if (x86.prefix[0] == X86_PREFIX_REPNE) operation.opcode = Opcode::unknown;
  } else {
    return false;
  }
  return true;
}

void OperationDecoder::classify(Operation& operation) const {
  if (classify_by_encoding(operation)) return;
  const std::string_view name = operation.name;
  auto& [first, second, third] = operation.operands;
  switch (operation.opcode) {
    case Opcode::extend_rax:
    case Opcode::extend_into_rdx:
      first = {Kind::general, static_cast<uint8_t>(name == "cdqe" || name == "cqo" ? 8 : 4), rax};
      return;
    case Opcode::ret:
      if (first.kind != Kind::none) operation.opcode = Opcode::unknown;
      return;
    case Opcode::push:
    case Opcode::pop:
      if (first.size == 2) operation.opcode = Opcode::unknown;
      return;
    case Opcode::add_lanes:
    case Opcode::subtract_lanes:
      if (third.kind == Kind::none) operation.operands = {first, first, second};
      return;
    case Opcode::multiply_wide_signed:
      if (second.kind != Kind::none) classify_for_host(operation);
      return;
    case Opcode::rearrange:
    case Opcode::unknown:
      return classify_for_host(operation);
    default:
      return;
  }
}

void OperationDecoder::classify_for_host(Operation& operation) const {
  const cs_x86& x86 = last_->detail->x86;
  const std::string_view name = without_v(operation.name);
  const auto& [first, second, third] = operation.operands;
  const bool is_vector = has_kind(operation, Kind::vector) || name.starts_with("cvt");
  const bool has_memory_operand = has_kind(operation, Kind::memory);
  const bool is_bit_test = name.starts_with("bt");
  const bool is_possible =
      is_vector ? !is_listed(with_hidden_operands, name) && !name.starts_with("cvtpi")
                : is_listed(updating, name) || is_listed(overwriting, name) || name == "bt";
  const auto is_stack_pointer = [](const Operand& operand) {
    return operand.kind == Kind::general && operand.base == rsp;
  };
  // A bit's number in a register can lead beyond the operand.
  if (!is_possible || std::ranges::any_of(operation.operands, is_stack_pointer) ||
      (is_bit_test && first.kind == Kind::memory && second.kind != Kind::immediate) ||
      (has_memory_operand && x86.encoding.modrm_offset == 0)) {
    operation.opcode = Opcode::unknown;
    return;
  }
  operation.host_code = host_.prepare(for_host(*last_, has_memory_operand));
  if (operation.opcode == Opcode::rearrange) return;

  operation.opcode = Opcode::compute;
  operation.has_output = !is_listed(only_reading, name) && !name.starts_with("testp");
  operation.reads_carry = name == "adc" || name == "sbb";
  if (is_bit_test)
    operation.flags_written = carry_flag;
  else if (is_vector ? !operation.has_output : !is_listed(keeping_flags, name))
    operation.flags_written = all_flags;
  // Fused multiplications, and other additions of later processors, accumulate in the first.
  const bool accumulates =
      name.starts_with('f') || name.starts_with("pdp") || name.starts_with("pmadd52");
  const bool overwrites_first =
      is_vector
          ? operation.has_output && (first.kind == Kind::general || (is_vex(x86) && !accumulates) ||
                                     name.starts_with("cvtdq") || name.starts_with("pmov"))
          : is_listed(overwriting, name) || (name == "imul" && third.kind != Kind::none);
  operation.inputs = overwrites_first ? 0b110 : 0b111;
  if (is_listed(cancelling, name) && second == (third.kind == Kind::none ? first : third))
    operation.inputs = 0;
}

}  // namespace omos::arch
