// Stand-ins for libc's string functions. Its own versions read beyond their operands, and choose
// their course by addresses, so the interpreter could not follow them.
#pragma once

#include <span>
#include <string>

#include "server/arch/interpreter.h"

namespace omos {

// The arguments of a call, and the memory that they point to.
struct StringCall {
  arch::TrackedMemory& memory;
  std::array<arch::Value, 3> arguments;
};

struct StringFunction {
  std::string_view name;
  arch::Value (*run)(const StringCall& call);
};

std::span<const StringFunction> string_functions();

// Up to a NUL, or `limit` bytes. Disqualifies unless it is the same in every process.
std::string read_text(arch::TrackedMemory& memory, const arch::Value& start,
                      uint64_t limit = UINT64_MAX);
void write_known(arch::TrackedMemory& memory, const arch::Value& start, std::string_view bytes);

}  // namespace omos
