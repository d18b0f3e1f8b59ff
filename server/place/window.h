// A user's address window, and where libraries have been put in it: what lasts between builds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/place/placer.h"

namespace omos {

// The kernel never uses this zone; see proto/slide.h.
constexpr Range window_zone{{0x3c00'0000'0000}, {0x5400'0000'0000}};
// A direct branch reaches 2 GiB. The rest is slack for an executable beside the window.
constexpr uint64_t window_size = 0x7000'0000;

struct Reservation {
  std::vector<Address> starts;  // each is a version of the library's regions; the first is usual
  uint64_t last_used = 0;       // a Window::generation
};

struct Window {
  Address start;
  Address cursor;           // where the next new library goes
  uint64_t generation = 0;  // counts the images placed
  // By a key that holds the library's shape and name. Those of one image are disjoint; others may
  // overlap once the cursor has wrapped.
  std::map<std::string, Reservation> reservations;
  std::vector<Conflict> conflicts;

  Range range() const { return {start, start + window_size}; }
  void record(const Conflict& conflict);
};

// Draws a new window if the file is absent or damaged.
Window read_window(const std::string& path);
// Leaves out the reservations that are longest unused, if there are very many.
void write_window(const Window& window, const std::string& path);

}  // namespace omos
