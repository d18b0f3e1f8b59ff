// One string table serves sections and symbols.
#include "server/link/object_writer.h"

#include <algorithm>
#include <cctype>

namespace omos::linker {
namespace {

constexpr uint16_t string_section = 2;

}  // namespace

ObjectWriter::ObjectWriter() {
  add_section(".symtab", {.sh_type = SHT_SYMTAB, .sh_link = string_section, .sh_info = 1});
  add_section(".strtab", {.sh_type = SHT_STRTAB});
  add_section(".note.GNU-stack", {.sh_type = SHT_PROGBITS});
}

uint16_t ObjectWriter::add_section(const std::string& name, Elf64_Shdr header,
                                   std::string_view contents) {
  header.sh_name = add_string(name);
  if (header.sh_type != SHT_NOBITS) place(header, contents);
  sections_.push_back(header);
  return sections_.size() - 1;
}

uint32_t ObjectWriter::add_global(const std::string& name, Elf64_Sym symbol) {
  symbol.st_name = add_string(name);
  symbols_ += record_text(symbol);
  return symbols_.size() / sizeof(Elf64_Sym) - 1;
}

std::string ObjectWriter::finish() {
  place(sections_[symbol_section], symbols_);
  place(sections_[string_section], strings_);
  Elf64_Ehdr header{
      {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT}, ET_REL, EM_X86_64};
  header.e_shoff = file_.size();
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = sections_.size();
  header.e_shstrndx = string_section;
  file_.replace(0, sizeof header, record_text(header));
  for (const Elf64_Shdr& section : sections_) file_ += record_text(section);
  return std::move(file_);
}

uint32_t ObjectWriter::add_string(const std::string& text) {
  const uint32_t offset = strings_.size();
  strings_.append(text).push_back('\0');
  return offset;
}

void ObjectWriter::place(Elf64_Shdr& header, std::string_view contents) {
  header.sh_offset = file_.size();
  header.sh_size = contents.size();
  file_ += contents;
}

std::string object_of_raw_data(std::string path, Bytes data) {
  constexpr uint8_t global = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT);
  std::ranges::replace_if(path, [](unsigned char byte) { return std::isalnum(byte) == 0; }, '_');
  ObjectWriter object;
  const uint16_t section = object.add_section(
      ".data", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_WRITE}, text_of(data));
  const auto mark = [&](const char* suffix, uint16_t home, uint64_t value) {
    object.add_global("_binary_" + path + suffix, {0, global, STV_DEFAULT, home, value});
  };
  mark("_start", section, 0);
  mark("_end", section, data.size());
  mark("_size", SHN_ABS, data.size());
  return object.finish();
}

}  // namespace omos::linker
