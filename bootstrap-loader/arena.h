// The loader's memory: handed out in order, so that a hit touches few pages, and never freed.
#pragma once

#include <initializer_list>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

enum Status : int { failed = 125, unbuildable = 126, not_found = 127 };

// Its constructors are out of line, or a list of literals would become a table to relocate.
struct Piece : Text {
  Piece(const char* text);
  Piece(Text text);
  Piece(const Digits& digits);
};

char* allocate(size_t size);  // aligned to 8 bytes
// Gives back all that was allocated from `end` on.
void release_from(const char* end);
// The pieces as one NUL-terminated string.
const char* join(std::initializer_list<Piece> pieces);

Text error_text(long negative_errno);
// Prints "omos: " and the pieces as a line, and exits.
[[noreturn]] void fail(int status, std::initializer_list<Piece> pieces);

}  // namespace omos::bare
