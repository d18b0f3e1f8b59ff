// Cuts an image's memory into as few mappings as its protections allow.
#pragma once

#include <vector>

#include "server/pipeline/placement.h"

namespace omos {

enum class Store {
  huge_code,   // a region of its own, which images can share
  own_code,    // likewise, on small pages
  base,        // likewise, of bytes that overlays correct
  code,        // the image's region of read-only pages
  data,        // the image's region of writable pages
  zeros,       // anonymous memory
  huge_zeros,  // likewise, on a huge page
  copy,        // stored with the data, and read into the piece in front
};

struct Piece {
  Range range;
  int protection = 0;
  Store store = Store::code;
  const ImageModule* module = nullptr;  // null for the joined parts of split libraries
  Range content;                        // the part that the image holds; the rest is padding
  bool is_overlay = false;              // replaces pages of the piece in front
  std::string base;                     // for Store::base

  // Set when the regions are written.
  uint16_t region = launch::anonymous_region;
  uint64_t offset = 0;

  bool is_huge() const { return store == Store::huge_code || store == Store::huge_zeros; }
};

struct Layout {
  std::vector<Piece> pieces;                    // by address
  std::vector<launch::Protection> protections;  // RELRO that the loader repairs first
};

Layout lay_out(const Capture& capture, const Placement& placement);

}  // namespace omos
