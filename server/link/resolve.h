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
  bool has_suffix = false;  // even an empty one, which means the file's base version
};

// Of the COMDAT groups with one signature, the first is kept. `name` is the signature's record.
void choose_group(ObjectFile& file, SectionGroup& group, Symbol& name);
CandidateDefinition candidate_of(ObjectFile& file, uint32_t index);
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

// Whether the linker defines it where nothing else does, as it does _end.
bool is_boundary_name(std::string_view name);

// Reads the headers and checks the symbol table. Errors do not name the file.
void open_object(ObjectFile& file);
void open_library(SharedFile& file);
// Of SHT_GNU_verdef, which open_library reads, or of SHT_GNU_verneed.
void read_version_names(SharedFile& file, uint32_t section_type);

// For any thread: opens an object, and creates its sections.
std::unique_ptr<ObjectFile> read_object(Linker& linker, const ElfFile& elf);
// For any thread: makes the records of the file's names, if the symbol table has room. Names with a
// version are left out.
void make_records(Linker& linker, ObjectFile& file);
void make_records(Linker& linker, SharedFile& file);
// What a group is known by.
std::string_view signature_of(const ObjectFile& file, const SectionGroup& group);

void add_object(Linker& linker, ObjectFile& file);
void add_library(Linker& linker, SharedFile& file);
// The library defines the symbol, unless a definition of the same or a better rank is there.
void make_offer(Linker& linker, SharedFile& file, const SharedFile::Offer& offer);

}  // namespace omos::linker
