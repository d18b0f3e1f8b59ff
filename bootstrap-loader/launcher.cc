// The template for `omosctl wrap --elf`: starts the loader on its own file (proto/launcher.h).
// Unlike a script, it sees the caller's argv[0], and can be run from a close-on-exec descriptor.
#include "proto/launcher.h"

#include <sys/mman.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/names.h"

namespace omos::bare {
namespace {

const char* loader_named_in(const File& file, const char* self) {
  const size_t size = status_of(file.number()).st_size;
  const long address = sys(SYS_mmap, 0, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address < 0) fail(failed, {self, ": the launcher cannot read itself"});
  const auto trailer = launcher::read_trailer({reinterpret_cast<const char*>(address), size});
  if (!trailer) fail(failed, {self, ": no blueprint is attached; use omosctl wrap --elf"});
  return join({trailer->loader});
}

}  // namespace

extern "C" [[noreturn, gnu::used]] void run_launcher(uint64_t* stack) {
  const Process process(stack);
  const char* link = "/proc/self/exe";
  if (!exists(link)) link = process.executed_path();
  const char* self = follow_links(link);
  const char* loader = loader_named_in(File(link), self);

  // The command grows downwards from argv[1], into the room that the entry point left.
  const char* name = process.argument_count > 0 ? process.arguments[0] : "";
  const char** command = process.arguments + (process.argument_count > 0 ? 1 : 0);
  *--command = self;
  *--command = "--";
  *--command = name;
  *--command = "--launched-as";
  *--command = loader;
  const long error = sys(SYS_execve, loader, command, process.environment);
  fail(error == -ENOENT ? not_found : failed, {loader, ": ", error_text(error)});
}

OMOS_ENTRY_POINT(run_launcher, 64);

}  // namespace omos::bare
