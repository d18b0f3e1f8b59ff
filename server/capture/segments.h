// Brings the bytes of a module's file into an image.
#pragma once

#include "server/capture/module_file.h"
#include "server/image/image.h"

namespace omos {

// Whole pages, as mmap would show them.
void copy_segment(const LoadedModule& module, const Elf64_Phdr& segment, Image& image);

}  // namespace omos
