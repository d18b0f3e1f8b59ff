// The parts of a module that ld.so never reads: sections and the build id. A program runs whatever
// their state, so damage to them only makes them absent.
#include <algorithm>

#include "server/elf/elf_file.h"
#include "server/elf/elf_module.h"

namespace omos {
namespace {

std::vector<Section> read_sections(Bytes file) try {
  const ElfFile elf = ElfFile::with_sections(file);
  std::vector<Section> sections;
  sections.reserve(elf.sections.size());
  for (const Elf64_Shdr header : elf.sections)
    sections.push_back(
        {std::string(elf.names.contains(header.sh_name) ? elf.name(header) : ""), header});
  return sections;
} catch (const Error&) {
  return {};
}

}  // namespace

const std::vector<Section>& ElfModule::sections() const {
  if (!sections_) sections_ = read_sections(bytes());
  return *sections_;
}

const Section* ElfModule::section(std::string_view name) const {
  const auto found = std::ranges::find(sections(), name, &Section::name);
  return found == sections().end() ? nullptr : &*found;
}

std::string ElfModule::build_id() const {
  std::string id;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_NOTE) continue;
    try {
      for_each_gnu_note(bytes_at(segment.p_vaddr, segment.p_filesz), NT_GNU_BUILD_ID,
                        [&](Bytes contents) {
                          if (!id.empty()) return;
                          for (const uint8_t byte : contents) id += fmt::format("{:02x}", byte);
                        });
    } catch (const Error&) {
      continue;
    }
  }
  return id;
}

ElfFile sections_of(const ElfModule& elf) {
  return elf.sections().empty() ? ElfFile() : ElfFile::with_sections(elf.bytes());
}

}  // namespace omos
