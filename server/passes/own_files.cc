// The own-files pass. Some code finds its program's files in /proc/self/maps: Rust's backtraces
// look up the executable there, and libraries look for the folder that they lie in. An image would
// show them its regions. So this pass maps the modules that such code may ask about from their own
// files, segment by segment as ld.so does, and the loader reads the relocated words over those
// pages.
#include <algorithm>

#include "base/file_systems.h"
#include "base/parallel.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

// A file that the build has made is no input, so a launch does not check it, and may not find it.
bool can_be_mapped(const ModuleFile& file, const std::string& derived_folder) {
  return folder_of(file.real_path) != real_path(derived_folder) &&
         !is_on_noexec_mount(file.real_path);
}

void map_segment(const Image& image, const ImageModule& module, const ElfModule& original,
                 const Elf64_Phdr& segment, Layout& layout) {
  const Address start = module.base + pages_of(segment).start.value;
  const Range pages{start, module.base + align_up(segment.p_vaddr + segment.p_filesz, page_size)};
  const uint64_t offset = align_down(segment.p_offset, page_size);
  const auto map = [&](Range range, int protection) {
    layout.replace({.range = range,
                    .protection = protection,
                    .backing = Backing::file,
                    .module = &module,
                    .content = range,
                    .offset = offset + (range.start - start)});
  };
  const auto is_as_in_file = [&](Address page) {
    const std::string_view kept = text_of(image.bytes(page, page_size));
    const std::string_view stored =
        text_of(original.bytes()).substr(offset + (page - start), page_size);
    return kept.starts_with(stored) &&
           kept.find_first_not_of('\0', stored.size()) == std::string_view::npos;
  };
  const int protection = protection_of(segment);
  if ((protection & PROT_EXEC) != 0) {
    // A sandbox may forbid making written pages executable, so changed code stays in its region.
    for (const Range run : runs_of_pages(pages, 0, is_as_in_file)) map(run, protection);
    return;
  }
  const std::vector<Range> changed = runs_of_pages(pages, page_size, std::not_fn(is_as_in_file));
  const bool is_written = (protection & PROT_WRITE) != 0 || !changed.empty();
  map(pages, is_written ? PROT_READ | PROT_WRITE : protection);
  for (const Range run : changed) layout.add_copy(module, run);
  if (is_written && (protection & PROT_WRITE) == 0)
    layout.protections.push_back({start.value, pages.size(), static_cast<uint64_t>(protection)});
}

void map_module(const Image& image, const ImageModule& module, Layout& layout) {
  const auto original = module.original_elf();
  for (const Elf64_Phdr& segment : loaded_segments(*original))
    if (segment.p_filesz != 0) map_segment(image, module, *original, segment, layout);
  // RELRO with a fixup is protected already.
  const Range relro = moved(relro_pages(*module.elf), module.base);
  if (relro.size() != 0 && !image.has_fixups(relro))
    layout.protections.push_back({relro.start.value, relro.size(), PROT_READ});
}

// Whether its first page holds no code and no view has changed it, so that the file's will do.
bool has_plain_header(const ModuleFile& file) {
  const Elf64_Phdr first = loaded_segments(*file.elf).front();
  return file.elf->path() == file.real_path && first.p_offset == 0 && first.p_flags == PF_R;
}

void map_header(const Image& image, const ImageModule& module, Layout& layout) {
  const Range page{module.span.start, module.span.start + page_size};
  if (!text_of(module.elf->bytes()).starts_with(text_of(image.bytes(page.start, page_size))))
    return;  // a plugin pass has written there
  PlannedMapping mapping{page,    PROT_READ, Backing::file,
                         &module, page,      module.huge_code.overlaps(page)};
  if (mapping.is_overlay)
    layout.add(std::move(mapping));
  else
    layout.replace(std::move(mapping));
}

}  // namespace

// A library may look for itself or for the executable, and the executable for any library, unless
// the blueprint asks to split that.
void map_own_files(const FilesStage& stage) {
  std::vector<PlannedModule>& modules = stage.plan.modules;
  for_each_in_parallel(
      modules, [](const PlannedModule& module) { return module.file->span.size(); },
      [](const PlannedModule& module) { scan_for_signs(*module.file->elf); });
  PlannedModule* executable = &modules.front();
  std::vector<const PlannedModule*> readers;
  const PlannedModule* header_reader = nullptr;
  for (const PlannedModule& module : modules) {
    const MapsUse use = use_of_own_maps(*module.file->elf);
    if (use == MapsUse::files) readers.push_back(&module);
    // A fixed executable's base address is 0, which is not in the list.
    if (use == MapsUse::executable_header && executable->file->elf->header().e_type == ET_DYN)
      header_reader = &module;
  }
  if (readers.empty() && header_reader == nullptr) return;
  if (readers.empty() && has_plain_header(*executable->file) &&
      can_be_mapped(*executable->file, stage.derived_folder)) {
    executable->has_header_from_file = true;
    return;
  }
  const PlannedModule* first_reader = readers.empty() ? header_reader : readers.front();
  const bool seeks_libraries = !readers.empty() && first_reader == executable;
  size_t count = 0;
  for (PlannedModule& module : modules) {
    const bool is_reader = std::ranges::count(readers, &module) != 0;
    const bool is_sought =
        is_reader || &module == executable || (seeks_libraries && !module.passes.has(Pass::split));
    if (!is_sought) continue;
    if (!can_be_mapped(*module.file, stage.derived_folder))
      module.leave_out(Pass::own_files, "its file is in the cache, or on a noexec mount");
    else if (++count > launch::max_mapped_files)
      module.leave_out(Pass::own_files, "the program has too many libraries");
    else
      module.why_mapped_from_file =
          fmt::format("it is mapped from its own file, since {} reads /proc/self/maps",
                      name_of((is_reader ? &module : first_reader)->file->path));
  }
}

void map_own_files(const MappingsStage& stage) {
  for (const ImageModule& module : stage.image.modules) {
    if (module.has_header_from_file) map_header(stage.image, module, stage.layout);
    if (!module.why_mapped_from_file.empty()) map_module(stage.image, module, stage.layout);
  }
}

}  // namespace omos
