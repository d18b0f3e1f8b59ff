// What the server and the code that it copies into images agree on.
#pragma once

#include <cstdint>

namespace omos::runtime {

// Written over the first bytes of the copied code, which were its ELF header. Code is shared
// between slides, so it holds distances from there, and no addresses.
struct Links {
  uint64_t identity;            // to Image::identity
  uint64_t state;               // to the launch::RuntimeState
  uint64_t hides_files;         // whether a module imports one of job::functions_that_hide_files
  uint64_t page_of_executable;  // to Image::page_of_executable, or 0
};

enum class HookAction : uint8_t {
  read_link,  // the buffer and its size follow the path; `option` is a fortified call's real size
  open,       // `option` holds O_ flags
  status,     // `option` holds AT_ flags
  exec,       // argv and envp follow the path; `option` holds AT_ flags
  exec_descriptor,
};

constexpr int8_t no_argument = -1;

// Says what a hooked function does, and the positions of its arguments.
struct Signature {
  HookAction action;
  int8_t path = no_argument;
  int8_t option = no_argument;
  int8_t folder = no_argument;  // the descriptor that the path is relative to
};

}  // namespace omos::runtime
