// Decides who gets a quick image, and which files it may map.
#include "server/pipeline/quick_image.h"

#include <algorithm>

#include "base/clock.h"
#include "cache/freshness.h"

namespace omos {
namespace {

constexpr uint64_t least_large_program = 12 << 20;  // of code and constants

// None of these writes to a library's read-only segments, except to libc's.
constexpr Pass quick_passes[] = {Pass::identity,   Pass::bind,        Pass::share_code,
                                 Pass::skip_empty, Pass::own_files,   Pass::concatenate,
                                 Pass::hugepages,  Pass::share_relro, Pass::dlopen};

// root may write anywhere, but leaves these folders to a package manager, which renames a new file
// over the old one.
bool is_beyond_the_user(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return false;
  if (::geteuid() != 0) return status.st_uid != ::geteuid() && ::access(path.c_str(), W_OK) != 0;
  const auto is_in = [&](std::string_view folder) { return path.starts_with(folder); };
  return status.st_uid == 0 &&
         std::ranges::any_of(std::array{"/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"}, is_in);
}

// A write to a mapped file would reach running processes, whose relocated data belongs to the old
// code. And a launch must be able to open the file, and to tell by its stamp that it is the same.
bool will_stay_as_it_is(const ModuleFile& file, ModuleFiles& files) {
  const FileTraits& traits = files.note(InputKind::content, file.path).traits;
  return file.elf->path() == file.real_path && is_beyond_the_user(file.real_path) &&
         cache::is_settled(file.stamp, wall_clock_ns()) && !traits.needs_open &&
         !traits.hides_writes && !traits.is_noexec;
}

// Whether each read-only page holds just what the file has there.
bool has_plain_segments(const ElfModule& elf) {
  Address end;
  for (const Elf64_Phdr& segment : loaded_segments(elf)) {
    if (pages_of(segment).start < end ||
        ((segment.p_flags & PF_W) == 0 && segment.p_filesz != segment.p_memsz))
      return false;
    end = pages_of(segment).end;
  }
  return true;
}

}  // namespace

bool is_small_program(const Plan& plan) {
  uint64_t size = 0;
  for (const PlannedModule& module : plan.modules) size += read_only_size(*module.file);
  return size < least_large_program;
}

bool needs_full_image(const Program& program) {
  const auto only_switches_off = [](const Specialization& each) {
    return std::ranges::any_of(pass_rows, [&](const PassRow& row) {
      return row.is_on_by_default && row.switch_name == each.kind;
    });
  };
  return program.name.empty() || !program.plugin_passes.empty() || !program.constraints.empty() ||
         !std::ranges::all_of(program.specializations, only_switches_off);
}

QuickImage::QuickImage(Plan& plan) {
  for (PlannedModule& module : plan.modules) {
    for (const PassRow& row : pass_rows)
      if (std::ranges::count(quick_passes, row.id) == 0) module.passes.set(row.id, false);
    // It would read all of the library's symbols, to save a launch two page faults.
    if (read_only_size(*module.file) >= least_huge_code) module.passes.set(Pass::skip_empty, false);
  }
}

// A file costs a launch one descriptor, as the library's region does in the full image. The
// executable is copied: only the kernel's exec could keep its file from being written.
void QuickImage::choose_files(const Plan& plan, ModuleFiles& files, Image& image) {
  size_t count = std::ranges::count_if(image.modules, [](const ImageModule& module) {
    return !module.why_mapped_from_file.empty() || module.has_header_from_file;
  });
  for (const ModuleFile* library : plan.files.libraries) {
    const auto module =
        std::ranges::find(image.modules, library->real_path, &ImageModule::real_path);
    if (count >= launch::max_mapped_files || module == image.modules.end() ||
        read_only_size(*library) < least_huge_code || library->elf->soname() == "libc.so.6" ||
        !module->why_mapped_from_file.empty() || module->split_data.size() != 0 ||
        !has_plain_segments(*library->elf) || !will_stay_as_it_is(*library, files))
      continue;
    module->huge_code = {};
    mapped_.push_back(&*module);
    ++count;
  }
}

void QuickImage::map_files(Layout& layout) const {
  for (const ImageModule* module : mapped_) {
    std::vector<PlannedMapping> mappings;
    for (const Elf64_Phdr& segment : loaded_segments(*module->elf)) {
      if ((segment.p_flags & PF_W) != 0) continue;
      const Range pages = moved(pages_of(segment), module->base);
      const uint64_t offset = align_down(segment.p_offset, page_size);
      PlannedMapping* last = mappings.empty() ? nullptr : &mappings.back();
      if (last != nullptr && module->passes.has(Pass::concatenate) &&
          last->range.end == pages.start && last->offset + last->range.size() == offset) {
        last->range.end = last->content.end = pages.end;
        last->protection |= protection_of(segment);
      } else {
        mappings.push_back({.range = pages,
                            .protection = protection_of(segment),
                            .backing = Backing::file,
                            .module = module,
                            .content = pages,
                            .offset = offset});
      }
    }
    for (PlannedMapping& mapping : mappings) layout.replace(std::move(mapping));
  }
}

}  // namespace omos
