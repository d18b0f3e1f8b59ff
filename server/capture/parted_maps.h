// Tells a captured ld.so that split libraries do not own what lies between their code and data.
#pragma once

#include "server/capture/loader_run.h"

namespace omos {

// The room that mend_parted_maps needs in the joined data.
uint64_t parted_maps_room(size_t module_count);

// Finds ld.so's private fields by probing, changes them, and asks dladdr and _dl_find_object about
// each part of each library. Throws a Refusal unless all their answers are right.
void mend_parted_maps(LoaderRun& run, Range room);

}  // namespace omos
