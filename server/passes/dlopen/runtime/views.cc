// Looks at a plugin's names, and asks for a view only if an operator may want one.
#include "server/passes/dlopen/runtime/views.h"

#include <sys/mman.h>

#include <climits>

#include "bootstrap-loader/freestanding/dynamic_tables.h"
#include "proto/plugin_reach.h"
#include "server/passes/dlopen/runtime/daemon_calls.h"
#include "server/passes/dlopen/runtime/reused_inodes.h"

namespace omos::dlopen_hooks {
namespace {

using launch::NameUse;

// A library, mapped for reading at the distances that its program headers give.
class ReadableLibrary {
 public:
  ReadableLibrary(long file, uint64_t file_size) {
    Elf64_Ehdr header = {};
    if (sys(SYS_read, file, &header, sizeof header) != sizeof header ||
        std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != elf_machine ||
        header.e_type != ET_DYN || header.e_phoff > file_size ||
        header.e_phnum * sizeof(Elf64_Phdr) > file_size - header.e_phoff)
      return;
    const long whole = sys(SYS_mmap, 0, file_size, PROT_READ, MAP_PRIVATE, file, 0);
    error_ = whole < 0 ? whole : 0;
    if (whole < 0) return;
    map_segments(file, file_size, {at<const Elf64_Phdr>(whole + header.e_phoff), header.e_phnum});
    sys(SYS_munmap, whole, file_size);
  }
  ReadableLibrary(const ReadableLibrary&) = delete;
  ReadableLibrary& operator=(const ReadableLibrary&) = delete;
  ~ReadableLibrary() {
    if (start_ != 0) sys(SYS_munmap, start_, size_);
  }

  long error() const { return error_; }
  // Without entries for any file that ld.so will refuse.
  DynamicTables tables() const { return {start_, dynamic_}; }

 private:
  void map_segments(long file, uint64_t file_size, std::span<const Elf64_Phdr> segments) {
    uint64_t dynamic = 0;
    for (const Elf64_Phdr& segment : segments) {
      if (segment.p_type == PT_DYNAMIC && segment.p_filesz != 0) dynamic = segment.p_vaddr;
      if (segment.p_type != PT_LOAD) continue;
      if (segment.p_offset + segment.p_filesz > file_size) return;
      if (segment.p_vaddr + segment.p_filesz > size_) size_ = segment.p_vaddr + segment.p_filesz;
    }
    if (dynamic == 0 || dynamic >= size_) return;
    const long start = sys(SYS_mmap, 0, size_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    error_ = start < 0 ? start : 0;
    if (start < 0) return;
    start_ = start;
    for (const Elf64_Phdr& segment : segments)
      if (segment.p_type == PT_LOAD && segment.p_filesz != 0 && error_ >= 0)
        error_ = sys(SYS_mmap, start_ + page_below(segment.p_vaddr),
                     segment.p_vaddr % page_size + segment.p_filesz, PROT_READ,
                     MAP_PRIVATE | MAP_FIXED, file, page_below(segment.p_offset));
    if (error_ >= 0) dynamic_ = at<const Elf64_Dyn>(start_ + dynamic);
  }

  uint64_t start_ = 0;
  uint64_t size_ = 0;
  const Elf64_Dyn* dynamic_ = nullptr;
  long error_ = 0;
};

bool may_be_changed(long file, const struct stat& status, const char* path) {
  const ReadableLibrary library(file, status.st_size);
  const DynamicTables names = library.tables();
  if (names.value(DT_SYMTAB) == 0) return library.error() < 0;
  const void* const reach = tables().reach.in(&tables()).data();
  const uint64_t soname = names.value(DT_SONAME);
  if (launch::is_reached(reach, NameUse::file,
                         soname != 0 ? names.string(soname) : c_string(last_part(path))))
    return true;
  const char* const strings = names.string(0);
  for (const Elf64_Sym& symbol : names.symbols()) {
    if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
    const char* const name = strings + symbol.st_name;
    if (launch::is_reached(reach, NameUse::reference, name) ||
        (symbol.st_shndx != SHN_UNDEF && launch::is_reached(reach, NameUse::definition, name)))
      return true;
  }
  return false;
}

// dlerror then gives "PATH: PROBLEM". ld.so's system calls may come with any alignment of the
// stack.
[[noreturn, gnu::force_align_arg_pointer]] void fail_dlopen(const char* path, const char* problem) {
  constexpr Text opening = "omos must change this library, and cannot: ";
  char message[1024];
  append(append(message, opening), before(problem, sizeof message - opening.size() - 1));
  using SignalError = void (*)(int, const char*, const char*, const char*);
  std::bit_cast<SignalError>(tables().signal_error + slide())(0, path, nullptr, message);
  __builtin_unreachable();
}

long open_for_reading(const char* path) {
  return sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

// As the daemon can follow it. `buffer` has PATH_MAX bytes.
const char* absolute_path(const char* path, long file, char* buffer) {
  if (path[0] == '/' && !is_of_this_process(path)) return path;
  char link[48];
  append(append(link, "/proc/thread-self/fd/"), Digits(file));
  const long size = sys(SYS_readlink, link, buffer, PATH_MAX - 1);
  buffer[size > 0 ? size : 0] = 0;
  return size > 0 ? buffer : path;
}

long open_view(State& state, const ViewName& name, const struct stat& original) {
  char* const end = state.view_folder + std::strlen(state.view_folder);
  if (end + sizeof name.text > std::end(state.view_folder)) return -ENAMETOOLONG;
  append(end, name.text);
  const long descriptor = open_for_reading(state.view_folder);
  *end = 0;
  if (descriptor >= 0) state.disguise = {descriptor, original, name};
  return descriptor;
}

// A plugin that is opened again by another path needs no daemon.
long open_loaded_view(State& state, const struct stat& original) {
  for (const Plugin& plugin : state.plugins.all())
    if (plugin.is_view() && plugin.id == id_of(original))
      return open_view(state, plugin.view, original);
  return -ENOENT;
}

}  // namespace

long open_library(const char* path) {
  State* const state = state_if_possible();
  if (!state) return -ENOMEM;
  state->disguise = {};
  // A view needs its interposers from that folder.
  if (state->view_folder[0] != 0 && folder_part(path) == state->view_folder)
    return open_for_reading(path);
  for (int attempt = 1;; ++attempt) {
    struct stat status;
    char buffer[PATH_MAX];
    const char* absolute = nullptr;
    {
      const File file(path);
      if (!file) return file.number();
      status = status_of(file.number());
      release_reused_inode(file.number(), status);  // ld.so may see only a view's descriptor
      if (const long view = open_loaded_view(*state, status); view >= 0) return view;
      if (S_ISREG(status.st_mode) && may_be_changed(file.number(), status, path))
        absolute = absolute_path(path, file.number(), buffer);
    }
    const ViewAnswer view =
        absolute ? request_view(*state, id_of(status), absolute) : ViewAnswer{.path = ""};
    // The file may have been replaced meanwhile.
    const long original = open_for_reading(path);
    if (original < 0) return original;
    const bool is_same = id_of(status_of(original)) == id_of(status);
    if (is_same && !view.problem && view.path[0] == 0) return original;
    sys(SYS_close, original);
    if (!is_same && attempt < 40) continue;
    if (!is_same || view.problem) fail_dlopen(path, is_same ? view.problem : "it keeps changing");
    append(state->view_folder, before(folder_part(view.path), sizeof state->view_folder - 1));
    ViewName name = {};
    append(name.text, before(last_part(view.path), sizeof name.text - 1));
    const long descriptor = open_view(*state, name, status);
    if (descriptor < 0) fail_dlopen(path, "this process cannot open its view, in the cache");
    return descriptor;
  }
}

}  // namespace omos::dlopen_hooks
