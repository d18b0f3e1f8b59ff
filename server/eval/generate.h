// Source text that operators generate.
#pragma once

#include <string>

#include "server/eval/module.h"

namespace omos::modules {

// The text as a C string, with its quotes.
std::string c_literal(std::string_view text);

// For (stubs RE TEMPLATE M): assembly, empty if the pattern matches no function.
std::string generate_stubs(const Node& stubs, const Module& module);

// For (initializers NAME M): takes the module's constructors and destructors out of the start-up
// sequence, and returns the C text of NAME_init and NAME_fini.
std::string defer_initializers(const Node& initializers, Module& module, size_t number);

// The dynamic tags that a deferred stock file loses. Its view exports the address in each as the
// symbol `initializer_symbol(part, tag)`.
constexpr int64_t initializer_tags[] = {DT_INIT, DT_INIT_ARRAY, DT_FINI_ARRAY, DT_FINI};
std::string initializer_symbol(const Part& part, int64_t tag);

}  // namespace omos::modules
