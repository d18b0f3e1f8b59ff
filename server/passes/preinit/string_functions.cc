// Each reads and writes just the bytes that the C standard names.
#include "server/passes/preinit/string_functions.h"

namespace omos {
namespace {

using arch::TrackedMemory;
using arch::Value;
using Call = const StringCall&;

constexpr uint64_t wide = sizeof(wchar_t);
constexpr uint64_t max_size = 64 << 20;

Value plus(const TrackedMemory& memory, const Value& pointer, uint64_t offset) {
  return memory.arithmetic.sum(pointer, {offset}, 1, 8);
}

uint64_t element(TrackedMemory& memory, const Value& start, uint64_t index, uint64_t size = 1) {
  return memory.load(plus(memory, start, index * size), size).known();
}

uint64_t size_of(Call call, uint64_t unit = 1) {
  const uint64_t count = call.arguments[2].known();
  if (count > max_size) arch::disqualify("use too much memory");
  return count * unit;
}

uint64_t character(Call call, uint64_t size = 1) {
  return call.memory.arithmetic.truncated(call.arguments[1], size).known();
}

std::string text(Call call, size_t position, uint64_t limit = UINT64_MAX) {
  return read_text(call.memory, call.arguments[position], limit);
}

// A place in the first argument, or null.
Value place(Call call, size_t offset) {
  return offset == std::string::npos ? Value{} : plus(call.memory, call.arguments[0], offset);
}

// These four give the end of what they copied or filled.
Value copy(Call call) {
  std::vector<uint8_t> bytes(size_of(call));
  std::vector<uint8_t> tags(bytes.size());
  if (bytes.empty()) return call.arguments[0];
  call.memory.read(call.arguments[1], bytes, tags);
  call.memory.write(call.arguments[0], bytes, tags);
  return place(call, bytes.size());
}

Value fill(Call call, uint64_t unit) {
  std::string bytes(size_of(call, unit), '\0');
  const uint64_t value = character(call, unit);
  for (size_t index = 0; index < bytes.size(); ++index)
    bytes[index] = static_cast<char>(value >> 8 * (index % unit));
  write_known(call.memory, call.arguments[0], bytes);
  return place(call, bytes.size());
}

Value copy_text(Call call, uint64_t offset) {
  const std::string source = text(call, 1);
  write_known(call.memory, place(call, offset), source + '\0');
  return place(call, offset + source.size());
}

Value copy_padded(Call call) {
  std::string source = text(call, 1, size_of(call));
  const Value end = place(call, source.size());
  source.resize(size_of(call));
  write_known(call.memory, call.arguments[0], source);
  return end;
}

Value compare(Call call, uint64_t limit, bool ends_at_nul) {
  for (uint64_t index = 0; index < limit; ++index) {
    const uint64_t one = element(call.memory, call.arguments[0], index);
    const uint64_t other = element(call.memory, call.arguments[1], index);
    if (one != other || (ends_at_nul && one == 0)) return {(one - other) & UINT32_MAX};
  }
  return {};
}

// The index of the first element that is `wanted`; npos if there is none below `limit`.
size_t find(Call call, uint64_t wanted, uint64_t limit = UINT64_MAX, uint64_t size = 1) {
  for (uint64_t index = 0; index < limit; ++index)
    if (element(call.memory, call.arguments[0], index, size) == wanted) return index;
  return std::string::npos;
}

std::string with_nul(Call call) { return text(call, 0) + '\0'; }
char letter(Call call) { return static_cast<char>(character(call)); }

constexpr StringFunction functions[] = {
    {"memmove", [](Call call) { return copy(call), call.arguments[0]; }},
    {"memcpy", [](Call call) { return copy(call), call.arguments[0]; }},
    {"mempcpy", copy},
    {"memset", [](Call call) { return fill(call, 1), call.arguments[0]; }},
    {"wmemset", [](Call call) { return fill(call, wide), call.arguments[0]; }},
    {"strcpy", [](Call call) { return copy_text(call, 0), call.arguments[0]; }},
    {"stpcpy", [](Call call) { return copy_text(call, 0); }},
    {"strcat", [](Call call) { return copy_text(call, find(call, 0)), call.arguments[0]; }},
    {"strncpy", [](Call call) { return copy_padded(call), call.arguments[0]; }},
    {"stpncpy", copy_padded},
    {"memcmp", [](Call call) { return compare(call, size_of(call), false); }},
    {"__memcmpeq", [](Call call) { return compare(call, size_of(call), false); }},
    {"strcmp", [](Call call) { return compare(call, UINT64_MAX, true); }},
    {"strncmp", [](Call call) { return compare(call, call.arguments[2].known(), true); }},
    {"strlen", [](Call call) { return Value{find(call, 0)}; }},
    {"wcslen", [](Call call) { return Value{find(call, 0, UINT64_MAX, wide)}; }},
    {"strnlen", [](Call call) { return Value{text(call, 0, call.arguments[1].known()).size()}; }},
    {"memchr",
     [](Call call) { return place(call, find(call, character(call), call.arguments[2].known())); }},
    {"rawmemchr", [](Call call) { return place(call, find(call, character(call))); }},
    {"strchr", [](Call call) { return place(call, with_nul(call).find(letter(call))); }},
    {"strrchr", [](Call call) { return place(call, with_nul(call).rfind(letter(call))); }},
    {"strchrnul",
     [](Call call) {
       return place(call, with_nul(call).find_first_of(std::string{letter(call), '\0'}));
     }},
    {"strstr", [](Call call) { return place(call, text(call, 0).find(text(call, 1))); }},
    {"strpbrk", [](Call call) { return place(call, text(call, 0).find_first_of(text(call, 1))); }},
    {"strspn", [](Call call) { return Value{with_nul(call).find_first_not_of(text(call, 1))}; }},
    {"strcspn",
     [](Call call) { return Value{with_nul(call).find_first_of(text(call, 1) + '\0')}; }},
};

}  // namespace

std::span<const StringFunction> string_functions() { return functions; }

std::string read_text(TrackedMemory& memory, const Value& start, uint64_t limit) {
  std::string text;
  while (text.size() < limit) {
    const uint64_t byte = element(memory, start, text.size());
    if (byte == 0) break;
    text += static_cast<char>(byte);
  }
  return text;
}

void write_known(TrackedMemory& memory, const Value& start, std::string_view bytes) {
  if (!bytes.empty()) memory.write(start, bytes_of(bytes), std::vector<uint8_t>(bytes.size()));
}

}  // namespace omos
