// Assembly text for the code that the server generates.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace omos::arch {

// Defines each of `functions` as a weak stub that jumps through a slot of two words: where to go,
// and the function's name. At first a slot leads to code that saves every register which may hold
// an argument, calls
//
//   void* omos_fill_slot(struct slot*);
//
// and goes on to the function that this returns.
std::string lazy_stubs_assembly(const std::set<std::string>& functions);

// Defines `name` as a weak function that jumps to the address in word `index` of `table`.
std::string jump_through_table_assembly(const std::string& name, const std::string& table,
                                        size_t index);

// Defines `name`, in the current section, as an IFUNC that resolves to the running executable's
// base plus `offset`.
std::string executable_symbol_assembly(const std::string& name, uint64_t offset);

}  // namespace omos::arch
