// Where a blueprint wants a module.
#pragma once

#include <optional>
#include <vector>

#include "base/address.h"

namespace omos {

struct Wish {
  std::optional<Address> text;  // "T": the module's first byte
  std::optional<Address> data;  // "D": the first page of its writable segments
  std::vector<Range> avoid;
};

struct Constraints {
  Wish preferred;
  Wish required;
};

}  // namespace omos
