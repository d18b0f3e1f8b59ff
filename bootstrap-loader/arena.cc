// The loader's memory, and its way to fail.
#include "bootstrap-loader/arena.h"

#include <sys/uio.h>

namespace omos::bare {
namespace {

// One object, so that the counter shares its page with the first allocations.
struct {
  size_t used;
  char bytes[512 << 10];
} arena;

}  // namespace

[[gnu::noinline]] TextPiece::TextPiece(const char* text) : Text(text) {}
[[gnu::noinline]] TextPiece::TextPiece(Text text) : Text(text) {}
TextPiece::TextPiece(const Digits& digits) : TextPiece(digits.operator Text()) {}

char* allocate(size_t size) {
  const size_t start = (arena.used + 7) & ~size_t{7};
  if (size > sizeof arena.bytes - start) fail(failed, {"a name or variable is too long"});
  arena.used = start + size;
  return arena.bytes + start;
}

void release_from(const char* end) { arena.used = end - arena.bytes; }

const char* join(std::initializer_list<TextPiece> pieces) {
  size_t size = 1;
  for (const Text piece : pieces) size += piece.size();
  char* const text = allocate(size);
  char* end = text;
  for (const Text piece : pieces) end = append(end, piece);
  return text;
}

const char* joined(const SplitPath& path) { return join({path.head(), path.tail()}); }

const char* error_text(long negative_errno) {
  if (negative_errno == -ENOENT) return "No such file or directory";
  if (negative_errno == -EACCES) return "Permission denied";
  if (negative_errno == -ENOEXEC) return "Exec format error";
  if (negative_errno == -ENOTDIR) return "Not a directory";
  if (negative_errno == -EISDIR) return "Is a directory";
  if (negative_errno == -ELOOP) return "Too many levels of symbolic links";
  if (negative_errno == -ENAMETOOLONG) return "File name too long";
  if (negative_errno == -ETXTBSY) return "Text file busy";
  if (negative_errno == -E2BIG) return "Argument list too long";
  if (negative_errno == -ENOMEM) return "Cannot allocate memory";
  if (negative_errno == -EMFILE) return "Too many open files";
  return join({"error ", Digits(-negative_errno)});
}

void fail(int status, std::initializer_list<TextPiece> pieces) {
  iovec parts[12];
  size_t count = 0;
  const auto add = [&](Text text) {
    parts[count++] = {const_cast<char*>(text.data()), text.size()};
  };
  add("omos: ");
  for (const Text piece : pieces)
    if (count + 1 < std::size(parts)) add(piece);
  add("\n");
  sys(SYS_writev, 2, parts, count);
  leave(status);
}

}  // namespace omos::bare
