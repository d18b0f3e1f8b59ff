// ld.so writes to each module's RELRO and data, so the kernel dumps them. In an image they may
// never be written, and a debugger then needs the regions: the modules' files hold them
// unrelocated. Above all it finds the libraries through DT_DEBUG, in the executable's RELRO.
//
// The loader can mark a mapping by writing to it, which costs a page fault. coredump_filter would
// be cheaper for many modules, but children inherit it, and it dumps all code and mapped data files
// too.
#include "server/pipeline/core_ranges.h"

#include <algorithm>
#include <set>

#include "server/passes/fragile_modules.h"
#include "server/pipeline/original_executable.h"

namespace omos {
namespace {

// Bounds on what a launch pays. The program's own libraries are those that its user debugs.
constexpr size_t max_own_modules = 32;
constexpr size_t max_modules_with_system = 8;

bool is_system_library(const ImageModule& module) {
  return module.real_path.starts_with("/usr/lib") || module.real_path.starts_with("/lib");
}

// The kernel hands a core to a program or a socket whatever RLIMIT_CORE says.
bool ignores_core_limit() try {
  const std::string pattern = read_file("/proc/sys/kernel/core_pattern");
  return pattern.starts_with('|') || pattern.starts_with('@');
} catch (const Error&) {
  return false;
}

// The mappings as the kernel will have them, with each overlay cut out of what it covers.
Layout flattened(const Layout& layout) {
  Layout flat;
  for (const PlannedMapping& mapping : layout.mappings)
    if (mapping.backing != Backing::copy)
      flat.replace({mapping.range, mapping.protection, mapping.backing, mapping.module});
  return flat;
}

void add_range(const PlannedMapping& mapping, Range range, Layout& layout) {
  layout.core_ranges.push_back(
      {range.start.value, range.size(),
       mapping.is_writable() ? uint64_t{PROT_READ | PROT_WRITE} : PROT_READ});
}

void add_ranges(const Image& image, const ImageModule& module, const Layout& flat, Layout& layout) {
  const Range relro = moved(relro_pages(*module.elf), module.base);
  for (const PlannedMapping& mapping : flat.mappings) {
    const Range whole = mapping.range;
    if (mapping.module != &module || image.has_fixups(whole)) continue;
    if (image.pointers.overlaps(whole))
      continue;  // it is in the slid copy, or the loader writes it
    if (mapping.backing == Backing::data) add_range(mapping, whole, layout);
    if (!mapping.is_writable() && whole.overlaps(relro))
      add_range(mapping, {std::max(whole.start, relro.start), std::min(whole.end, relro.end)},
                layout);
  }
}

// gdb believes a PIE's address only if the program headers in memory are those of its file.
// The kernel dumps them unasked where an ELF file is mapped from its start.
void add_program_headers(const Capture& capture, Layout& layout) {
  const ImageModule& executable = capture.image.executable();
  if (executable.elf->header().e_type != ET_DYN || executable.has_header_from_file ||
      !executable.why_mapped_from_file.empty())
    return;
  const Range headers = original_program_headers(capture);
  const uint64_t start = align_down(headers.start.value, page_size);
  const uint64_t end = align_up(headers.end.value, page_size);
  const uint64_t protection =
      protection_of(*executable.elf->segment_at(headers.start - executable.base));
  if ((protection & PROT_WRITE) == 0)
    layout.core_ranges.push_back({start, end - start, protection});
}

}  // namespace

void choose_core_ranges(const Capture& capture, Layout& layout) {
  const Image& image = capture.image;
  std::vector<const ImageModule*> own;
  std::vector<const ImageModule*> system;
  for (const ImageModule& module : image.modules) {
    if (module.is_interpreter) continue;  // its fixups mark it
    (&module != &image.executable() && is_system_library(module) ? system : own).push_back(&module);
  }
  own.resize(std::min(own.size(), max_own_modules));
  system.resize(std::min(system.size(),
                         max_modules_with_system - std::min(own.size(), max_modules_with_system)));

  // Unlike a region, a slid copy will not be there when the core is read. Without the executable's
  // dynamic section, a debugger finds no library.
  const Layout flat = flattened(layout);
  std::set<const ImageModule*> copied;
  const auto add_copied_ranges = [&](const ImageModule* module) {
    if (!copied.insert(module).second) return;
    for (const PlannedMapping& mapping : flat.mappings)
      if (mapping.backing == Backing::slid_copy && mapping.module == module)
        add_range(mapping, mapping.range, layout);
  };
  const auto mark_early_if = [&](bool is_needed) {
    if (is_needed) layout.early_core_range_count = layout.core_ranges.size();
  };
  add_copied_ranges(&image.executable());
  mark_early_if(true);

  add_program_headers(capture, layout);
  for (const ImageModule* module : own) add_ranges(image, *module, flat, layout);
  for (const auto& group : {own, system}) std::ranges::for_each(group, add_copied_ranges);
  add_copied_ranges(nullptr);  // of split libraries
  const auto may_raise = [](const ImageModule* module) { return may_raise_limits(*module->elf); };
  mark_early_if(std::ranges::any_of(own, may_raise));

  for (const ImageModule& module : image.modules) add_copied_ranges(&module);
  mark_early_if(ignores_core_limit());
  for (const ImageModule* module : system) add_ranges(image, *module, flat, layout);
}

}  // namespace omos
