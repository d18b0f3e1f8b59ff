// Opens modules for a capture and refuses shapes that an image cannot hold.
#include "server/capture/module_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "server/image/refusal.h"

namespace omos {
namespace {

constexpr uint64_t max_span = uint64_t{1} << 40;

void measure(ModuleFile& file) {
  const std::vector<Elf64_Phdr> segments = loaded_segments(*file.elf);
  if (segments.empty()) refuse(Reason::unsupported, "{} has no segments", file.path);
  uint64_t previous_end = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_vaddr < previous_end || segment.p_vaddr > max_span ||
        segment.p_memsz > max_span || segment.p_filesz > segment.p_memsz ||
        (segment.p_vaddr - segment.p_offset) % page_size != 0)
      refuse(Reason::unsupported, "{} has segments that overlap or are misaligned", file.path);
    if ((segment.p_flags & PF_W) != 0 && (segment.p_flags & PF_X) != 0)
      refuse(Reason::unsupported, "{} has a segment that is writable and executable", file.path);
    previous_end = segment.p_vaddr + segment.p_memsz;
    if (std::has_single_bit(segment.p_align))
      file.alignment = std::max(file.alignment, segment.p_align);
  }
  file.span = {pages_of(segments.front()).start, pages_of(segments.back()).end};
  if (file.elf->dynamic_value(DT_TEXTREL) ||
      (file.elf->dynamic_value(DT_FLAGS).value_or(0) & DF_TEXTREL) != 0)
    refuse(Reason::unsupported, "{} has text relocations", file.path);
}

}  // namespace

Range pages_of(const Elf64_Phdr& segment) {
  return {{align_down(segment.p_vaddr, page_size)},
          {align_up(segment.p_vaddr + segment.p_memsz, page_size)}};
}

int protection_of(const Elf64_Phdr& segment) {
  return ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) |
         ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

std::vector<Elf64_Phdr> loaded_segments(const ElfModule& elf) {
  std::vector<Elf64_Phdr> segments = elf.segments();
  std::erase_if(segments, [](const Elf64_Phdr& segment) {
    return segment.p_type != PT_LOAD || segment.p_memsz == 0;
  });
  return segments;
}

Range relro_pages(const ElfModule& elf) {
  const Elf64_Phdr* relro = elf.segment(PT_GNU_RELRO);
  if (relro == nullptr) return {};
  return {{align_down(relro->p_vaddr, page_size)},
          {align_down(relro->p_vaddr + relro->p_memsz, page_size)}};
}

Address first_writable_page(const ElfModule& elf, Address base, Range span) {
  Address first = span.end;
  for (const Elf64_Phdr& segment : loaded_segments(elf))
    if ((segment.p_flags & PF_W) != 0)
      first = std::min(first, moved(pages_of(segment), base).start);
  return first;
}

uint64_t read_only_size(const ModuleFile& file) {
  uint64_t size = 0;
  for (const Elf64_Phdr& segment : loaded_segments(*file.elf)) {
    if ((segment.p_flags & PF_W) != 0) break;
    size += segment.p_memsz;
  }
  return size;
}

const Input& ModuleFiles::note(InputKind kind, const std::string& path) {
  if (!path.starts_with('/')) note_working_folder();
  return log_.note(kind, path_from(working_folder_, path));
}

const ModuleFile* ModuleFiles::open(const std::string& path) {
  const Input& input = note(InputKind::content, path);
  if (!S_ISREG(input.stamp.mode) || ::access(input.path.c_str(), R_OK) != 0) return nullptr;
  const std::string real = real_path(input.path);
  if (const auto known = by_real_path_.find(real); known != by_real_path_.end())
    return &known->second;

  const auto view = views_.find(real);
  const std::string& source = view == views_.end() ? real : view->second;
  const ElfProbe probe = ElfModule::probe(source);
  if (probe.kind == ElfKind::damaged) refuse(Reason::load_failed, "{}: {}", path, probe.problem);
  if (probe.kind != ElfKind::module) return nullptr;
  ModuleFile file{path, real, input.stamp, ElfModule::open(source)};
  measure(file);
  return &by_real_path_.emplace(real, std::move(file)).first->second;
}

}  // namespace omos
