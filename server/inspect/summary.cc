// All use of LIEF is in this file, because its headers are slow to compile.
#include "server/inspect/summary.h"

#include <fmt/format.h>

#include <LIEF/BinaryStream/SpanStream.hpp>
#include <LIEF/ELF/Binary.hpp>
#include <LIEF/ELF/DynamicEntryFlags.hpp>
#include <LIEF/ELF/DynamicEntryLibrary.hpp>
#include <LIEF/ELF/DynamicEntryRpath.hpp>
#include <LIEF/ELF/DynamicEntryRunPath.hpp>
#include <LIEF/ELF/DynamicSharedObject.hpp>
#include <LIEF/ELF/Parser.hpp>
#include <LIEF/ELF/Relocation.hpp>
#include <LIEF/ELF/Symbol.hpp>
#include <LIEF/logging.hpp>

#include "base/files.h"
#include "server/arch/machine.h"
#include "server/arch/relocations.h"

namespace omos {
namespace {

namespace lief = LIEF::ELF;
using Tag = lief::DynamicEntry::TAG;
using Flag = lief::DynamicEntryFlags::FLAG;
using SectionType = lief::Section::TYPE;

constexpr size_t header_size = 64;

// LIEF returns what it could read of a truncated file, which would give counts that are too low.
bool is_whole(const lief::Binary& file, Bytes bytes) {
  const auto fits = [&](uint64_t offset, uint64_t size) {
    return size == 0 || lies_in(bytes, offset, size);
  };
  for (const lief::Segment& segment : file.segments())
    if (!fits(segment.file_offset(), segment.physical_size())) return false;
  for (const lief::Section& section : file.sections())
    if (section.type() != SectionType::NOBITS && !fits(section.offset(), section.size()))
      return false;
  return file.segments().size() == file.header().numberof_segments() &&
         file.sections().size() == file.header().numberof_sections();
}

bool is_object(const lief::Binary& file) {
  return file.header().file_type() == lief::Header::FILE_TYPE::REL;
}

std::unique_ptr<const lief::Binary> parse(const std::string& path, Bytes bytes) try {
  if (!text_of(bytes).starts_with("\177ELF")) fail("{}: not an ELF file", path);
  if (bytes.size() < header_size) fail("{}: truncated or damaged", path);
  LIEF::logging::disable();
  std::unique_ptr<const lief::Binary> file =
      lief::Parser::parse(std::make_unique<LIEF::SpanStream>(bytes.data(), bytes.size()));
  if (!file || !is_whole(*file, bytes)) fail("{}: truncated or damaged", path);
  const lief::Header& header = file->header();
  if (header.machine_type() != static_cast<lief::ARCH>(arch::machine.elf_number) ||
      header.identity_class() != lief::Header::CLASS::ELF64)
    fail("{}: not an ELF file for {}", path, arch::machine.name);
  if (!is_object(*file) && header.file_type() != lief::Header::FILE_TYPE::EXEC &&
      header.file_type() != lief::Header::FILE_TYPE::DYN)
    fail("{}: not an executable, a library or an object", path);
  // With 65,280 sections or more the header's count is zero, and LIEF reads none of them.
  if (is_object(*file) ? file->sections().empty() : file->segments().empty())
    fail("{}: damaged, or has too many sections to inspect", path);
  return file;
} catch (const std::bad_alloc&) {
  fail("{}: damaged, or too large to inspect", path);  // LIEF believes the sizes that it reads
}

bool has_flag(const lief::Binary& file, Tag tag, Flag flag) {
  return file.has(tag) && file.get(tag)->cast<lief::DynamicEntryFlags>()->has(flag);
}

const char* kind_of(const lief::Binary& file) {
  if (is_object(file)) return "object";
  const bool is_static = !file.has_interpreter();
  if (file.header().file_type() == lief::Header::FILE_TYPE::EXEC)
    return is_static ? "static executable" : "executable";
  // A region of an image's code has headers only so that profilers can name its functions.
  if (!file.has(lief::Segment::TYPE::DYNAMIC)) return "region";
  // Older linkers set no flag. libc has an interpreter too, but it also has a soname.
  if (has_flag(file, Tag::FLAGS_1, Flag::PIE) || (!is_static && !file.has(Tag::SONAME)))
    return is_static ? "static PIE" : "PIE";
  return "shared library";
}

Json::Value build_id_of(const lief::Binary& file) {
  const lief::Note* note = file.get(lief::Note::TYPE::GNU_BUILD_ID);
  if (note == nullptr) return Json::nullValue;
  Bytes id(note->description().data(), note->description().size());
  // LIEF pads the id to a multiple of four bytes. The note's second word is its true size.
  const lief::Section* section = file.get_section(".note.gnu.build-id");
  if (section != nullptr && section->content().size() >= 8)
    id = id.first(std::min<size_t>(id.size(), load<uint32_t>({section->content().data(), 8}, 4)));
  return fmt::format("{:02x}", fmt::join(id, ""));
}

void add_names(const lief::Binary& file, Json::Value& summary) {
  summary["interpreter"] = file.has_interpreter() ? file.interpreter() : Json::Value();
  summary["build_id"] = build_id_of(file);
  summary["soname"] = Json::nullValue;
  summary["needed"] = summary["rpath"] = summary["runpath"] = Json::arrayValue;
  for (const lief::DynamicEntry& entry : file.dynamic_entries()) {
    if (const auto* own = entry.cast<lief::DynamicSharedObject>()) summary["soname"] = own->name();
    if (const auto* library = entry.cast<lief::DynamicEntryLibrary>())
      summary["needed"].append(library->name());
    if (const auto* list = entry.cast<lief::DynamicEntryRpath>())
      for (const std::string& folder : list->paths()) summary["rpath"].append(folder);
    if (const auto* list = entry.cast<lief::DynamicEntryRunPath>())
      for (const std::string& folder : list->paths()) summary["runpath"].append(folder);
  }
}

// Bytes in memory, by their protection: an object's sections, and any other file's segments.
Json::Value sizes_of(const lief::Binary& file) {
  uint64_t code = 0, constants = 0, data = 0;
  const auto add = [&](bool executable, bool writable, uint64_t size) {
    (executable ? code : writable ? data : constants) += size;
  };
  for (const lief::Segment& segment : file.segments())
    if (segment.is_load())
      add(segment.has(lief::Segment::FLAGS::X), segment.has(lief::Segment::FLAGS::W),
          segment.virtual_size());
  for (const lief::Section& section : file.sections())
    if (is_object(file) && section.has(lief::Section::FLAGS::ALLOC))
      add(section.has(lief::Section::FLAGS::EXECINSTR), section.has(lief::Section::FLAGS::WRITE),
          section.size());
  Json::Value sizes;
  sizes["code"] = code;
  sizes["constants"] = constants;
  sizes["data"] = data;
  return sizes;
}

Json::Value symbol_counts(const lief::Binary& file) {
  uint64_t exported = 0, imported = 0, in_table = 0;
  for (const lief::Symbol& symbol :
       is_object(file) ? file.symtab_symbols() : file.dynamic_symbols())
    if (!symbol.is_local()) ++(symbol.shndx() == 0 ? imported : exported);
  if (!file.symtab_symbols().empty()) in_table = file.symtab_symbols().size() - 1;  // 0 is null
  Json::Value counts;
  counts["exported"] = exported;
  counts["imported"] = imported;
  counts["table"] = in_table;
  return counts;
}

const char* name_of_kind(arch::RelocationKind kind) {
  using enum arch::RelocationKind;
  switch (kind) {
    case relative:
      return "relative";
    case plt_slot:
      return "plt";
    case copy:
      return "copy";
    case ifunc:
      return "ifunc";
    case tls_module:
    case tls_block_offset:
    case tls_thread_offset:
    case tls_descriptor:
      return "tls";
    default:
      return "symbolic";
  }
}

// Relocations in loaded sections are applied at each start. The others are for a linker.
void add_relocations(const lief::Binary& file, Json::Value& summary) {
  Json::Value& counts = summary["relocations"];
  for (const char* kind : {"relative", "symbolic", "plt", "copy", "ifunc", "tls"}) counts[kind] = 0;
  for (const lief::Relocation& relocation : file.relocations()) {
    const auto kind = arch::relocation_kind(lief::Relocation::to_value(relocation.type()));
    // A static program has no dynamic section, and applies its IRELATIVE relocations itself.
    const bool is_applied = relocation.purpose() == lief::Relocation::PURPOSE::DYNAMIC ||
                            relocation.purpose() == lief::Relocation::PURPOSE::PLTGOT ||
                            kind == arch::RelocationKind::ifunc;
    if (!is_applied || kind == arch::RelocationKind::none) continue;
    Json::Value& count = counts[name_of_kind(kind)];
    count = count.asUInt64() + 1;
  }
  uint64_t kept = 0;
  for (const lief::Section& section : file.sections())
    if (section.type() == SectionType::RELA && !section.has(lief::Section::FLAGS::ALLOC) &&
        section.entry_size() != 0)
      kept += section.size() / section.entry_size();
  summary["link_relocations"] = kept;
}

// The entries of .preinit_array and .init_array. DT_INIT, which nearly every file has, is left out.
uint64_t constructor_count(const lief::Binary& file) {
  uint64_t bytes = 0;
  for (const Tag tag : {Tag::PREINIT_ARRAYSZ, Tag::INIT_ARRAYSZ})
    if (file.has(tag)) bytes += file.get(tag)->value();
  if (!file.has(lief::Segment::TYPE::DYNAMIC))
    for (const lief::Section& section : file.sections())
      if (section.type() == SectionType::PREINIT_ARRAY || section.type() == SectionType::INIT_ARRAY)
        bytes += section.size();
  return bytes / sizeof(uint64_t);
}

}  // namespace

Json::Value summarize_elf(const std::string& path) {
  const MappedFile mapped(path);
  const auto file = parse(path, mapped.bytes());
  Json::Value summary;
  summary["file"] = path;
  summary["kind"] = kind_of(*file);
  add_names(*file, summary);
  summary["sizes"] = sizes_of(*file);
  summary["symbols"] = symbol_counts(*file);
  add_relocations(*file, summary);
  summary["constructors"] = constructor_count(*file);
  summary["bind_now"] = file->has(Tag::BIND_NOW) || has_flag(*file, Tag::FLAGS, Flag::BIND_NOW) ||
                        has_flag(*file, Tag::FLAGS_1, Flag::NOW);
  summary["debug_information"] =
      file->has_section(".debug_info") || file->has_section(".zdebug_info");
  return summary;
}

}  // namespace omos
