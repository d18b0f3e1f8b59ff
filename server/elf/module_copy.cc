// Keeps the headers of a changed copy in step with its bytes.
#include "server/elf/module_copy.h"

#include <algorithm>

#include "server/elf/elf_builder.h"

namespace omos {

ModuleCopy::ModuleCopy(const ElfModule& original)
    : original_(original),
      file_(text_of(original.bytes())),
      header_(original.header()),
      segments_(original.segments()) {
  uint64_t end = 0;
  for (const Elf64_Phdr& segment : segments_)
    if (segment.p_type == PT_LOAD) end = std::max(end, segment.p_vaddr + segment.p_memsz);
  appended_bias_ = align_up(end, page_size) - align_up(file_.size(), page_size);
}

std::span<uint8_t> ModuleCopy::bytes_at(uint64_t offset, uint64_t size) {
  slice(bytes_of(file_), offset, size);  // checks the bounds
  return {reinterpret_cast<uint8_t*>(file_.data()) + offset, size};
}

void ModuleCopy::put(uint64_t offset, std::string_view bytes) {
  std::ranges::copy(bytes_of(bytes), bytes_at(offset, bytes.size()).begin());
}

uint64_t ModuleCopy::append(std::string_view bytes) { return append_aligned(file_, bytes); }

uint64_t ModuleCopy::append_on_new_page(std::string_view bytes, uint64_t offset_in_page) {
  file_.resize(align_up(file_.size(), page_size) + offset_in_page);
  file_ += bytes;
  return file_.size() - bytes.size();
}

// ld.so wants the PT_LOADs in the order of their addresses.
void ModuleCopy::add_segment(uint64_t start, uint32_t flags) {
  const uint64_t size = file_.size() - start;
  const uint64_t address = address_of(start);
  const auto last_load =
      std::find_if(segments_.rbegin(), segments_.rend(),
                   [](const Elf64_Phdr& header) { return header.p_type == PT_LOAD; });
  segments_.insert(last_load.base(),
                   {PT_LOAD, flags, start, address, address, size, size, page_size});
}

void ModuleCopy::move_segment(uint32_t type, uint64_t offset, uint64_t address, uint64_t size) {
  for (Elf64_Phdr& segment : segments_)
    if (segment.p_type == type)
      segment = {type, segment.p_flags, offset, address, address, size, size, 8};
}

void ModuleCopy::edit_sections(const std::function<bool(Elf64_Shdr&)>& edit) {
  for (size_t index = 1; index < original_.sections().size(); ++index)
    if (Elf64_Shdr section = original_.sections()[index].header; edit(section))
      put(header_.e_shoff + index * sizeof section, record_text(section));
}

void ModuleCopy::move_program_headers(uint64_t offset, uint64_t address) {
  header_.e_phoff = offset;
  header_.e_phnum = segments_.size();
  move_segment(PT_PHDR, offset, address, segments_.size() * sizeof(Elf64_Phdr));
}

std::string ModuleCopy::finish() && {
  put(0, record_text(header_));
  put(header_.e_phoff, records_text(segments_));
  return std::move(file_);
}

}  // namespace omos
