// Tells a captured ld.so that split libraries do not own what lies between their parts.
#pragma once

#include "server/capture/loader_run.h"

namespace omos {

// The room that correct_link_maps needs among the split libraries.
uint64_t link_map_table_size(size_t module_count);

// Finds ld.so's private fields by probing, changes them, and asks dladdr and _dl_find_object about
// each part of each library. Throws a Refusal unless all their answers are right.
void correct_link_maps(LoaderRun& run, Range room);

}  // namespace omos
