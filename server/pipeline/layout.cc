// A module keeps its inner distances. Headers, code, constants and RELRO become one mapping that is
// readable and executable, and the data another. Split libraries have one such pair between them.
#include "server/pipeline/layout.h"

#include <sys/mman.h>

#include <algorithm>

#include "server/image/refusal.h"

namespace omos {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;
// Padding or zeros up to this size cost less than another mapping.
constexpr uint64_t cheap_filler = 64 << 10;
constexpr uint64_t joined_zeros_limit = 4 * cheap_filler;
// Clearing and filling a huge page costs as much as the faults on a heap of about this size.
constexpr uint64_t least_huge_heap = 384 << 10;

struct Run {
  Range range;
  int protection = 0;
  bool is_writable() const { return (protection & PROT_WRITE) != 0; }
};

// Gives `range` its protection, whatever it had.
void paint(std::vector<Run>& runs, Range range, int protection) {
  if (range.end <= range.start) return;
  std::vector<Run> painted{{range, protection}};
  for (const Run& run : runs) {
    if (run.range.start < range.start)
      painted.push_back({{run.range.start, std::min(run.range.end, range.start)}, run.protection});
    if (run.range.end > range.end)
      painted.push_back({{std::max(run.range.start, range.end), run.range.end}, run.protection});
  }
  std::sort(painted.begin(), painted.end(),
            [](const Run& one, const Run& other) { return one.range.start < other.range.start; });
  runs = std::move(painted);
}

std::vector<Run> joined(const std::vector<Run>& runs, bool concatenate) {
  std::vector<Run> result;
  for (const Run& run : runs) {
    if (!result.empty()) {
      Run& last = result.back();
      const uint64_t gap = run.range.start - last.range.end;
      const bool both_read_only = !last.is_writable() && !run.is_writable();
      if ((gap == 0 && last.protection == run.protection) ||
          (concatenate && both_read_only && gap <= cheap_filler)) {
        last.range.end = run.range.end;
        last.protection |= run.protection;
        continue;
      }
    }
    result.push_back(run);
  }
  return result;
}

// The end of the last page that holds anything but zeros.
Address end_of_content(const Image& image, Range range) {
  static constexpr std::array<uint8_t, page_size> zeros{};
  Address end = range.end;
  while (end > range.start &&
         std::memcmp(image.bytes(end - page_size, page_size).data(), zeros.data(), page_size) == 0)
    end = end - page_size;
  return end;
}

// Each process writes to most of what early constructors allocated, at the latest when it frees it.
// Returns where the rest of ld.so's heap begins.
Address add_huge_heap(const ImageModule& interpreter, const Capture& capture, Layout& layout) {
  const Range page{interpreter.span.end, interpreter.span.end + huge_page_size};
  const Range content{
      page.start,
      end_of_content(capture.image, {page.start, std::min(page.end, capture.heap_end)})};
  if (!capture.has_early_heap || interpreter.switches.contains("no-hugepages") ||
      page.start.value % huge_page_size != 0 || content.size() < least_huge_heap)
    return page.start;
  layout.pieces.push_back({page, read_write, Store::huge_zeros, &interpreter});
  layout.pieces.push_back({content, read_write, Store::copy, &interpreter, content});
  return page.end;
}

std::vector<Run> runs_of(const ImageModule& module, const Capture& capture, Layout& layout) {
  std::vector<Run> runs;
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
    paint(runs, moved(pages_of(segment), module.base), protection_of(segment));
  if (module.is_interpreter) {
    const Address annex{align_down(capture.image.lowest_code().value, page_size)};
    paint(runs, {annex, module.span.start}, PROT_READ | PROT_EXEC);
    paint(runs, {add_huge_heap(module, capture, layout), capture.heap_end}, read_write);
  }
  // A static program relocates itself, and protects its RELRO afterwards.
  const bool is_relocated = capture.start.interpreter_base != Address{};
  if (const Range relro = moved(relro_pages(*module.elf), module.base); is_relocated) {
    const bool needs_repair = capture.image.has_fixups(relro);
    paint(runs, relro, needs_repair ? read_write : PROT_READ);
    if (needs_repair) layout.protections.push_back({relro.start.value, relro.size(), PROT_READ});
  }
  return runs;
}

// Takes out of `runs` those in front of the first writable segment, which no relocation changes.
void add_own_code(const ImageModule& module, bool concatenate, std::vector<Run>& runs,
                  Layout& layout) {
  Address end = module.span.end;
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
    if ((segment.p_flags & PF_W) != 0)
      end = std::min(end, moved(pages_of(segment), module.base).start);
  const auto rest = std::ranges::find_if(runs, [&](const Run& run) { return run.range.end > end; });
  for (const Run& run : joined({runs.begin(), rest}, concatenate))
    layout.pieces.push_back({run.range, run.protection, Store::own_code, &module, run.range});
  runs.erase(runs.begin(), rest);
}

void add_pieces(const ImageModule& module, const Capture& capture, Range huge, Layout& layout) {
  std::vector<Run> runs = runs_of(module, capture, layout);
  if (huge.size() != 0) {
    layout.pieces.push_back({huge,
                             PROT_READ | PROT_EXEC,
                             Store::huge_code,
                             &module,
                             {std::max(huge.start, module.span.start), huge.end}});
    paint(runs, huge, PROT_NONE);
    std::erase_if(runs, [&](const Run& run) { return run.range == huge; });
  }
  const bool concatenate = !module.switches.contains("no-concatenate");
  if (module.shares_code && &module != &capture.image.modules.front())
    add_own_code(module, concatenate, runs, layout);
  for (const Run& run : joined(runs, concatenate)) {
    Range stored = run.range;
    if (!run.is_writable()) {
      if (capture.image.has_fixups(stored))
        refuse(Reason::unexplained, "read-only memory of {} belongs to one process", module.path);
      layout.pieces.push_back({stored, run.protection, Store::code, &module, stored});
      continue;
    }
    const Address end = end_of_content(capture.image, stored);
    if (stored.end - end > cheap_filler) {
      layout.pieces.push_back({{end, stored.end}, run.protection, Store::zeros, &module});
      stored.end = end;
    }
    if (stored.size() != 0)
      layout.pieces.push_back({stored, run.protection, Store::data, &module, stored});
  }
}

void add_joined_code(const Image& image, const Placement& placement, Layout& layout) {
  constexpr int read_execute = PROT_READ | PROT_EXEC;
  const Range code = placement.joined.code;
  const Range huge = placement.joined_huge_code;
  layout.pieces.push_back(huge.size() != 0
                              ? Piece{huge, read_execute, Store::huge_code, nullptr, code}
                              : Piece{code, read_execute, Store::code, nullptr, code});
  // Now and then a page of RELRO holds the address of a function in the vDSO.
  for (Address page = code.start; page < code.end; page = page + page_size) {
    const Range repaired{page, page + page_size};
    if (!image.has_fixups(repaired)) continue;
    layout.pieces.push_back({repaired, read_write, Store::data, nullptr, repaired, true});
    layout.protections.push_back({page.value, page_size, PROT_READ});
  }
}

// Only long runs of zeros are worth two more mappings.
void add_joined_data(const Image& image, Range data, Layout& layout) {
  const auto store = [&](Range range) {
    if (range.size() != 0)
      layout.pieces.push_back({range, read_write, Store::data, nullptr, range});
  };
  Address stored_end = data.end;
  for (Address top = data.end; top > data.start;) {
    const Address content_end = end_of_content(image, {data.start, top});
    if (top - content_end > joined_zeros_limit) {
      store({top, stored_end});
      layout.pieces.push_back({{content_end, top}, read_write, Store::zeros});
      stored_end = content_end;
    }
    top = content_end - page_size;
  }
  store({data.start, stored_end});
}

}  // namespace

Layout lay_out(const Capture& capture, const Placement& placement) {
  Layout layout;
  if (placement.joined.code.size() != 0) {
    add_joined_code(capture.image, placement, layout);
    add_joined_data(capture.image, placement.joined.data, layout);
  }
  for (const ImageModule& module : capture.image.modules) {
    if (module.parted_data.size() != 0) continue;
    const auto huge = placement.huge_code.find(module.real_path);
    add_pieces(module, capture, huge == placement.huge_code.end() ? Range{} : huge->second, layout);
  }
  std::ranges::stable_sort(layout.pieces, {}, [](const Piece& piece) { return piece.range.start; });
  return layout;
}

}  // namespace omos
