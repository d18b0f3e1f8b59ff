// Derives mappings from the modules' program headers.
#include "server/pipeline/layout.h"

#include <algorithm>

#include "server/passes/fragile_modules.h"

namespace omos {
namespace {

Layout map_module(const ImageModule& module, const Capture& capture) {
  Layout layout;
  const auto map = [&](Range range, int protection) {
    const Backing backing = (protection & PROT_WRITE) != 0 ? Backing::data : Backing::code;
    layout.replace({range, protection, backing, &module, range});
  };
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
    map(moved(pages_of(segment), module.base), protection_of(segment));
  if (module.is_interpreter) {
    const Address patch_code{align_down(capture.image.lowest_code().value, page_size)};
    map({patch_code, module.span.start}, PROT_READ | PROT_EXEC);
    map({module.span.end, capture.heap_end}, read_write);
  }
  // A static program relocates itself, and protects its RELRO afterwards.
  const bool is_relocated = capture.start.interpreter_base != Address{};
  if (const Range relro = moved(relro_pages(*module.elf), module.base); is_relocated) {
    const bool needs_repair = capture.image.has_fixups(relro);
    map(relro, needs_repair ? read_write : PROT_READ);
    if (needs_repair) layout.protections.push_back({relro.start.value, relro.size(), PROT_READ});
  }
  return layout;
}

// A buffer for madvise is aligned to a page, or is cut from a larger one by a module that advises,
// or is passed between the executable and such a module.
std::vector<std::reference_wrapper<const ImageModule>> modules_with_exposed_bss(
    const Image& image) {
  const auto advises = [](const ImageModule& module) { return may_advise_on_memory(*module.elf); };
  const auto has_aligned_bss = [](const ImageModule& module) {
    const Section* bss = module.elf->section(".bss");
    return bss == nullptr || bss->header.sh_addralign >= page_size;
  };
  const ImageModule& executable = image.executable();
  const bool executable_advises = advises(executable);
  std::vector<std::reference_wrapper<const ImageModule>> exposed;
  for (const ImageModule& module : image.modules) {
    const bool is_passed =
        &module == &executable
            ? module.elf->interpreter().empty() || std::ranges::any_of(image.modules, advises)
            : executable_advises && !module.is_interpreter && &module != image.libc();
    if (is_passed || advises(module) || has_aligned_bss(module) ||
        !module.why_mapped_from_file.empty())
      exposed.emplace_back(module);
  }
  return exposed;
}

}  // namespace

Layout map_segments(const Capture& capture) {
  Layout layout;
  for (const ImageModule& module : capture.image.modules) {
    if (module.split_data.size() != 0) continue;
    Layout own = map_module(module, capture);
    for (PlannedMapping& mapping : own.mappings) layout.add(std::move(mapping));
    for (const launch::Protection& relro : own.protections) layout.protections.push_back(relro);
  }
  return layout;
}

void make_bss_anonymous(const Image& image, Layout& layout) {
  for (const ImageModule& module : modules_with_exposed_bss(image)) {
    const Range relro = moved(relro_pages(*module.elf), module.base);
    for (const Elf64_Phdr& segment : loaded_segments(*module.elf)) {
      if ((segment.p_flags & PF_W) == 0) continue;
      const uint64_t start = module.base.value + segment.p_vaddr;
      const uint64_t end = start + segment.p_memsz;
      // A split library shares its last page with the next one.
      Range pages{
          {align_up(start + segment.p_filesz, page_size)},
          {module.split_data.size() != 0 ? align_down(end, page_size) : align_up(end, page_size)}};
      if (pages.overlaps(relro)) pages.start = relro.end;
      layout.replace({pages, read_write, Backing::zeros, &module});
      // Copy relocations and constructors that ran early have left something there.
      const auto has_content = [&](Address page) {
        return image.end_of_content({page, page + page_size}) != page;
      };
      for (const Range run : runs_of_pages(pages, 0, has_content)) layout.add_copy(module, run);
    }
  }
}

Layout as_protected(Layout layout) {
  for (const launch::Protection& protection : std::exchange(layout.protections, {})) {
    const Range range{{protection.address}, {protection.address + protection.size}};
    const auto holder = std::ranges::find_if(layout.mappings, [&](const PlannedMapping& mapping) {
      return mapping.range.contains(range.start);
    });
    layout.replace(
        {range, static_cast<int>(protection.protection), holder->backing, holder->module, range});
  }
  return layout;
}

void simplify_layout(const Image& image, Layout& layout) {
  layout.merge([](const PlannedMapping& first, const PlannedMapping& second) {
    return first.range.end == second.range.start && first.protection == second.protection;
  });
  std::vector<PlannedMapping> zeros;
  for (const PlannedMapping& mapping : layout.mappings) {
    if (mapping.module == nullptr) continue;
    if (mapping.backing == Backing::code && image.has_fixups(mapping.range))
      refuse(Reason::unexplained, "read-only memory of {} belongs to one process",
             mapping.module->path);
    if (mapping.backing != Backing::data) continue;
    if (const Range tail{image.end_of_content(mapping.range), mapping.range.end};
        tail.size() > cheap_filler)
      zeros.push_back({tail, mapping.protection, Backing::zeros, mapping.module});
  }
  for (PlannedMapping& mapping : zeros) layout.replace(std::move(mapping));
}

}  // namespace omos
