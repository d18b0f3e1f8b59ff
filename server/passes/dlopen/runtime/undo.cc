// Maps the module's own file where that has the right bytes, and else corrects a private copy.
#include "server/passes/dlopen/runtime/undo.h"

#include <sys/mman.h>

#include "bootstrap-loader/freestanding/dynamic_tables.h"
#include "proto/slot_patchers.h"

namespace omos::dlopen_hooks {
namespace {

using launch::PlannedFile;
using launch::UndoRun;
using launch::UndoTable;

constexpr int code_protection = PROT_READ | PROT_EXEC;

// Tells whether the program, or a debugger, has written to code that came from a region.
class PageMap {
 public:
  explicit PageMap(const State& state)
      : file_(state.opening.sandbox == Sandbox::filtered ? "" : "/proc/self/pagemap") {}

  bool may_be_written(uint64_t start, uint64_t size) const {
    constexpr uint64_t is_present = 4, is_swapped = 2, is_from_file = 1;  // the top three bits
    uint64_t entries[256];
    for (uint64_t page = start / page_size, end = page + size / page_size; page < end;) {
      const size_t count = end - page < std::size(entries) ? end - page : std::size(entries);
      if (!file_ || file_.read(entries, count * 8, page * 8) != static_cast<long>(count * 8))
        return true;
      for (const uint64_t entry : std::span(entries, count))
        if ((entry >> 61 & (is_present | is_swapped)) != 0 && (entry >> 61 & is_from_file) == 0)
          return true;
      page += count;
    }
    return false;
  }

 private:
  File file_;
};

uint64_t take_number(const uint8_t*& next) {
  uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    number |= uint64_t{*next & 0x7fU} << shift;
    if (*next++ < 0x80) return number;
  }
}

void correct_copy(const UndoTable& table, const UndoRun& run, uint64_t start) {
  const long copy = sys(SYS_mmap, 0, run.size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (copy < 0) return;
  std::memcpy(at<char>(copy), at<char>(start), run.size);
  auto* call = at<uint8_t>(copy);
  const std::span<const uint8_t> calls = run.calls.in(&table);
  for (const uint8_t* next = calls.data(); next != calls.data() + calls.size();) {
    const uint64_t step = take_number(next);
    const uint64_t difference = table.differences.in(&table)[take_number(next)];
    const size_t size = 5 + step % 4;
    call += step / 4;
    uint64_t instruction = 0;
    for (size_t index = 0; index < size; ++index) instruction |= uint64_t{call[index]} << 8 * index;
    // What the program has written there stays.
    if (*next++ != launch::checksum(instruction)) continue;
    instruction += difference;
    for (size_t index = 0; index < size; ++index) call[index] = instruction >> 8 * index;
  }
  if (sys(SYS_mprotect, copy, run.size, code_protection) != 0 ||
      sys(SYS_mremap, copy, run.size, run.size, MREMAP_MAYMOVE | MREMAP_FIXED, start) < 0)
    sys(SYS_munmap, copy, run.size);
}

// The launch has checked the content of the image's files, which may have been touched or copied
// since the build. So it is enough that this is the same file, unchanged since well before.
long open_original(const ImageUndo& module, const UndoTable& table) {
  constexpr int64_t margin_ns = 2'000'000'000;
  // Only the kernel's exec keeps a running program's file from being written.
  if (table.path.count == 0 || (module.identity == 0 && !launch_state().is_executed)) return -1;
  const long file = open_quietly(table.path.in(&table).data());
  const struct stat status = status_of(file);
  const uint64_t identity[] = {status.st_dev, status.st_ino};
  const bool is_same =
      module.identity == 0
          ? same_file(status, status_of("/proc/self/exe"))
          : std::memcmp(identity, at<char>(module.identity + slide()), sizeof identity) == 0;
  if (file < 0 || (is_same && static_cast<uint64_t>(status.st_size) == table.file_size &&
                   nanoseconds(status.st_mtim) == table.modified_ns &&
                   nanoseconds(status.st_ctim) + margin_ns < variables().started_ns))
    return file;
  sys(SYS_close, file);
  return -1;
}

// Closes `file`, which is the module's own, or negative.
void undo(const UndoTable& table, uint64_t base, long file, const PageMap& pages) {
  for (const UndoRun& run : table.runs.in(&table)) {
    const uint64_t start = base + run.address;
    if (file < 0 || run.file_offset == UndoRun::not_in_file ||
        pages.may_be_written(start, run.size) ||
        sys(SYS_mmap, start, run.size, code_protection, MAP_PRIVATE | MAP_FIXED, file,
            run.file_offset) < 0)
      correct_copy(table, run, start);
  }
  if (file >= 0) sys(SYS_close, file);
}

void undo(Plugin& plugin, const PageMap& pages) {
  if (const UndoTable* table = std::exchange(plugin.undo, nullptr))
    undo(*table, plugin.base, open_if_unchanged(table->path.in(table).data(), plugin.id), pages);
}

// By the build of its plan.
bool is_judged(const Plugin& plugin) {
  return plugin.file &&
         (plugin.file->flags & (PlannedFile::may_patch | PlannedFile::does_not_patch)) != 0;
}

template <typename Predicate>
bool imports_any(const link_map& map, Predicate is_wanted) {
  const DynamicTables names(map.l_addr, map.l_ld);
  const char* const strings = names.string(0);
  for (const Elf64_Sym& symbol : names.unhashed_symbols())
    if (symbol.st_shndx == SHN_UNDEF && is_wanted(strings + symbol.st_name)) return true;
  return false;
}

}  // namespace

bool imports_as_patcher(const Plugin& plugin, const link_map& map) {
  if (is_judged(plugin)) return (plugin.file->flags & PlannedFile::may_patch) != 0;
  return imports_any(map, launch::lists_modules);
}

bool names_own_maps(const Plugin& plugin, const link_map& map) {
  const auto& header = *at<const Elf64_Ehdr>(plugin.start);
  if (is_judged(plugin)) return false;
  // Tools that edit a library may move its program headers out of the first mapping.
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr) > page_size)
    return true;
  return launch::names_own_maps(
      {at<const Elf64_Phdr>(plugin.start + header.e_phoff), header.e_phnum},
      imports_any(map, launch::may_read_files),
      [&](const Elf64_Phdr& segment) { return at<const char>(map.l_addr + segment.p_vaddr); });
}

void undo_direct_calls(const State& state, Plugin& plugin) { undo(plugin, PageMap(state)); }

void undo_all_direct_calls(State& state) {
  const PageMap pages(state);
  for (const ImageUndo& module : tables().undo.in(&tables())) {
    const UndoTable& table = module.table.in(&tables())[0];
    undo(table, module.base == 0 ? 0 : module.base + slide(), open_original(module, table), pages);
  }
  for (Plugin& plugin : state.plugins.all()) undo(plugin, pages);
  state.keeps_slots = true;
}

}  // namespace omos::dlopen_hooks
