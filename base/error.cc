// Turns errno values into errors.
#include "base/error.h"

#include <cstring>

namespace omos {

void throw_system_error(int number, const std::string& subject) {
  throw Error(number == ENOENT ? Status::not_found : Status::failed,
              fmt::format("{}: {}", subject, std::strerror(number)), number);
}

}  // namespace omos
