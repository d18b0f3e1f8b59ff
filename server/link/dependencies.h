// The libraries that other libraries need.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// Where GNU ld would find what a DT_NEEDED entry of `user` names.
std::optional<std::string> find_dependency(Linker& linker, const SharedFile& user,
                                           std::string_view name);

// What is used by the libraries that ld.so may load, and that the request does not name.
std::vector<Symbol*> references_of_dependencies(Linker& linker);

// Marks the symbols that are mentioned by a library that ld.so will load with the output, whether
// the request names it or not. Reports the references of those libraries that nothing defines.
void follow_dependencies(Linker& linker);

}  // namespace omos::linker
