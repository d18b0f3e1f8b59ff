// The constructors and destructors that ld.so will call in an image, and taking them off its lists.
//
// ld.so reaches them through an array in each link map, which points to the module's dynamic
// entries by tag. With a pointer cleared it does not even touch the module's pages.
#pragma once

#include <vector>

#include "server/image/image.h"

namespace omos {

// Sets each ImageModule::entry_pointers whose place in the link map can be told from its contents.
void find_entry_pointers(Image& image);

// `tag` is DT_INIT, DT_INIT_ARRAY, DT_FINI or DT_FINI_ARRAY. Empty once they are dropped.
std::vector<Address> routines_of(const Image& image, const ImageModule& module, int64_t tag);

// The module must have its entry_pointers.
void drop_routines(Image& image, const ImageModule& module, int64_t tag);

// Likewise, for the first `count` of DT_INIT and DT_INIT_ARRAY together. ld.so is given entries of
// its own for the rest, so the module's stay as they are, and routines_of still lists all.
void drop_first_initializers(Image& image, const ImageModule& module, uint64_t count);

// Where the entry lies that ld.so uses for `tag`; zero if there is none.
Address dynamic_entry_of(const ImageModule& module, int64_t tag);

}  // namespace omos
