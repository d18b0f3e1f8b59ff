// Makes the process look as if the kernel had started the program, and enters it.
#pragma once

#include "bootstrap-loader/image.h"

namespace omos::bare {

// The entry point leaves this much room below the initial stack, for a longer argv[0].
constexpr size_t stack_room = 4352;

// Replaces the arguments before `first_argument` by `name`, which is either one of them or shorter
// than PATH_MAX. Returns the new state of the stack.
Process replace_arguments(const Process& process, size_t first_argument, const char* name);
// Sets the auxiliary vector, the start of the heap, and what /proc shows of the process.
// `executed_path` is null if the kernel has executed the program itself, whose name and heap stay.
void assume_identity(const Process& process, const ImageMapper& image, const char* executed_path);
[[noreturn]] void enter(const Process& process, const launch::Manifest& manifest, bool traps);

}  // namespace omos::bare
