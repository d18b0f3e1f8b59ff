// The loader's memory, and its way to fail.
#include "bootstrap-loader/arena.h"

#include <sys/mman.h>
#include <sys/uio.h>

namespace omos::bare {
namespace {

// A large .bss would count against `ulimit -d` before any code could fall back.
constexpr size_t later_block_size = 64 << 10;

// One object, so that the counters share their page with the first allocations.
struct {
  char* block;  // null while the first one serves
  size_t size;
  size_t used;
  alignas(8) char first_block[OMOS_FIRST_BLOCK_SIZE];
} arena;

char* current_block() { return arena.block ? arena.block : arena.first_block; }
size_t current_size() { return arena.block ? arena.size : sizeof arena.first_block; }

}  // namespace

[[gnu::noinline]] TextPiece::TextPiece(const char* text) : Text(text) {}
[[gnu::noinline]] TextPiece::TextPiece(Text text) : Text(text) {}
TextPiece::TextPiece(const Digits& digits) : TextPiece(digits.operator Text()) {}

char* allocate(size_t size) {
  // Reading a page before its first write would cost two faults.
  __atomic_fetch_or(&arena.used, 0, __ATOMIC_SEQ_CST);
  size_t start = (arena.used + 7) & ~size_t{7};
  if (size > current_size() - start) {
    arena.size = (size + later_block_size) & ~(page_size - 1);
    const long address =
        sys(SYS_mmap, 0, arena.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address < 0) fail(failed, {error_text(-ENOMEM)});
    arena.block = reinterpret_cast<char*>(address);
    start = 0;
  }
  arena.used = start + size;
  return current_block() + start;
}

void release_from(const char* end) {
  if (const size_t used = address_of(end) - address_of(current_block()); used <= current_size())
    arena.used = used;
}

void release_all() {
  if (arena.block) sys(SYS_munmap, arena.block, arena.size);
  arena.block = nullptr;
  arena.used = 0;
}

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
