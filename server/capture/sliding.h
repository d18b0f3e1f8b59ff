// Which addresses of a program slide, and by how much in each run of ld.so.
#pragma once

#include <vector>

#include "server/capture/loader_run.h"
#include "server/image/image.h"

namespace omos {

// Sets Image::slid and its step, for all that can move: the modules but an executable that is not a
// PIE, and the ranges `beside` them.
void choose_slid_range(const std::vector<LoadedModule>& modules, std::vector<Range> beside,
                       Image& image);

constexpr int max_runs = 7;

// Of run `number`: 0 for the first, and for an image with fixed addresses.
uint64_t slide_of_run(const Image& image, int number);

// Where something of the first run lies in a run with that slide.
inline Address slid_by(const Image& image, uint64_t slide, Address address) {
  return image.slid.contains(address) ? address + slide : address;
}
inline Range slid_by(const Image& image, uint64_t slide, Range range) {
  const Address start = slid_by(image, slide, range.start);
  return {start, start + range.size()};
}

}  // namespace omos
