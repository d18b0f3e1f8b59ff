// Matches the machine code of ld.so's _start, crti.o, crtn.o and crtbeginS.o.
#include "server/arch/start_code.h"

#include "server/arch/x86_64/encoding.h"

namespace omos::arch {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view ret = "\xc3";
constexpr std::string_view align_stack = "\x48\x83\xec\x08";          // sub $8, %rsp
constexpr std::string_view restore_and_ret = "\x48\x83\xc4\x08\xc3";  // add $8, %rsp; ret
constexpr std::string_view load_clone_table = "\x48\x8d\x3d";         // lea start(%rip), %rdi

// Reads code from a place on. After one mismatch, nothing matches.
class Cursor {
 public:
  Cursor(Bytes memory, uint64_t offset) : memory_(text_of(memory)), offset_(offset) {}

  explicit operator bool() const { return offset_ <= memory_.size(); }
  Cursor at(uint64_t offset) const { return {bytes_of(memory_), *this ? offset : mismatch}; }

  bool skip(std::string_view code) {
    const bool is_there = *this && memory_.substr(offset_).starts_with(code);
    if (is_there) offset_ += code.size();
    return is_there;
  }
  Cursor& expect(std::string_view code) {
    if (!skip(code)) offset_ = mismatch;
    return *this;
  }
  // Expects an instruction with a displacement, and gives the offset that it refers to.
  template <typename Displacement = int32_t>
  uint64_t target(std::string_view opcode, std::string_view immediate = "") {
    if (!expect(opcode) || memory_.size() - offset_ < sizeof(Displacement))
      return offset_ = mismatch;
    const auto displacement = load<Displacement>(bytes_of(memory_), offset_);
    offset_ += sizeof(Displacement);
    return expect(immediate) ? offset_ + int64_t{displacement} : mismatch;
  }

 private:
  static constexpr uint64_t mismatch = UINT64_MAX;

  std::string_view memory_;
  uint64_t offset_;
};

// Both routines for transactional clones first compare the two ends of their table.
bool finds_no_clones(Cursor code, std::string_view load_end, std::string_view comparison) {
  const uint64_t start = code.target(load_clone_table);
  const uint64_t end = code.target(load_end);
  const uint64_t if_equal = code.expect(comparison).target<int8_t>("\x74");
  return start == end && code.at(if_equal).expect(ret);
}

bool is_frame_dummy(Cursor code) {
  const uint64_t register_clones = code.target("\xe9");
  // lea end(%rip), %rsi; then (end - start) / 16, which sets the zero flag.
  return finds_no_clones(code.at(register_clones), "\x48\x8d\x35",
                         "\x48\x29\xfe\x48\x89\xf0\x48\xc1\xee\x3f\x48\xc1\xf8\x03\x48\x01\xc6"
                         "\x48\xd1\xfe");
}

// lea end(%rip), %rax; cmp %rdi, %rax
bool is_deregister_clones(Cursor code) {
  return finds_no_clones(code, "\x48\x8d\x05", "\x48\x39\xf8");
}

std::optional<CrtEffect> as_init(Cursor code) {
  const uint64_t slot = code.expect(align_stack).target("\x48\x8b\x05");  // mov slot(%rip), %rax
  // test %rax, %rax; je over the call; call *%rax
  if (!code.expect("\x48\x85\xc0\x74\x02\xff\xd0").expect(restore_and_ret)) return std::nullopt;
  return {{CrtEffect::Kind::calls_slot, slot}};
}

std::optional<CrtEffect> as_global_destructors(Cursor code) {
  const uint64_t completed = code.target("\x80\x3d", "\0"sv);     // cmpb $0, completed(%rip)
  code.target<int8_t>("\x75");                                    // jne to the end
  const uint64_t slot = code.target("\x55\x48\x83\x3d", "\0"sv);  // push; cmpq $0, slot(%rip)
  code.target("\x48\x89\xe5\x74\x0c\x48\x8b\x3d");                // mov; je; mov handle(%rip), %rdi
  code.target("\xe8");                                            // the call, through the PLT
  const uint64_t deregister_clones = code.target("\xe8");
  const bool is_whole = code.target("\xc6\x05", "\x01") == completed && code.expect("\x5d\xc3");
  if (!is_whole || !is_deregister_clones(code.at(deregister_clones))) return std::nullopt;
  return {{CrtEffect::Kind::calls_finalize, slot}};
}

}  // namespace

std::optional<uint64_t> return_from_dl_start(Bytes entry) {
  constexpr std::string_view opening = "\x48\x89\xe7\xe8";  // mov %rsp, %rdi; call
  const size_t start = past_endbr64(entry);
  if (!text_of(entry).substr(start).starts_with(opening)) return std::nullopt;
  return start + opening.size() + sizeof(int32_t);
}

std::optional<CrtEffect> effect_of_crt_routine(Bytes memory, uint64_t offset) {
  Cursor code(memory, offset);
  code.skip(endbr64);
  if (Cursor(code).expect(align_stack).expect(restore_and_ret) || is_frame_dummy(code))
    return CrtEffect{};
  if (const auto effect = as_init(code)) return effect;
  return as_global_destructors(code);
}

// GCC's routines follow each other from deregister_tm_clones to frame_dummy.
Range find_start_file_code(Bytes section) {
  constexpr uint64_t init_size = 23;
  constexpr uint64_t destructors_offset = 0x70;
  constexpr uint64_t frame_dummy_offset = 0xb0;
  constexpr uint64_t jump_size = 5;
  const auto is_routine = [&](uint64_t offset, CrtEffect::Kind kind) {
    const std::optional<CrtEffect> effect = effect_of_crt_routine(section, offset);
    return effect && effect->kind == kind;
  };
  if (is_routine(0, CrtEffect::Kind::calls_slot)) return {{}, {past_endbr64(section) + init_size}};
  const std::string_view text = text_of(section);
  for (size_t at = text.find(load_clone_table); at != text.npos;
       at = text.find(load_clone_table, at + 1))
    if (is_deregister_clones(Cursor(section, at)) &&
        is_routine(at + destructors_offset, CrtEffect::Kind::calls_finalize) &&
        is_routine(at + frame_dummy_offset, CrtEffect::Kind::none))
      return {{at}, {at + frame_dummy_offset + jump_size}};
  return {};
}

}  // namespace omos::arch
