// Checks a module's bounds and reads its program headers and dynamic section.
#include "server/elf/elf_module.h"

#include <algorithm>

#include "server/elf/elf_file.h"

namespace omos {
namespace {

ElfProbe refusal(ElfKind kind, std::string problem, uint16_t type = ET_NONE) {
  return {.kind = kind, .type = type, .problem = std::move(problem)};
}

ElfProbe probe_segments(const ElfFile& elf) {
  const Elf64_Ehdr& header = elf.header;
  const auto damaged = [&](const char* problem) {
    return refusal(ElfKind::damaged, problem, header.e_type);
  };
  if (header.e_phentsize != sizeof(Elf64_Phdr) || header.e_phnum == 0)
    return damaged("damaged: it has no usable program headers");
  if (!lies_in(elf.bytes, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)))
    return damaged("truncated: its program headers lie past the end of the file");

  ElfProbe found{.kind = ElfKind::module, .type = header.e_type};
  bool loads = false;
  for (size_t index = 0; index < elf.header.e_phnum; ++index) {
    const Elf64_Phdr segment = elf.segment(index);
    if (segment.p_type == PT_DYNAMIC) found.is_dynamic = true;
    if (segment.p_type != PT_LOAD && segment.p_type != PT_INTERP) continue;
    if (segment.p_filesz != 0 && !lies_in(elf.bytes, segment.p_offset, segment.p_filesz))
      return damaged("truncated: a segment lies past the end of the file");
    if (segment.p_type == PT_LOAD) {
      if (segment.p_filesz > segment.p_memsz || segment.p_memsz > ~segment.p_vaddr)
        return damaged("damaged: a segment has impossible sizes");
      loads = true;
    } else if (segment.p_filesz != 0 && found.interpreter.empty()) {
      const std::string_view text = text_of(elf.contents(segment));
      found.interpreter = text.substr(0, text.find('\0'));
    }
  }
  return loads ? found : damaged("damaged: it has no loadable segment");
}

}  // namespace

ElfProbe ElfModule::probe(Bytes file) {
  if (!has_elf_magic(file)) return refusal(ElfKind::not_elf, "not an ELF file");
  if (file.size() > EI_DATA && (file[EI_CLASS] != ELFCLASS64 || file[EI_DATA] != ELFDATA2LSB))
    return refusal(ElfKind::foreign,
                   fmt::format("{}, not {}",
                               file[EI_CLASS] == ELFCLASS32 ? "a 32-bit ELF file"
                                                            : "an ELF file for another machine",
                               arch::machine.name));
  if (file.size() < sizeof(Elf64_Ehdr))
    return refusal(ElfKind::damaged, "truncated: its ELF header is incomplete");
  const ElfFile elf(file);
  const Elf64_Ehdr& header = elf.header;
  if (header.e_machine != native_machine)
    return refusal(ElfKind::foreign, fmt::format("an ELF file for machine {}, not {}",
                                                 header.e_machine, arch::machine.name));
  if (header.e_type == ET_REL)
    return refusal(ElfKind::object, "an object file, not an executable or a library", ET_REL);
  if (header.e_type != ET_EXEC && header.e_type != ET_DYN)
    return refusal(ElfKind::other, "neither an executable nor a library", header.e_type);
  return probe_segments(elf);
}

ElfProbe ElfModule::probe(const std::string& path) { return probe(MappedFile(path).bytes()); }

std::shared_ptr<const ElfModule> ElfModule::open(const std::string& path) {
  return std::make_shared<const ElfModule>(path);
}

ElfModule::ElfModule(const std::string& path) : path_(path), file_(path) {
  const ElfProbe found = probe(bytes());
  if (found.kind != ElfKind::module) fail("{}: {}", path, found.problem);
  const ElfFile elf(bytes());
  header_ = elf.header;
  interpreter_ = found.interpreter;
  for (size_t index = 0; index < header_.e_phnum; ++index) segments_.push_back(elf.segment(index));
  read_dynamic_section();
}

void ElfModule::read_dynamic_section() {
  const Elf64_Phdr* dynamic = segment(PT_DYNAMIC);
  if (dynamic == nullptr) return;
  // ld.so ignores the segment's size, and reads on until DT_NULL, which must therefore be there.
  for (const Elf64_Dyn entry : read_dynamic_entries(bytes_across_segments(dynamic->p_vaddr)))
    dynamic_.push_back(entry);
  bytes_at(dynamic->p_vaddr + dynamic_.size() * sizeof(Elf64_Dyn), sizeof(Elf64_Dyn));
  tables_.symbols = dynamic_value(DT_SYMTAB).value_or(0);
  tables_.symbol_versions = dynamic_value(DT_VERSYM).value_or(0);
  tables_.gnu_hash = dynamic_value(DT_GNU_HASH).value_or(0);
  tables_.sysv_hash = dynamic_value(DT_HASH).value_or(0);
  // ld.so ignores DT_STRSZ.
  if (const auto strings = dynamic_value(DT_STRTAB))
    tables_.strings = bytes_across_segments(*strings);

  for (const Elf64_Dyn& entry : dynamic_) {
    if (entry.d_tag == DT_NEEDED) needed_.emplace_back(dynamic_string(entry.d_un.d_val));
    if (entry.d_tag == DT_SONAME) soname_ = dynamic_string(entry.d_un.d_val);
    if (entry.d_tag == DT_RPATH) rpath_ = dynamic_string(entry.d_un.d_val);
    if (entry.d_tag == DT_RUNPATH) runpath_ = dynamic_string(entry.d_un.d_val);
  }
}

const Elf64_Phdr* ElfModule::segment(uint32_t type) const {
  const auto found = std::ranges::find(segments_, type, &Elf64_Phdr::p_type);
  return found == segments_.end() ? nullptr : &*found;
}

const Elf64_Phdr* ElfModule::segment_at(uint64_t address) const {
  for (const Elf64_Phdr& segment : segments_)
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_memsz) return &segment;
  return nullptr;
}

Bytes ElfModule::bytes_from(uint64_t address) const {
  const Elf64_Phdr* segment = segment_at(address);
  if (segment == nullptr || address - segment->p_vaddr >= segment->p_filesz)
    fail("{}: damaged: address {:#x} lies outside the file's segments", path_, address);
  return bytes().subspan(segment->p_offset, segment->p_filesz).subspan(address - segment->p_vaddr);
}

uint64_t ElfModule::file_offset(uint64_t address) const {
  return bytes_from(address).data() - bytes().data();
}

// Like bytes_from, but on through each further segment that continues the last both in memory and
// in the file. patchelf grows a file by such segments, and lays its tables across their borders.
Bytes ElfModule::bytes_across_segments(uint64_t address) const {
  const uint64_t offset = file_offset(address);
  uint64_t size = bytes_from(address).size();
  for (const Elf64_Phdr& next : segments_)
    if (next.p_type == PT_LOAD && next.p_vaddr == address + size && next.p_offset == offset + size)
      size += next.p_filesz;
  return bytes().subspan(offset, size);
}

Bytes ElfModule::bytes_at(uint64_t address, uint64_t size) const {
  if (size == 0) return {};
  Bytes rest = bytes_from(address);
  if (size > rest.size()) rest = bytes_across_segments(address);
  if (size > rest.size())
    fail("{}: damaged: {} bytes at address {:#x} overrun their segment", path_, size, address);
  return rest.first(size);
}

std::optional<uint64_t> ElfModule::dynamic_value(int64_t tag) const {
  const auto found = std::find_if(dynamic_.rbegin(), dynamic_.rend(),
                                  [&](const Elf64_Dyn& entry) { return entry.d_tag == tag; });
  if (found == dynamic_.rend()) return std::nullopt;
  return found->d_un.d_val;
}

std::optional<uint64_t> ElfModule::dynamic_entry_address(int64_t tag) const {
  for (size_t index = dynamic_.size(); index-- > 0;)
    if (dynamic_[index].d_tag == tag)
      return segment(PT_DYNAMIC)->p_vaddr + index * sizeof(Elf64_Dyn);
  return std::nullopt;
}

std::string_view ElfModule::dynamic_string(uint64_t offset) const {
  const std::string_view strings = text_of(tables_.strings);
  const size_t end = strings.find('\0', offset);
  if (end == std::string_view::npos) fail("{}: damaged: a name lies outside its table", path_);
  return strings.substr(offset, end - offset);
}

std::span<const Elf64_Rela> ElfModule::relocation_table(int64_t address_tag,
                                                        int64_t size_tag) const {
  const auto address = dynamic_value(address_tag);
  if (!address) return {};
  const Bytes table = bytes_at(*address, dynamic_value(size_tag).value_or(0));
  if (reinterpret_cast<uintptr_t>(table.data()) % alignof(Elf64_Rela) != 0)
    fail("{}: damaged: a relocation table is misaligned", path_);
  return {reinterpret_cast<const Elf64_Rela*>(table.data()), table.size() / sizeof(Elf64_Rela)};
}

std::span<const Elf64_Rela> ElfModule::relocations() const {
  const auto all = relocation_table(DT_RELA, DT_RELASZ);
  const auto plt = plt_relocations();
  // Some linkers count the PLT's relocations in DT_RELASZ too.
  const bool ends_with_plt = plt.size() <= all.size() && all.last(plt.size()).data() == plt.data();
  return ends_with_plt ? all.first(all.size() - plt.size()) : all;
}

std::span<const Elf64_Rela> ElfModule::plt_relocations() const {
  return relocation_table(DT_JMPREL, DT_PLTRELSZ);
}

std::vector<uint64_t> ElfModule::packed_relocations() const {
  return read_packed_relocations(
      bytes_at(dynamic_value(DT_RELR).value_or(0), dynamic_value(DT_RELRSZ).value_or(0)));
}

}  // namespace omos
