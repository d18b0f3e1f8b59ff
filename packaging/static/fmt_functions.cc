// Debian has no archive of fmt. Its headers hold all of its functions, and with
// -fkeep-inline-functions the compiler emits them here.
#define FMT_HEADER_ONLY
#include <fmt/format.h>
