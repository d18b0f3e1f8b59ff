// What the kernel puts on a new process's stack: argc, argv, envp and the auxiliary vector.
#pragma once

#include <elf.h>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

// Behind its NUL.
inline const char* end_of(const char* text) { return text + std::strlen(text) + 1; }

// It is also the loader's Caller, for the rules of proto/user_paths.h.
struct Process {
  using Calls = BareCalls;

  explicit Process(uint64_t* initial_stack)
      : stack(initial_stack),
        argument_count(*stack),
        arguments(reinterpret_cast<const char**>(stack + 1)),
        environment(arguments + argument_count + 1) {
    const char** end = environment;
    while (*end) ++end;
    auxiliary = reinterpret_cast<Elf64_auxv_t*>(end + 1);
  }

  // 0 if the entry is absent.
  uint64_t auxiliary_value(uint64_t type) const {
    for (const Elf64_auxv_t* entry = auxiliary; entry->a_type != AT_NULL; ++entry)
      if (entry->a_type == type) return entry->a_un.a_val;
    return 0;
  }
  void set_auxiliary(uint64_t type, uint64_t value) const {
    for (Elf64_auxv_t* entry = auxiliary; entry->a_type != AT_NULL; ++entry)
      if (entry->a_type == type) entry->a_un.a_val = value;
  }
  // The null pointer behind the last variable.
  const char** end_of_environment() const { return reinterpret_cast<const char**>(auxiliary) - 1; }
  uint64_t end_of_vectors() const {
    const Elf64_auxv_t* entry = auxiliary;
    while (entry->a_type != AT_NULL) ++entry;
    return address_of(entry + 1);
  }
  uid_t user() const { return auxiliary_value(AT_EUID); }
  const char* executed_path() const {
    return reinterpret_cast<const char*>(auxiliary_value(AT_EXECFN));
  }

  // Null if it is unset.
  const char* find_variable(Text name) const {
    for (const char** entry = environment; *entry; ++entry) {
      size_t size = 0;
      while (size < name.size() && (*entry)[size] == name[size]) ++size;
      if (size == name.size() && (*entry)[size] == '=') return *entry + size + 1;
    }
    return nullptr;
  }
  // Followed by a NUL. Empty if it is unset, and in a privileged process, which trusts none.
  Text variable(Text name) const {
    const char* value = find_variable(name);
    return value && !auxiliary_value(AT_SECURE) ? value : "";
  }
  bool is_switched_on(Text name) const {
    const Text value = variable(name);
    return !value.empty() && value != "0";
  }

  uint64_t* stack;
  size_t argument_count;
  const char** arguments;
  const char** environment;
  Elf64_auxv_t* auxiliary;
};

}  // namespace omos::bare
