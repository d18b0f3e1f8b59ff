// Gives the modules of one image their addresses, in the user's random window.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/place/constraints.h"

namespace omos {

// One module, with its padding: [start - before, start + size + after).
struct Block {
  std::string name;  // a real path; blocks of one name and shape keep their address if they can
  uint64_t size = 0;
  uint64_t before = 0;
  uint64_t after = 0;
  uint64_t alignment = 4096;  // start % alignment == phase
  uint64_t phase = 0;
  uint64_t data_offset = 0;      // of what "D" places
  std::optional<Address> fixed;  // a module that is not position-independent
  bool shared = true;            // false for an executable, which reserves nothing
  Constraints constraints;
};

// Returns each block's start. New blocks that follow each other lie back to back, and all lie
// within 2 GiB of each other where that is possible. `state_file` remembers the window and the
// addresses under a lock, and is drawn afresh if absent or damaged. Throws Error if requirements
// collide. A fixed or required address is met to the page, whatever the block's alignment and
// phase.
std::vector<Address> choose_starts(const std::vector<Block>& blocks, const std::string& state_file);

// A module that could not have its usual or preferred address, and so has another version.
struct Conflict {
  std::string name;
  std::string obstacle;  // the block in its way; empty for an "avoid" range or an unusable address
  Address wanted;
  Address given;

  bool operator==(const Conflict&) const = default;
};

// Those since the window was drawn, oldest first; at most the last 256.
std::vector<Conflict> recorded_conflicts(const std::string& state_file);

}  // namespace omos
