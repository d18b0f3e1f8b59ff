// Decoding, rewriting branches, and finding call sites.
#include <algorithm>

#include "server/arch/operands.h"
#include "server/arch/relocations.h"
#include "server/elf/functions.h"
#include "server/elf/library_search.h"
#include "server/passes/direct_calls/call_sites.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

using namespace std::string_literals;

std::shared_ptr<const ElfModule> system_library(const std::string& name) {
  InputLog inputs;
  return ElfModule::open(find_library(name, nullptr, {}, inputs));
}

}  // namespace

TEST_CASE("remembered instructions are what capstone would say") {
  arch::Decoder decoder;
  size_t decoded = 0;
  size_t different = 0;
  const auto compare = [&](Bytes code) {
    const arch::Instruction expected = decoder.decode_afresh(code);
    if (expected.size != 0 && decoder.decode(code) != expected) ++different;
    ++decoded;
    return expected.size;
  };
  for (const char* name : {"libc.so.6", "libm.so.6", "libcrypto.so.3"}) {
    const auto library = system_library(name);
    for (const auto [start, end] : function_ranges(*library))
      for (Bytes code = library->bytes_at(start, end - start); !code.empty();)
        code = code.subspan(std::max<size_t>(compare(code), 1));
  }
  CHECK(decoded > 300'000);
  CHECK(different == 0);
}

TEST_CASE("a redirected branch keeps its size and reaches its destination") {
  constexpr uint64_t address = 0x7000'0000'0000;
  for (const std::string& opcode :
       {"\xe8"s, "\xe9"s, "\x0f\x85"s, "\xf2\xe8"s, "\xff\x15"s, "\xff\x25"s, "\xf2\xff\x25"s,
        "\x66\x48\xff\x15"s, "\x66\x66\x48\xe8"s}) {
    std::vector<uint8_t> code(opcode.begin(), opcode.end());
    code.resize(code.size() + 4);
    const std::vector<uint8_t> original = code;
    CHECK_FALSE(arch::redirect(code, address, address + (3ULL << 30)));
    CHECK(code == original);

    REQUIRE(arch::redirect(code, address, address - 1000));
    const auto branch = arch::read_branch(code, address);
    REQUIRE(branch);
    CHECK(branch->target == address - 1000);
    CHECK_FALSE(branch->through_slot);
    CHECK(branch->is_call == (opcode.ends_with('\xe8') || opcode.ends_with('\x15')));
    CHECK(arch::Decoder().decode(code).size == branch->size);
    if (!opcode.ends_with("\xff\x25")) CHECK(branch->size == code.size());
  }
}

TEST_CASE("the search without decoding finds each operand that decoding finds") {
  const auto libc = system_library("libc.so.6");
  arch::Decoder decoder;
  size_t operands = 0;
  size_t missed = 0;
  for (const auto [start, end] : function_ranges(*libc)) {
    const Bytes code = libc->bytes_at(start, end - start);
    arch::OperandSearch search(code, start);
    auto possible = search.next();
    for (size_t at = 0; at < code.size();) {
      const arch::Instruction instruction = decoder.decode(code.subspan(at));
      if (instruction.size == 0) break;
      if (instruction.has_relative_operand()) {
        const auto operand = arch::read_operand(code.subspan(at), start + at, instruction);
        while (possible && possible->field < operand.field) possible = search.next();
        ++operands;
        if (!possible || possible->field != operand.field ||
            operand.target < possible->first_target || operand.target > possible->last_target ||
            operand.takes_address() != possible->takes_address)
          ++missed;
      }
      at += instruction.size;
    }
  }
  CHECK(operands > 5000);
  CHECK(missed == 0);
}

TEST_CASE("a relocation's kind leads back to the type that the system's linker writes") {
  const auto libc = system_library("libc.so.6");
  REQUIRE_FALSE(libc->relocations().empty());
  for (const auto table : {libc->relocations(), libc->plt_relocations()})
    for (const Elf64_Rela& relocation : table)
      CHECK(arch::relocation_type(arch::relocation_kind(relocation)) ==
            ELF64_R_TYPE(relocation.r_info));
  CHECK(arch::relocation_kind(UINT32_MAX) == arch::RelocationKind::unknown);
  CHECK_THROWS(arch::relocation_type(arch::RelocationKind::unknown));
}

TEST_CASE("a stored analysis is used, and a damaged one is made again") {
  const ScratchFolder derived;
  const auto libc = system_library("libc.so.6");
  arch::Decoder decoder;
  const CallSites first = find_call_sites(*libc, derived.path(), decoder);
  REQUIRE(first.sites.size() > 1000);
  REQUIRE(list_folder(derived.path()).size() == 1);
  const std::string stored = derived.path() + "/" + list_folder(derived.path()).front();
  const FileStamp stamp = stamp_of(stored);
  CHECK((find_call_sites(*libc, derived.path(), decoder).sites == first.sites));
  CHECK((stamp_of(stored) == stamp));

  std::string damaged = read_file(stored);
  damaged[200] ^= 1;
  replace_file(stored, damaged);
  CHECK((find_call_sites(*libc, derived.path(), decoder).sites == first.sites));
}

}  // namespace omos
