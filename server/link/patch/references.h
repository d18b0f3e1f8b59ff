// Corrects the references of unchanged objects to symbols that have moved.
#pragma once

#include "server/link/patch/resolution.h"
#include "server/link/patch/tables.h"

namespace omos::linker {

// Those of the journal's symbols that have another address or size now.
std::unordered_set<const Symbol*> moved_symbols(const SymbolJournal& journal);

void rewrite_references(Linker& linker, ObjectFile& file,
                        const std::unordered_set<const Symbol*>& moved, Tables& tables,
                        PatchBuffer& buffer);

}  // namespace omos::linker
