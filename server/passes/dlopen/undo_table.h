// Records how a process can take back a module's direct calls, and nothing else that passes did.
#pragma once

#include "base/inputs.h"
#include "server/image/image.h"

namespace omos {

uint64_t id_of(const FileStamp& stamp);  // its launch::file_id

// A launch::UndoTable. `original` is the module's own file, which the process may map instead.
std::string undo_table(const Image& image, const ImageModule& module, const Input& original);

}  // namespace omos
