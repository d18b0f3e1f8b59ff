// The heap is anonymous memory, as malloc's always is, since madvise could tell any other kind. The
// loader reads the contents into it.
#include "server/passes/preinit/early_heap.h"

#include <algorithm>

namespace omos {
namespace {

// Clearing and filling a huge page costs as much as the faults on a heap of about this size.
constexpr uint64_t least_huge_heap = 384 << 10;

}  // namespace

void map_early_heap(const Capture& capture, Layout& layout) {
  if (!capture.has_early_heap) return;
  const Image& image = capture.image;
  const ImageModule& interpreter = image.interpreter();
  const auto has_content = [&](Address page) {
    return image.end_of_content({page, page + page_size}) != page;
  };
  const auto content_of = [&](Range pages) {
    return runs_of_pages(pages, 2 * page_size, has_content);
  };
  constexpr int read_write = PROT_READ | PROT_WRITE;

  // Each process writes to most of the heap, at the latest when it frees it. A huge page saves
  // those faults, but costs memory, so it is only for those who ask for preinit.
  Range heap{capture.runs[0]->used_heap().end, capture.heap_end};
  const Range huge{interpreter.span.end, interpreter.span.end + huge_page_size};
  if (interpreter.passes.has(Pass::preinit) && interpreter.passes.has(Pass::hugepages) &&
      huge.start.value % huge_page_size == 0) {
    const std::vector<Range> runs = content_of({huge.start, std::min(huge.end, heap.end)});
    uint64_t size = 0;
    for (const Range run : runs) size += run.size();
    if (size >= least_huge_heap) {
      layout.replace({huge, read_write, Backing::huge_zeros, &interpreter});
      for (const Range run : runs) layout.add_copy(interpreter, run);
      heap.start = std::max(heap.start, huge.end);
    }
  }
  if (heap.start >= heap.end) return;
  layout.replace({heap, read_write, Backing::zeros, &interpreter});
  for (const Range run : content_of(heap)) layout.add_copy(interpreter, run);
}

}  // namespace omos
