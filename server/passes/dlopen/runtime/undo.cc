// Maps the module's own file where that has the right bytes, and else corrects the calls.
#include "server/passes/dlopen/runtime/undo.h"

#include <sys/mman.h>

#include "bootstrap-loader/freestanding/dynamic_tables.h"
#include "proto/slot_patchers.h"
#include "server/passes/dlopen/runtime/code_pages.h"

namespace omos::dlopen_hooks {
namespace {

using launch::PlannedFile;
using launch::UndoRun;
using launch::UndoTable;

uint64_t take_number(const uint8_t*& next) {
  uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    number |= uint64_t{*next & 0x7fU} << shift;
    if (*next++ < 0x80) return number;
  }
}

// One store changes an instruction that lies in one cache line, so other threads see all of it or
// none. One across two lines is corrected only `if_torn` too.
void correct_calls(const UndoTable& table, const UndoRun& run, uint64_t call, bool if_torn) {
  using Word [[gnu::aligned(1), gnu::may_alias]] = volatile uint64_t;
  constexpr uint64_t line_size = 64;
  const std::span<const uint8_t> calls = run.calls.in(&table);
  for (const uint8_t* next = calls.data(); next != calls.data() + calls.size();) {
    const uint64_t step = take_number(next);
    const uint64_t difference = table.differences.in(&table)[take_number(next)];
    const uint8_t checksum = *next++;
    const uint64_t size = 5 + step % 4;
    call += step / 4;
    const uint64_t rest_of_line = line_size - call % line_size;
    if (rest_of_line < size && !if_torn) continue;
    // The word that holds it leaves its line, or its page, only if the instruction does.
    const uint64_t bytes_before = rest_of_line < 8 ? 8 - size : 0;
    Word& word = *reinterpret_cast<Word*>(call - bytes_before);
    const uint64_t mask = ~uint64_t{0} >> 8 * (8 - size);
    const uint64_t old = word;
    const uint64_t instruction = old >> 8 * bytes_before & mask;
    // What the program has written there stays.
    if (checksum == launch::checksum(instruction))
      word = old ^ (instruction ^ ((instruction + difference) & mask)) << 8 * bytes_before;
  }
}

void correct_copy(const UndoTable& table, const UndoRun& run, uint64_t start) {
  const long copy = sys(SYS_mmap, 0, run.size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (copy < 0) return;
  std::memcpy(at<char>(copy), at<char>(start), run.size);
  correct_calls(table, run, copy, true);
  if (sys(SYS_mprotect, copy, run.size, code_protection) != 0 ||
      sys(SYS_mremap, copy, run.size, run.size, MREMAP_MAYMOVE | MREMAP_FIXED, start) < 0)
    sys(SYS_munmap, copy, run.size);
}

// Under a filter, which may kill for mremap. ld.so itself calls mprotect.
void correct_in_place(const UndoTable& table, const UndoRun& run, uint64_t start, bool is_alone) {
  if (sys(SYS_mprotect, start, run.size, code_protection | PROT_WRITE) != 0) return;
  correct_calls(table, run, start, is_alone);
  sys(SYS_mprotect, start, run.size, code_protection);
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

long open_original(const Plugin& plugin, const UndoTable& table) {
  return open_if_unchanged(table.path.in(&table).data(), plugin.id);
}

// `owner` is an ImageUndo or a Plugin.
template <typename Owner>
void undo(const State& state, const CodePages& pages, const UndoTable& table, uint64_t base,
          const Owner& owner) {
  const bool is_filtered = state.opening.sandbox == Sandbox::filtered;
  const long file = is_filtered ? -1 : open_original(owner, table);
  for (const UndoRun& run : table.runs.in(&table)) {
    const uint64_t start = base + run.address;
    if (!pages.may_be_replaced(start, run.size)) continue;
    if (is_filtered)
      correct_in_place(table, run, start, !state.opening.restrictions.has_other_threads);
    else if (file < 0 || run.file_offset == UndoRun::not_in_file ||
             pages.may_be_written(start, run.size) ||
             sys(SYS_mmap, start, run.size, code_protection, MAP_PRIVATE | MAP_FIXED, file,
                 run.file_offset) < 0)
      correct_copy(table, run, start);
    pages.restore_protections(start, run.size);
  }
  if (file >= 0) sys(SYS_close, file);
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

void undo_direct_calls(State& state, Plugin& plugin) {
  if (plugin.undo) undo(state, CodePages(state), *plugin.undo, plugin.base, plugin);
  plugin.undo = nullptr;
}

void undo_all_direct_calls(State& state) {
  const CodePages pages(state);
  for_each_undo_table(state, [&](const UndoTable& table, uint64_t base, const auto& owner) {
    undo(state, pages, table, base, owner);
  });
  for (Plugin& plugin : state.plugins.all()) plugin.undo = nullptr;
  state.keeps_slots = true;
}

}  // namespace omos::dlopen_hooks
