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

// The first run has none, nor has any run of an image with fixed addresses.
uint64_t slide_of_second_run(const Image& image);

// Where something of the first run lies in a run with that slide.
inline Address slid_by(const Image& image, uint64_t slide, Address address) {
  return image.slid.contains(address) ? address + slide : address;
}
inline Range slid_by(const Image& image, uint64_t slide, Range range) {
  const Address start = slid_by(image, slide, range.start);
  return {start, start + range.size()};
}

}  // namespace omos
