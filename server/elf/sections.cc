// The parts of a module that ld.so never reads, parsed with LIEF: sections and the build id.
// LIEF copies the whole file, so it runs only when they are asked for.
#include <LIEF/BinaryStream/SpanStream.hpp>
#include <LIEF/ELF/Binary.hpp>
#include <LIEF/ELF/Note.hpp>
#include <LIEF/ELF/Parser.hpp>
#include <LIEF/ELF/Section.hpp>
#include <LIEF/logging.hpp>
#include <algorithm>

#include "server/elf/elf_module.h"

namespace omos {
namespace {

// For a truncated table LIEF would return the part that is there.
bool has_whole_section_table(const ElfModule& module) {
  const Elf64_Ehdr& header = module.header();
  const uint64_t size = module.bytes().size();
  return header.e_shoff != 0 && header.e_shentsize == sizeof(Elf64_Shdr) &&
         header.e_shoff <= size && header.e_shnum * sizeof(Elf64_Shdr) <= size - header.e_shoff;
}

std::vector<Section> read_sections(const ElfModule& module) {
  if (!has_whole_section_table(module)) return {};
  LIEF::logging::disable();
  const LIEF::ELF::ParserConfig headers_only{.parse_relocations = false,
                                             .parse_dyn_symbols = false,
                                             .parse_symtab_symbols = false,
                                             .parse_symbol_versions = false,
                                             .parse_notes = false,
                                             .parse_overlay = false};
  const auto binary = LIEF::ELF::Parser::parse(
      std::make_unique<LIEF::SpanStream>(module.bytes().data(), module.bytes().size()),
      headers_only);
  if (binary == nullptr || binary->sections().size() != module.header().e_shnum) return {};
  std::vector<Section> sections;
  for (const LIEF::ELF::Section& section : binary->sections()) {
    const uint64_t offset = module.header().e_shoff + sections.size() * sizeof(Elf64_Shdr);
    sections.push_back({section.name(), load<Elf64_Shdr>(module.bytes(), offset)});
  }
  return sections;
}

}  // namespace

const std::vector<Section>& ElfModule::sections() const {
  if (!sections_) sections_ = read_sections(*this);
  return *sections_;
}

const Section* ElfModule::section(std::string_view name) const {
  const auto found = std::ranges::find(sections(), name, &Section::name);
  return found == sections().end() ? nullptr : &*found;
}

std::string ElfModule::build_id() const {
  LIEF::logging::disable();
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_NOTE || segment_at(segment.p_vaddr) == nullptr) continue;
    const Bytes notes = bytes_at(segment.p_vaddr, segment.p_filesz);
    LIEF::SpanStream stream(notes.data(), notes.size());
    while (stream.pos() + sizeof(Elf64_Nhdr) <= notes.size()) {
      const auto header = load<Elf64_Nhdr>(notes, stream.pos());
      if (uint64_t{header.n_namesz} + header.n_descsz > notes.size() - stream.pos()) break;
      const auto note =
          LIEF::ELF::Note::create(stream, "", LIEF::ELF::Header::FILE_TYPE::DYN,
                                  LIEF::ELF::ARCH::X86_64, LIEF::ELF::Header::CLASS::ELF64);
      if (note == nullptr) break;
      if (note->type() != LIEF::ELF::Note::TYPE::GNU_BUILD_ID) continue;
      std::string id;
      for (const uint8_t byte : note->description().first(header.n_descsz))
        id += fmt::format("{:02x}", byte);
      return id;
    }
  }
  return {};
}

}  // namespace omos
