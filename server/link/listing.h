// Lists the symbols of a file that is not being linked.
#pragma once

#include "server/link/link.h"

namespace omos::linker {

// Of anything but an archive; nothing for a file of no known kind. `name` is for errors.
std::vector<ListedSymbol> symbols_in(Bytes bytes, const std::string& name,
                                     Uses uses = Uses::ignore);

}  // namespace omos::linker
