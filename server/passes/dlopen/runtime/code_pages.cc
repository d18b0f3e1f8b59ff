// Asks /proc/self/maps for protections, and /proc/self/pagemap for writes.
#include "server/passes/dlopen/runtime/code_pages.h"

#include "bootstrap-loader/freestanding/lines.h"

namespace omos::dlopen_hooks {
namespace {

uint64_t hexadecimal(Text digits) {
  uint64_t number = 0;
  for (const char digit : digits) number = number * 16 + digit % 16 + (digit > '9' ? 9 : 0);
  return number;
}

}  // namespace

// A filter may not allow pread.
CodePages::CodePages(State& state)
    : page_map_(state.opening.sandbox == Sandbox::filtered ? "" : "/proc/self/pagemap") {
  for_each_line("/proc/self/maps", [&](Text line) {
    const uint64_t start = hexadecimal(take_piece(line, '-'));
    const uint64_t end = hexadecimal(take_piece(line, ' '));
    if (line.size() < 4 || line.starts_with("r-x")) return true;
    bool overlaps = false;
    bool is_code_ahead = false;
    for_each_undo_table(state, [&](const launch::UndoTable& table, uint64_t base, const auto&) {
      const std::span<const launch::UndoRun> runs = table.runs.in(&table);
      const uint64_t code_end = base + runs.back().address + runs.back().size;
      is_code_ahead |= start < code_end;
      overlaps |= start < code_end && base + runs.front().address < end;
    });
    if (!overlaps) return is_code_ahead;
    if (count_ == std::size(changed_)) {
      known_end_ = start;
      return false;
    }
    changed_[count_++] = {start, end,
                          (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                              (line[2] == 'x' ? PROT_EXEC : 0)};
    return true;
  });
}

bool CodePages::may_be_written(uint64_t start, uint64_t size) const {
  constexpr uint64_t is_present = 4, is_swapped = 2, is_from_file = 1;  // the top three bits
  uint64_t entries[256];
  for (uint64_t page = start / page_size, end = page + size / page_size; page < end;) {
    const size_t count = end - page < std::size(entries) ? end - page : std::size(entries);
    if (!page_map_ || page_map_.read(entries, count * 8, page * 8) != static_cast<long>(count * 8))
      return true;
    for (const uint64_t entry : std::span(entries, count))
      if ((entry >> 61 & (is_present | is_swapped)) != 0 && (entry >> 61 & is_from_file) == 0)
        return true;
    page += count;
  }
  return false;
}

bool CodePages::may_be_replaced(uint64_t start, uint64_t size) const {
  for (const Protected& each : std::span(changed_, count_))
    if (each.start < start + size && start < each.end && (each.protection & PROT_READ) == 0)
      return false;
  return start + size <= known_end_;
}

void CodePages::restore_protections(uint64_t start, uint64_t size) const {
  for (const Protected& each : std::span(changed_, count_)) {
    const uint64_t from = each.start > start ? each.start : start;
    const uint64_t to = each.end < start + size ? each.end : start + size;
    if (from < to) sys(SYS_mprotect, from, to - from, each.protection);
  }
}

}  // namespace omos::dlopen_hooks
