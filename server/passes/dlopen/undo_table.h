// Records how a process can take back a module's direct calls, and nothing else that passes did.
#pragma once

#include "base/inputs.h"
#include "server/image/image.h"

namespace omos {

uint64_t id_of(const FileStamp& stamp);  // its launch::file_id

// Whether a process that finds this stamp has the content that the build read.
bool stamp_tells_content(const FileStamp& stamp, const FileTraits& traits);

// A launch::UndoTable. `original` is the module's own file, which the process may map instead.
std::string undo_table(const Image& image, const ImageModule& module, const Input& original);

}  // namespace omos
