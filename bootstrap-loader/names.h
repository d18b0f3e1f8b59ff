// Finds the files that paths and blueprint names stand for. Results are NUL-terminated.
#pragma once

#include "bootstrap-loader/process.h"

namespace omos::bare {

// Empty if the process has none.
const char* working_folder();
// Follows links in the last part, so that the result lies in the real file's folder.
const char* follow_links(const char* path);
// `relative` as seen from the folder of the loader's real file.
const char* beside_loader(const Process& process, Text relative);
// The path by which the command `name`, a path or a name on PATH, leads to `file`. Null if it
// leads elsewhere.
const char* path_to(const Process& process, const char* name, const char* file);
// The namespace root in the user's configuration folder. Empty if there is none.
Text user_root(const Process& process);
// A relative name lies beside the real file of `blueprint`. An absolute one is first sought under
// the namespace roots. A blueprint's ".omos" may be left out.
const char* resolve_name(const Process& process, Text name, const char* blueprint);

}  // namespace omos::bare
