// The names by which an initializer group's objects meet the code that runs their constructors.
#pragma once

#include <fmt/core.h>

#include <string>

namespace omos::linker {

// The section that takes the group's .init_array or .fini_array.
inline std::string initializer_section(bool constructors, size_t number) {
  return fmt::format("omos_{}_{}", constructors ? "init" : "fini", number);
}

inline bool is_initializer_section(std::string_view name) {
  return name.starts_with("omos_init_") || name.starts_with("omos_fini_");
}

// The symbol that the group's objects get for __dso_handle.
inline std::string initializer_handle(size_t number) {
  return fmt::format("omos_handle_{}", number);
}

}  // namespace omos::linker
