// Reads an executable file's first bytes as the kernel does. Uses only the stack, so that it is
// safe in the child of a vfork.
#pragma once

#include <elf.h>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

// The kernel follows this many scripts that are each other's interpreters.
constexpr int max_script_depth = 5;

struct FileHead {
  static constexpr size_t capacity = 256;  // what the kernel reads

  void read(const File& file);
  // Splits the `#!` line in place. False if the kernel would not take the file for a script.
  bool parse_script_line();

  union {
    char bytes[capacity];
    Elf64_Ehdr elf;
  };
  const char* interpreter;
  const char* argument;  // null if the line has none
};

// Writes to `found` the path of the first executable file called `name` in `folders`, a value of
// PATH. False if there is none. `found` has room for both texts and 3 more bytes.
bool find_on_path(Text folders, Text name, char* found);

enum class ProgramKind {
  unloadable,  // execve will fail
  ordinary,    // for this processor and the system's ld.so, and it starts without privileges
  other,
};
// `head` is the file's, and is overwritten.
ProgramKind kind_of_program(const File& file, FileHead& head);
// Whether it was written by `omosctl wrap --elf`.
bool is_launcher(const File& file);

}  // namespace omos::bare
