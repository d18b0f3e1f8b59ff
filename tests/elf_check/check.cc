// elf-check FILE: reads an x86-64 ELF file with LIEF, and prints as JSON what it holds and where it
// contradicts itself or the ABI. The status is 1 if "faults" is not empty.
//
// Tests of our writers need a reader that shares none of their assumptions, so nothing of OMOS is
// used here. It is one file because LIEF's headers are slow to compile.
#include <fmt/core.h>
#include <json/writer.h>

#include <LIEF/ELF/Binary.hpp>
#include <LIEF/ELF/DynamicEntryLibrary.hpp>
#include <LIEF/ELF/DynamicSharedObject.hpp>
#include <LIEF/ELF/GnuHash.hpp>
#include <LIEF/ELF/Parser.hpp>
#include <LIEF/ELF/Relocation.hpp>
#include <LIEF/ELF/Symbol.hpp>
#include <LIEF/ELF/SymbolVersion.hpp>
#include <LIEF/ELF/SymbolVersionAuxRequirement.hpp>
#include <LIEF/ELF/SymbolVersionDefinition.hpp>
#include <LIEF/ELF/SymbolVersionRequirement.hpp>
#include <LIEF/ELF/SysvHash.hpp>
#include <LIEF/ELF/utils.hpp>
#include <LIEF/logging.hpp>
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

namespace {

using namespace LIEF::ELF;
using Tag = DynamicEntry::TAG;
using SymbolList = std::vector<const Symbol*>;

constexpr uint64_t symbol_size = 24, relocation_size = 24, dynamic_entry_size = 16;
constexpr uint16_t first_reserved_section = 0xff00;
constexpr uint16_t hidden_version = 0x8000;

// Whether [start, start + size) lies in [outer, outer + outer_size).
bool lies_in(uint64_t start, uint64_t size, uint64_t outer, uint64_t outer_size) {
  return start >= outer && start - outer <= outer_size && size <= outer_size - (start - outer);
}

bool is_loaded(const Section& section) { return section.has(Section::FLAGS::ALLOC); }
bool has_bytes(const Section& section) {
  return section.type() != Section::TYPE::NOBITS && section.size() != 0;
}

template <typename T>
T number_at(LIEF::span<const uint8_t> bytes, uint64_t offset) {
  if (!lies_in(offset, sizeof(T), 0, bytes.size())) throw std::out_of_range("a table is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

class Checker {
 public:
  Checker(const Binary& file, uint64_t file_size) : file_(file), file_size_(file_size) {
    for (const Section& section : file.sections()) sections_.push_back(&section);
    for (const Symbol& symbol : file.dynamic_symbols()) dynamic_symbols_.push_back(&symbol);
    for (const Symbol& symbol : file.symtab_symbols()) symbols_.push_back(&symbol);
  }

  Json::Value check() && {
    for (const char* list : {"faults", "segments", "sections", "needed", "dynamic_symbols",
                             "symbols", "relocations", "notes", "unwound"})
      seen_[list] = Json::arrayValue;
    try {
      check_extent();
      if (!seen_["faults"].empty()) return std::move(seen_);
      check_header();
      check_segments();
      check_sections();
      check_section_links();
      check_dynamic_section();
      check_versions();
      check_symbols("symbols", Section::TYPE::SYMTAB, symbols_);
      check_symbols("dynamic_symbols", Section::TYPE::DYNSYM, dynamic_symbols_);
      check_hash_tables();
      check_relocations();
      check_notes();
      check_unwind_index();
    } catch (const std::out_of_range& error) {
      expect(false, "an index is out of range: {}", error.what());
    }
    return std::move(seen_);
  }

 private:
  template <typename... Args>
  bool expect(bool holds, fmt::format_string<Args...> fault, Args&&... args) {
    if (!holds) seen_["faults"].append(fmt::format(fault, std::forward<Args>(args)...));
    return holds;
  }

  bool is_object() const { return file_.header().file_type() == Header::FILE_TYPE::REL; }

  uint64_t dynamic_value(Tag tag) const { return file_.has(tag) ? file_.get(tag)->value() : 0; }

  const Segment* load_holding(uint64_t address, uint64_t size) const {
    for (const Segment& load : file_.segments())
      if (load.is_load() && lies_in(address, size, load.virtual_address(), load.virtual_size()))
        return &load;
    return nullptr;
  }

  bool is_mapped(uint64_t address, uint64_t size, Segment::FLAGS access) const {
    const Segment* load = load_holding(address, size);
    return load != nullptr && load->has(access);
  }

  // Whether loading the file puts these of its bytes at this address.
  bool is_mapped_from(uint64_t address, uint64_t offset, uint64_t size) const {
    const Segment* load = load_holding(address, size);
    return load != nullptr && address - load->virtual_address() == offset - load->file_offset() &&
           lies_in(offset, size, load->file_offset(), load->physical_size());
  }

  const Section* section_at(uint64_t address) const {
    for (const Section* section : sections_)
      if (is_loaded(*section) && has_bytes(*section) && section->virtual_address() == address)
        return section;
    return nullptr;
  }

  // LIEF returns what it could read of a truncated file, as if that were all.
  void check_extent() {
    const Header& header = file_.header();
    const auto in_file = [&](uint64_t offset, uint64_t size, const std::string& what) {
      expect(size == 0 || lies_in(offset, size, 0, file_size_), "{} reaches past the file's end",
             what);
    };
    in_file(0, 64, "the header");
    in_file(header.program_headers_offset(), header.numberof_segments() * 56, "the segment table");
    in_file(header.section_headers_offset(), header.numberof_sections() * 64, "the section table");
    for (const Segment& segment : file_.segments())
      in_file(segment.file_offset(), segment.physical_size(), to_string(segment.type()));
    for (const Section* section : sections_)
      if (has_bytes(*section)) in_file(section->offset(), section->size(), section->name());
    expect(file_.segments().size() == header.numberof_segments() &&
               sections_.size() == header.numberof_sections(),
           "some segments or sections are unreadable");
  }

  void check_header() {
    const Header& header = file_.header();
    seen_["type"] = to_string(header.file_type());
    seen_["entry"] = header.entrypoint();
    seen_["interpreter"] = file_.interpreter();
    expect(header.identity_class() == Header::CLASS::ELF64 &&
               header.machine_type() == ARCH::X86_64 && header.header_size() == 64 &&
               header.object_file_version() == Header::VERSION::CURRENT,
           "the header is not that of x86-64");
    expect((file_.segments().empty() || header.program_header_size() == 56) &&
               (sections_.empty() || header.section_header_size() == 64),
           "the header gives a wrong size for table entries");
    expect(header.program_headers_offset() % 8 == 0 && header.section_headers_offset() % 8 == 0,
           "a table of headers is misaligned");
    expect(header.entrypoint() == 0 || is_mapped(header.entrypoint(), 1, Segment::FLAGS::X),
           "the entry point is not in code");
    expect(is_object() != file_.has(Segment::TYPE::LOAD),
           "the segments do not fit the file's type");
  }

  void check_segments() {
    uint64_t previous_end = 0;
    for (const Segment& segment : file_.segments()) {
      const std::string type = to_string(segment.type());
      const uint64_t address = segment.virtual_address(), offset = segment.file_offset();
      const uint64_t size = segment.physical_size();
      Json::Value& seen = seen_["segments"].append(Json::objectValue);
      seen["type"] = type;
      seen["flags"] = fmt::format("{}{}{}", segment.has(Segment::FLAGS::R) ? "r" : "",
                                  segment.has(Segment::FLAGS::W) ? "w" : "",
                                  segment.has(Segment::FLAGS::X) ? "x" : "");
      seen["address"] = address;
      seen["offset"] = offset;
      seen["size"] = segment.virtual_size();
      expect(size <= segment.virtual_size(), "{} is larger in the file than in memory", type);
      if (segment.is_load()) {
        expect(address >= previous_end, "LOAD at {:#x} overlaps or precedes another", address);
        expect((address - offset) % std::max<uint64_t>(segment.alignment(), 4096) == 0,
               "LOAD at {:#x} is not aligned as its offset is", address);
        previous_end = address + segment.virtual_size();
      } else if (segment.type() == Segment::TYPE::GNU_RELRO) {
        // Its end may be rounded up to a page, beyond the segment that it protects.
        expect(is_mapped(address, 1, Segment::FLAGS::W), "GNU_RELRO is not in writable memory");
      } else if (size != 0) {
        expect(is_mapped_from(address, offset, size), "{} is not where a LOAD puts it", type);
      }
      if (segment.is_phdr())
        expect(offset == file_.header().program_headers_offset() &&
                   size == file_.segments().size() * 56,
               "PHDR is not the segment table");
    }
  }

  void check_sections() {
    const Header& header = file_.header();
    std::multimap<uint64_t, std::pair<uint64_t, std::string>> extents;  // offset: size, name
    extents.insert({0, {header.header_size(), "the header"}});
    if (!is_object())
      extents.insert(
          {header.program_headers_offset(), {file_.segments().size() * 56, "the segment table"}});
    if (!sections_.empty())
      extents.insert(
          {header.section_headers_offset(), {sections_.size() * 64, "the section table"}});
    for (const Section* section : sections_) {
      Json::Value& seen = seen_["sections"].append(Json::objectValue);
      seen["name"] = section->name();
      seen["type"] = to_string(section->type());
      seen["address"] = section->virtual_address();
      seen["offset"] = section->offset();
      seen["size"] = section->size();
      if (has_bytes(*section))
        extents.insert({section->offset(), {section->size(), section->name()}});
      if (is_loaded(*section) && section->size() != 0 && !is_object()) check_loading_of(*section);
    }
    uint64_t previous_end = 0;
    for (const auto& [offset, extent] : extents) {
      expect(offset >= previous_end, "{} overlaps what precedes it in the file", extent.second);
      previous_end = offset + extent.first;
    }
  }

  void check_loading_of(const Section& section) {
    const std::string name = section.name();
    const uint64_t address = section.virtual_address(), size = section.size();
    expect(address % std::max<uint64_t>(section.alignment(), 1) == 0, "{} is misaligned", name);
    if (section.has(Section::FLAGS::TLS)) {
      const Segment* tls = file_.get(Segment::TYPE::TLS);
      expect(tls != nullptr && lies_in(address, size, tls->virtual_address(), tls->virtual_size()),
             "{} is outside the TLS segment", name);
      if (!has_bytes(section)) return;  // .tbss takes no room in a LOAD
    }
    expect(has_bytes(section) ? is_mapped_from(address, section.offset(), size)
                              : load_holding(address, size) != nullptr,
           "{} is not where a LOAD puts it", name);
    // A program that no ld.so loads may keep its dynamic section in read-only memory.
    expect(!section.has(Section::FLAGS::WRITE) ||
               (section.type() == Section::TYPE::DYNAMIC && !file_.has(Tag::NEEDED)) ||
               is_mapped(address, size, Segment::FLAGS::W),
           "{} is not writable when loaded", name);
    expect(!section.has(Section::FLAGS::EXECINSTR) || is_mapped(address, size, Segment::FLAGS::X),
           "{} is not executable when loaded", name);
  }

  void check_section_links() {
    using enum Section::TYPE;
    for (const Section* section : sections_) {
      const auto expect_shape = [&](const std::set<Section::TYPE>& links, uint64_t entry_size) {
        expect(links.contains(sections_.at(section->link())->type()),
               "{} is linked to the wrong section", section->name());
        expect(entry_size == 0 ||
                   (section->entry_size() == entry_size && section->size() % entry_size == 0),
               "{} has entries of the wrong size", section->name());
      };
      const Section::TYPE type = section->type();
      if (type == SYMTAB || type == DYNSYM) expect_shape({STRTAB}, symbol_size);
      if (type == DYNAMIC) expect_shape({STRTAB}, dynamic_entry_size);
      if (type == GNU_VERDEF || type == GNU_VERNEED) expect_shape({STRTAB}, 0);
      if (type == HASH || type == GNU_HASH) expect_shape({DYNSYM}, 0);
      if (type == GNU_VERSYM) expect_shape({DYNSYM}, 2);
      if (type == GROUP) expect_shape({SYMTAB}, 4);
      // The IRELATIVE relocations of a static program need no symbols.
      if (type == RELA)
        expect_shape({SYMTAB, is_loaded(*section) ? DYNSYM : SYMTAB,
                      is_loaded(*section) && dynamic_symbols_.empty() ? SHT_NULL_ : SYMTAB},
                     relocation_size);
      if (type == STRTAB && section->size() != 0)
        expect(number_at<char>(section->content(), 0) == 0 &&
                   number_at<char>(section->content(), section->size() - 1) == 0,
               "{} does not start and end with a null", section->name());
      for (uint64_t at = 4; type == GROUP && at < section->size(); at += 4)
        expect(
            sections_.at(number_at<uint32_t>(section->content(), at))->has(Section::FLAGS::GROUP),
            "a group holds a section that is not marked as a member");
    }
  }

  // ld.so finds tables by the dynamic section, and binutils by the section headers.
  void check_dynamic_section() {
    const Segment* dynamic = file_.get(Segment::TYPE::DYNAMIC);
    if (dynamic == nullptr) return;
    for (const DynamicEntry& entry : file_.dynamic_entries()) {
      seen_["dynamic"][to_string(entry.tag())] = entry.value();
      if (const auto* need = entry.cast<DynamicEntryLibrary>())
        seen_["needed"].append(need->name());
      if (const auto* own = entry.cast<DynamicSharedObject>()) seen_["soname"] = own->name();
    }
    expect(file_.has(Tag::DT_NULL_), "the dynamic section has no end");
    for (const Tag tag : {Tag::INIT, Tag::FINI})
      expect(!file_.has(tag) || is_mapped(dynamic_value(tag), 1, Segment::FLAGS::X),
             "DT_{} is not in code", to_string(tag));
    if (sections_.empty()) return;
    const Section* own = section_at(dynamic->virtual_address());
    expect(own != nullptr && own->type() == Section::TYPE::DYNAMIC, "DYNAMIC is not .dynamic");

    using enum Section::TYPE;
    check_table(Tag::SYMTAB, DYNSYM, dynamic_symbols_.size() * symbol_size);
    check_table(Tag::VERSYM, GNU_VERSYM, dynamic_symbols_.size() * 2);
    check_table(Tag::STRTAB, STRTAB, dynamic_value(Tag::STRSZ));
    check_table(Tag::RELA, RELA, dynamic_value(Tag::RELASZ));
    check_table(Tag::JMPREL, RELA, dynamic_value(Tag::PLTRELSZ));
    check_table(Tag::RELR, RELR, dynamic_value(Tag::RELRSZ));
    check_table(Tag::INIT_ARRAY, INIT_ARRAY, dynamic_value(Tag::INIT_ARRAYSZ));
    check_table(Tag::FINI_ARRAY, FINI_ARRAY, dynamic_value(Tag::FINI_ARRAYSZ));
    check_table(Tag::GNU_HASH, GNU_HASH);
    check_table(Tag::HASH, HASH);
    check_table(Tag::VERNEED, GNU_VERNEED);
    check_table(Tag::VERDEF, GNU_VERDEF);
  }

  void check_table(Tag tag, Section::TYPE type, std::optional<uint64_t> size = {}) {
    if (!file_.has(tag) || size == 0) return;
    const Section* section = section_at(dynamic_value(tag));
    expect(section != nullptr && section->type() == type &&
               size.value_or(section->size()) == section->size(),
           "DT_{} disagrees with the section headers", to_string(tag));
  }

  void check_versions() {
    const auto add = [&](uint16_t index, const std::string& name, uint32_t hash) {
      expect(versions_.emplace(index, name).second, "two versions have the number {}", index);
      expect(hash == hash32(name.c_str()), "version {} has the wrong hash", name);
    };
    for (const SymbolVersionDefinition& version : file_.symbols_version_definition())
      if (expect(!version.symbols_aux().empty(), "a version has no name"))
        add(version.ndx(), version.symbols_aux()[0].name(), version.hash());
    for (const SymbolVersionRequirement& library : file_.symbols_version_requirement()) {
      expect(file_.has_library(library.name()), "versions are asked of {}, which is not needed",
             library.name());
      for (const SymbolVersionAuxRequirement& version : library.auxiliary_symbols())
        add(version.other() & ~hidden_version, version.name(), version.hash());
    }
    const auto expect_count = [&](Tag tag, Section::TYPE type, size_t count) {
      expect(dynamic_value(tag) == count &&
                 (!file_.has(type) || file_.get(type)->information() == count),
             "DT_{} disagrees with its table", to_string(tag));
    };
    expect_count(Tag::VERDEFNUM, Section::TYPE::GNU_VERDEF,
                 file_.symbols_version_definition().size());
    expect_count(Tag::VERNEEDNUM, Section::TYPE::GNU_VERNEED,
                 file_.symbols_version_requirement().size());
  }

  // "@@NAME" for a definition's default version, "@NAME" for any other, and "" for none.
  std::string version_of(const Symbol& symbol) {
    const uint16_t value = symbol.has_version() ? symbol.symbol_version()->value() : 0;
    const uint16_t index = value & ~hidden_version;
    if (index < 2 || !expect(versions_.contains(index), "{} has no known version", symbol.name()))
      return "";
    return (symbol.shndx() != 0 && value == index ? "@@" : "@") + versions_[index];
  }

  void check_symbols(const char* key, Section::TYPE type, const SymbolList& symbols) {
    const Section* table = file_.get(type);
    if (table != nullptr)
      expect(table->size() == symbols.size() * symbol_size, "some of {} is unreadable",
             table->name());
    for (size_t index = 1; index < symbols.size(); ++index) {
      const Symbol& symbol = *symbols[index];
      Json::Value& seen = seen_[key].append(Json::objectValue);
      seen["name"] = symbol.name();
      seen["version"] = version_of(symbol);
      seen["type"] = to_string(symbol.type());
      seen["binding"] = to_string(symbol.binding());
      seen["defined"] = symbol.shndx() != 0;
      seen["value"] = symbol.value();
      seen["size"] = symbol.size();
      expect(table == nullptr || symbol.is_local() == (index < table->information()),
             "{} is on the wrong side of the last local symbol", symbol.name());
      if (symbol.shndx() == 0 || symbol.shndx() >= first_reserved_section || sections_.empty())
        continue;
      const Section& section = *sections_.at(symbol.shndx());
      seen["section"] = section.name();
      // Marks such as _end and __ehdr_start have no size, and may lie outside their section.
      if (symbol.size() == 0) continue;
      uint64_t address = symbol.value();
      if (symbol.type() == Symbol::TYPE::TLS && file_.has(Segment::TYPE::TLS))
        address += file_.get(Segment::TYPE::TLS)->virtual_address();
      expect(lies_in(address, symbol.size(), section.virtual_address(), section.size()),
             "{} is outside its section in {}", symbol.name(),
             type == Section::TYPE::SYMTAB ? ".symtab" : ".dynsym");
    }
  }

  // These two walk the tables as ld.so does, and say whether they come to the symbol.
  bool gnu_hash_finds(size_t wanted) const {
    const GnuHash& table = *file_.gnu_hash();
    const uint32_t hash = dl_new_hash(dynamic_symbols_[wanted]->name().c_str());
    if (table.buckets().empty() || table.bloom_filters().empty() || !table.check(hash))
      return false;
    for (size_t index = table.buckets()[hash % table.nb_buckets()];; ++index) {
      const uint32_t entry = table.hash_values().at(index - table.symbol_index());
      if (index == wanted) return (entry | 1) == (hash | 1);
      if ((entry & 1) != 0) return false;
    }
  }

  bool sysv_hash_finds(size_t wanted) const {
    const SysvHash& table = *file_.sysv_hash();
    if (table.buckets().empty()) return false;
    size_t index =
        table.buckets()[hash32(dynamic_symbols_[wanted]->name().c_str()) % table.nbucket()];
    for (size_t steps = 0; index != 0 && index != wanted && steps < table.nchain(); ++steps)
      index = table.chains().at(index);
    return index == wanted;
  }

  void check_hash_tables() {
    for (size_t index = 1; index < dynamic_symbols_.size(); ++index) {
      const Symbol& symbol = *dynamic_symbols_[index];
      // An undefined function with a value is a PLT entry that stands for the function's address.
      if (symbol.is_local() || (symbol.shndx() == 0 && symbol.value() == 0)) continue;
      expect(file_.use_gnu_hash() || file_.use_sysv_hash(), "no hash table has {}", symbol.name());
      expect(!file_.use_gnu_hash() || gnu_hash_finds(index), "DT_GNU_HASH misses {}",
             symbol.name());
      expect(!file_.use_sysv_hash() || sysv_hash_finds(index), "DT_HASH misses {}", symbol.name());
    }
  }

  void check_relocations() {
    uint64_t unpacked = 0, relative_count = dynamic_value(Tag::RELACOUNT);
    std::set<uint64_t> places;
    for (const Relocation& relocation : file_.relocations()) {
      const Relocation::TYPE type = relocation.type();
      const uint64_t place = relocation.address();
      const Section* target = relocation.has_section() ? relocation.section() : nullptr;
      const bool is_for_loader = relocation.purpose() == Relocation::PURPOSE::DYNAMIC ||
                                 relocation.purpose() == Relocation::PURPOSE::PLTGOT ||
                                 type == Relocation::TYPE::X86_64_IRELATIVE;
      const SymbolList& symbols = is_for_loader ? dynamic_symbols_ : symbols_;
      const bool has_symbol =
          relocation.info() != 0 && expect(relocation.info() < symbols.size(),
                                           "the relocation at {:#x} names no symbol", place);
      Json::Value& seen = seen_["relocations"].append(Json::objectValue);
      seen["type"] = std::string(to_string(type)).erase(0, std::strlen("X86_64_"));
      seen["address"] = place;
      seen["addend"] = relocation.addend();
      seen["symbol"] = has_symbol ? symbols[relocation.info()]->name() : "";
      seen["dynamic"] = is_for_loader;
      unpacked += relocation.is_relatively_encoded() ? 0 : 1;
      if (relative_count > 0 && relocation.purpose() == Relocation::PURPOSE::DYNAMIC &&
          relocation.is_rela()) {
        expect(type == Relocation::TYPE::X86_64_RELATIVE, "DT_RELACOUNT is too large");
        --relative_count;
      }
      if (type == Relocation::TYPE::X86_64_NONE) continue;
      if (is_for_loader) {
        expect(places.insert(place).second, "{:#x} is relocated twice", place);
        check_dynamic_relocation(relocation);
      } else {
        expect(target != nullptr && lies_in(place, 1, target->virtual_address(), target->size()),
               "the relocation at {:#x} is outside its section", place);
      }
    }
    uint64_t listed = 0;
    for (const Section* section : sections_)
      if (section->type() == Section::TYPE::RELA) listed += section->size() / relocation_size;
    expect(sections_.empty() || unpacked == listed, "the sections hold {} relocations, not {}",
           listed, unpacked);
  }

  void check_dynamic_relocation(const Relocation& relocation) {
    using enum Relocation::TYPE;
    const uint64_t place = relocation.address();
    const Relocation::TYPE type = relocation.type();
    expect(is_mapped(place, type == X86_64_COPY ? 1 : 8,
                     file_.has(Tag::TEXTREL) ? Segment::FLAGS::R : Segment::FLAGS::W),
           "the relocation at {:#x} is not in writable memory", place);
    if (type == X86_64_GLOB_DAT || type == X86_64_JUMP_SLOT || type == X86_64_COPY)
      expect(relocation.info() != 0, "the relocation at {:#x} names no symbol", place);
    if (type == X86_64_IRELATIVE)
      expect(is_mapped(relocation.addend(), 1, Segment::FLAGS::X),
             "the resolver for {:#x} is not in code", place);
  }

  void check_notes() {
    for (const Note& note : file_.notes()) {
      seen_["notes"].append(to_string(note.type()));
      if (note.type() != Note::TYPE::GNU_BUILD_ID) continue;
      std::string id;
      for (const uint8_t byte : note.description()) id += fmt::format("{:02x}", byte);
      seen_["build_id"] = id;
    }
    for (const Section* section : sections_) {
      if (section->type() != Section::TYPE::NOTE) continue;
      const auto padded = [unit = section->alignment() == 8 ? 8U : 4U](uint64_t size) {
        return (size + unit - 1) / unit * unit;
      };
      uint64_t at = 0;
      while (at < section->size())
        at += padded(12 + number_at<uint32_t>(section->content(), at)) +
              padded(number_at<uint32_t>(section->content(), at + 4));
      expect(at == section->size(), "the notes in {} do not fill it", section->name());
      const auto shows = [&](const Segment& segment) {
        return segment.type() == Segment::TYPE::NOTE &&
               lies_in(section->offset(), at, segment.file_offset(), segment.physical_size());
      };
      const auto segments = file_.segments();
      expect(is_object() || !is_loaded(*section) ||
                 std::any_of(segments.begin(), segments.end(), shows),
             "no NOTE segment holds {}", section->name());
    }
  }

  // The unwinder searches the rows of .eh_frame_hdr, each a function's address and that of its FDE
  // in .eh_frame. Compilers and linkers for x86-64 write all of these as 32-bit distances.
  void check_unwind_index() {
    const Segment* segment = file_.get(Segment::TYPE::GNU_EH_FRAME);
    const Section* index = file_.get_section(".eh_frame_hdr");
    const Section* frames = file_.get_section(".eh_frame");
    if (sections_.empty() || (segment == nullptr && index == nullptr)) return;
    if (!expect(segment != nullptr && index != nullptr && frames != nullptr &&
                    segment->virtual_address() == index->virtual_address() &&
                    segment->virtual_size() == index->size(),
                "GNU_EH_FRAME is not .eh_frame_hdr"))
      return;
    const uint64_t base = index->virtual_address();
    const auto word = [](const Section* section, uint64_t at) {
      return number_at<int32_t>(section->content(), at);
    };
    if (!expect(word(index, 0) == 0x3b031b01, ".eh_frame_hdr has an unusual encoding")) return;
    expect(base + 4 + word(index, 4) == frames->virtual_address(),
           ".eh_frame_hdr does not point at .eh_frame");

    std::map<uint64_t, uint64_t> functions;  // by the address of the FDE
    for (uint64_t at = 0; at < frames->size() && word(frames, at) != 0;
         at += 4 + static_cast<uint32_t>(word(frames, at))) {
      const uint64_t address = frames->virtual_address() + at;
      if (word(frames, at + 4) != 0) functions[address] = address + 8 + word(frames, at + 8);
    }
    const uint64_t rows = word(index, 8);
    expect(rows == functions.size(), ".eh_frame_hdr has {} rows for {} FDEs", rows,
           functions.size());
    for (uint64_t row = 0, previous = 0; row < rows; ++row) {
      const uint64_t function = base + word(index, 12 + row * 8);
      expect(function >= previous && functions[base + word(index, 16 + row * 8)] == function &&
                 is_mapped(function, 1, Segment::FLAGS::X),
             "row {} of .eh_frame_hdr is wrong", row);
      seen_["unwound"].append(previous = function);
    }
  }

  const Binary& file_;
  uint64_t file_size_;
  std::vector<const Section*> sections_;
  SymbolList dynamic_symbols_, symbols_;
  std::map<uint16_t, std::string> versions_;
  Json::Value seen_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: elf-check FILE");
  LIEF::logging::disable();
  const uint64_t size = std::filesystem::file_size(argv[1]);
  Json::Value seen;
  if (const auto file = Parser::parse(std::string(argv[1])))
    seen = Checker(*file, size).check();
  else
    seen["faults"].append("LIEF cannot read it");
  fmt::print("{}", seen.toStyledString());
  return seen["faults"].empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "elf-check: %s\n", error.what());
  return 2;
}
