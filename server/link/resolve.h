// Enters the definitions and references of one file into the symbol table.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

struct CandidateDefinition {
  InputFile* file = nullptr;
  InputSection* section = nullptr;
  uint64_t value = 0;
  uint32_t index = no_index;
  Rank rank = Rank::strong;
  uint8_t type = STT_NOTYPE;
  uint8_t binding = STB_GLOBAL;
  uint16_t version = VER_NDX_GLOBAL;
};

// NAME, NAME@VERSION or NAME@@VERSION.
struct VersionedName {
  explicit VersionedName(std::string_view spelling);
  std::string_view name;
  std::string_view version;
  bool is_default = true;
};

// Returns whether the definition prevails.
bool define(Linker& linker, Symbol& symbol, const CandidateDefinition& definition);
void undefine(Symbol& symbol);
void want(Linker& linker, Symbol& symbol);
void restrict_visibility(Symbol& symbol, uint8_t visibility);
Rank yielding(Rank rank);
// The symbol that an undefined name asks for, after --wrap.
Symbol& redirect(const Linker& linker, Symbol& symbol);
// A default version shares the symbol of the plain name; any other has NAME@VERSION to itself.
Symbol& versioned_symbol(Linker& linker, std::string_view name, const VersionedName& spelling);

// Reads the headers and checks the symbol table. Errors do not name the file.
void open_object(ObjectFile& file);
void open_library(SharedFile& file);
// Of SHT_GNU_verdef, which open_library reads, or of SHT_GNU_verneed.
void read_version_names(SharedFile& file, uint32_t section_type);

void add_object(Linker& linker, ObjectFile& file);
void add_library(Linker& linker, SharedFile& file);
// The library defines the symbol, unless a definition of the same or a better rank is there.
void make_offer(Linker& linker, SharedFile& file, const SharedFile::Offer& offer);

// Creates the file's sections, but not those of the COMDAT groups that an earlier file brought.
// `pinned` marks sections whose groups are kept regardless; it may be empty.
void read_sections(Linker& linker, ObjectFile& file, const std::vector<bool>& pinned);

}  // namespace omos::linker
