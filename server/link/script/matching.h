// Applies a script's patterns to sections.
#pragma once

#include "server/link/script/syntax.h"
#include "server/link/state.h"

namespace omos::linker {

// The first pattern of the rule that chooses the section. `file` is null if the linker made it.
const InputRule::Pattern* matching_pattern(const InputRule& rule, const ObjectFile* file,
                                           std::string_view name, uint64_t flags);
// For what the linker made: the rule that chooses it, or null. A common symbol has an owner.
const InputRule* rule_for(const Linker& linker, std::string_view name, uint64_t flags,
                          const ObjectFile* owner = nullptr);
// The description of the output section of this name, or null.
const OutputRule* rule_named(const Linker& linker, std::string_view name);
// Whether its ONLY_IF_RO or ONLY_IF_RW holds.
bool applies(const Linker& linker, const OutputRule& rule);
// What ADDR and SIZEOF mean by the name, or null.
OutputSection* find_described(const Linker& linker, std::string_view name);
// Made at its first use.
OutputSection& output_for(Linker& linker, const OutputRule& rule);

}  // namespace omos::linker
