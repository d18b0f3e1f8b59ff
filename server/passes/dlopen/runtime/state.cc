// The state's memory, and the list of plugins.
#include "server/passes/dlopen/runtime/state.h"

#include <sys/mman.h>

namespace omos::dlopen_hooks {
namespace {

template <typename Record>
Record* allocate(size_t count) {
  const long address = sys(SYS_mmap, 0, count * sizeof(Record), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address < 0 ? nullptr : at<Record>(address);
}

}  // namespace

uint64_t id_of(const struct stat& file) {
  return launch::file_id(file.st_dev, file.st_ino, file.st_size, nanoseconds(file.st_mtim),
                         nanoseconds(file.st_ctim));
}

long open_quietly(const char* path) {
  return sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

long open_if_unchanged(const char* path, uint64_t id) {
  const long file = open_quietly(path);
  if (file < 0 || id_of(status_of(file)) == id) return file;
  sys(SYS_close, file);
  return -ESTALE;
}

Plugin* Plugins::add(const Plugin& plugin) {
  if (!first_) {
    first_ = first_few_;
    capacity_ = std::size(first_few_);
  } else if (count_ == capacity_) {
    const size_t capacity = capacity_ < 512 ? 512 : 2 * capacity_;
    auto* const larger = allocate<Plugin>(capacity);
    if (!larger) return nullptr;
    std::memcpy(larger, first_, count_ * sizeof(Plugin));
    if (first_ != first_few_) sys(SYS_munmap, first_, capacity_ * sizeof(Plugin));
    first_ = larger;
    capacity_ = capacity;
  }
  first_[count_] = plugin;
  return &first_[count_++];
}

Plugin* Plugins::holding(uint64_t address) {
  for (size_t step = 0, index = last_found_; step < count_; ++step, ++index) {
    if (index >= count_) index = 0;
    if (first_[index].start <= address && address < first_[index].end)
      return &first_[last_found_ = index];
  }
  return nullptr;
}

Sandbox sandbox_of(const Restrictions& now) {
  if (!now.is_known) return Sandbox::unknown;
  if (now.filters > variables().filters) return Sandbox::filtered;
  return now.has_no_new_privileges && !variables().has_no_new_privileges ? Sandbox::entered
                                                                         : Sandbox::as_at_start;
}

State* state_if_possible() {
  State*& state = variables().state;
  if (!state) state = allocate<State>(1);
  return state;
}

}  // namespace omos::dlopen_hooks
