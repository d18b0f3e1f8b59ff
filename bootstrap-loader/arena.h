// The loader's memory: handed out in order, so that a hit touches few pages.
#pragma once

#include <initializer_list>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

enum ExitStatus : int { failed = 125, unbuildable = 126, not_found = 127 };

// Its constructors are out of line, or a list of literals would become a table to relocate.
struct TextPiece : Text {
  TextPiece(const char* text);
  TextPiece(Text text);
  TextPiece(const Digits& digits);
};

char* allocate(size_t size);  // aligned to 8 bytes
// Gives back all that was allocated from `end` on.
void release_from(const char* end);
void release_all();
// The pieces as one NUL-terminated string.
const char* join(std::initializer_list<TextPiece> pieces);
const char* joined(const SplitPath& path);

const char* error_text(long negative_errno);
// Prints "omos: " and the pieces as a line, and exits.
[[noreturn]] void fail(int status, std::initializer_list<TextPiece> pieces);

}  // namespace omos::bare
