// What an instruction does with the register that holds a function's first argument.
#pragma once

#include "base/bytes.h"

namespace omos::x86_64 {

enum class ArgumentUse { none, read, overwritten, system_call };

// Bytes that are no instruction count as a read.
ArgumentUse first_argument_use(Bytes code);

}  // namespace omos::x86_64
