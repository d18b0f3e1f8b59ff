// The layout stage. The loader makes one system call for each mapping of an image, so its memory is
// to be cut into as few as its protections allow. The passes do most of that, between and after the
// two steps here.
#pragma once

#include <sys/mman.h>

#include "server/capture/capture.h"
#include "server/emit/program.h"
#include "server/image/layout.h"

namespace omos {

constexpr int read_write = PROT_READ | PROT_WRITE;

// A mapping for each segment of each whole module, with the protection that ld.so left it with.
Layout map_segments(const Capture& capture);

// Merges the neighbours that differ in nothing, and makes anonymous memory of data that ends in
// many zeros. Refuses an image that has a fixup in memory which the loader cannot write.
void simplify_layout(const Image& image, Layout& layout);

// ld.so gives .bss anonymous pages, and madvise can tell them from a file's. They cost a mapping
// and more faults, so only the modules where that may matter get them.
void make_bss_anonymous(const Image& image, Layout& layout);

// For reports: the mappings once the loader has applied the protections.
Layout as_protected(Layout layout);

}  // namespace omos
