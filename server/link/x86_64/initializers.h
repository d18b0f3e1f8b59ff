// The code that runs an initializer group's constructors and destructors on request.
#pragma once

#include <string>

namespace omos::linker::x86_64 {

// A relocatable object that defines NAME_init and NAME_fini for group `number`.
std::string initializer_object(const std::string& name, size_t number);
// The section that takes the group's .init_array or .fini_array.
std::string initializer_section(bool constructors, size_t number);
// The symbol that the group's objects get for __dso_handle.
std::string initializer_handle(size_t number);

}  // namespace omos::linker::x86_64
