// Moves some of a function's instructions into a stub, to make room for a jump.
#include "server/arch/detour.h"

#include <optional>

#include "server/arch/x86_64/encoding.h"

namespace omos::arch {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t jump_size = 5;
constexpr std::string_view system_call = "\x0f\x05";

// Machine code that is being written for a known address.
struct Code {
  Address start;
  std::string bytes;

  // A displacement counts from its instruction's end, `rest` bytes after its own.
  void add_displacement(Address target, uint64_t rest = 0) {
    const auto distance = static_cast<int64_t>(target - (start + bytes.size() + 4 + rest));
    if (distance != static_cast<int32_t>(distance)) fail("it lies over 2 GiB from the hooks");
    bytes += record_text(static_cast<int32_t>(distance));
  }
  void add_branch(std::string_view opcode, Address target) {
    bytes += opcode;
    add_displacement(target);
  }
  void add_hook_call(Address hook, uint32_t signature) {
    bytes += '\x68';  // push $signature
    bytes += record_text(signature);
    add_branch("\xe8", hook);
  }
};

struct RelativeBranch {
  Address target;
  std::string long_opcode;  // for a 32-bit displacement; empty if it cannot be moved
};

std::optional<RelativeBranch> read_relative_branch(Bytes instruction, Address address) {
  const Address end = address + instruction.size();
  // Hints and the BND prefix change nothing.
  while (instruction.size() > 2 &&
         (instruction[0] == 0x2e || instruction[0] == 0x3e || instruction[0] == 0xf2))
    instruction = instruction.subspan(1);
  const uint8_t opcode = instruction[0];
  const auto short_target = [&] { return end + int64_t{load<int8_t>(instruction, 1)}; };
  const auto long_target = [&](size_t offset) { return end + load<int32_t>(instruction, offset); };
  const auto jcc = [](uint8_t code) { return std::string{'\x0f', char(0x80 | (code & 0xf))}; };
  if ((opcode & 0xf0) == 0x70) return {{short_target(), jcc(opcode)}};
  if (opcode == 0x0f && (instruction[1] & 0xf0) == 0x80)
    return {{long_target(2), jcc(instruction[1])}};
  if (opcode == 0xeb) return {{short_target(), "\xe9"}};
  if (opcode == 0xe9) return {{long_target(1), "\xe9"}};
  // A moved call would leave a return address that no unwinder knows.
  if (opcode == 0xe8) return {{long_target(1), ""}};
  if ((opcode & 0xfc) == 0xe0) return {{short_target(), ""}};  // loop, jrcxz
  return std::nullopt;
}

void move_instruction(Bytes instruction, Address address, uint8_t rip_offset, Code& stub) {
  const std::string_view text = text_of(instruction);
  if (const auto branch = read_relative_branch(instruction, address)) {
    if (branch->long_opcode.empty()) fail("it starts with a call or a loop");
    stub.add_branch(branch->long_opcode, branch->target);
  } else if (rip_offset != 0) {
    const std::string_view immediate = text.substr(rip_offset + 4);
    stub.bytes += text.substr(0, rip_offset);
    stub.add_displacement(address + text.size() + load<int32_t>(instruction, rip_offset),
                          immediate.size());
    stub.bytes += immediate;
  } else {
    stub.bytes += text;
  }
}

// Ends `stub` with the instructions at `site`, and a jump to those behind them.
Detour divert(Bytes code, Address function, Address site, Code stub, Decoder& decoder) {
  Address resume = site;
  for (uint64_t offset = 0; offset < code.size();) {
    const Instruction decoded = decoder.decode(code.subspan(offset));
    if (decoded.size == 0) fail("its code cannot be decoded");
    const Bytes instruction = code.subspan(offset, decoded.size);
    const Address address = function + offset;
    if (site <= address && address < site + jump_size) {
      move_instruction(instruction, address, decoded.operand_field, stub);
      resume = address + decoded.size;
    }
    const auto branch = read_relative_branch(instruction, address);
    if (branch && Range{site + 1, site + jump_size}.contains(branch->target))
      fail("it branches into its first bytes");
    offset += decoded.size;
  }
  if (resume < site + jump_size) fail("it is shorter than a jump");
  stub.add_branch("\xe9", resume);
  if (stub.bytes.size() > detour_stub_size) fail("its first instructions are too long");

  Code patch{site};
  patch.add_branch("\xe9", stub.start);
  patch.bytes.resize(resume - site, '\x90');  // nop, so that the function still disassembles
  return {site, patch.bytes, stub.bytes};
}

// Whether a displacement to `target` follows `opcode`, after `gap` more bytes.
bool may_reach(Bytes code, Address start, Address target, char opcode, size_t gap) {
  const std::string_view text = text_of(code);
  for (size_t at = 0; (at = text.find(opcode, at)) < text.size(); ++at)
    if (const size_t end = at + 1 + gap + 4;
        end <= text.size() && start + end + load<int32_t>(code, end - 4) == target)
      return true;
  return false;
}

}  // namespace

const uint64_t detour_stub_size = 64;

Detour plan_detour(Bytes code, Address function, Address stub_address, Address hook,
                   uint32_t signature, Decoder& decoder) {
  Code stub{stub_address};
  stub.add_hook_call(hook, signature);
  stub.bytes += "\x48\x8d\x64\x24\x08"sv;  // lea 8(%rsp), %rsp, which keeps ZF
  stub.bytes += "\x74\x01\xc3"sv;          // jz over the ret
  return divert(code, function, function + past_endbr64(code), std::move(stub), decoder);
}

Detour plan_system_call_detour(Bytes code, Address function, Address site, Address stub_address,
                               Address hook, uint32_t signature, Decoder& decoder) {
  Code stub{stub_address};
  stub.bytes += "\x48\x8d\x64\x24\x80"sv;  // lea -128(%rsp), %rsp, past the red zone
  stub.bytes += "\x4c\x89\xd1"sv;          // mov %r10, %rcx, which the call destroys anyway
  stub.add_hook_call(hook, signature);
  stub.bytes += "\x48\x8d\xa4\x24\x88\0\0\0"sv;  // lea 136(%rsp), %rsp
  stub.bytes += "\x75\x02"sv;                    // jnz over the call
  return divert(code, function, site, std::move(stub), decoder);
}

std::string hook_then_jump(Address stub_address, Address hook, uint32_t signature, Address next) {
  Code stub{stub_address};
  stub.add_hook_call(hook, signature);
  stub.bytes += "\x48\x8d\x64\x24\x08"sv;  // lea 8(%rsp), %rsp
  stub.add_branch("\xe9", next);
  return stub.bytes;
}

std::vector<SystemCallInstruction> system_calls_in(Bytes code, Decoder& decoder) {
  std::vector<SystemCallInstruction> calls;
  if (text_of(code).find(system_call) == std::string_view::npos) return calls;
  std::optional<uint32_t> number;
  for (uint64_t offset = 0, size = 1; offset < code.size() && size != 0; offset += size) {
    size = decoder.decode(code.subspan(offset)).size;
    if (size == 5 && code[offset] == 0xb8)
      number = load<uint32_t>(code, offset + 1);  // mov to %eax
    if (text_of(code.subspan(offset, size)) != system_call) continue;
    if (number) calls.push_back({offset, *number});
    number.reset();
  }
  return calls;
}

bool may_call(Bytes code, Address start, Address function) {
  return may_reach(code, start, function, '\xe8', 0);
}

bool may_take_address(Bytes code, Address start, Address target) {
  return may_reach(code, start, target, '\x8d', 1);  // lea, and its ModRM byte
}

}  // namespace omos::arch
