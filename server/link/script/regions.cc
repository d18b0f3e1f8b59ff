// Chooses each section's memory region and load address, by the rules of GNU ld's manual.
#include "server/link/script/regions.h"

#include <cctype>

namespace omos::linker {
namespace {

// It must have one of the attributes before `!`, and none of those after it.
bool suits(const OutputSection& section, const MemoryRegion& region) {
  bool wanted = true;
  bool found = false;
  for (const unsigned char attribute : region.attributes) {
    const int letter = std::tolower(attribute);
    const bool writable = (section.flags & SHF_WRITE) != 0;
    const bool has = (letter == 'r' && !writable) || (letter == 'w' && writable) || letter == 'a' ||
                     (letter == 'x' && (section.flags & SHF_EXECINSTR) != 0) ||
                     ((letter == 'i' || letter == 'l') && section.type != SHT_NOBITS);
    if (has && !wanted) return false;
    found |= has;
    wanted ^= letter == '!';
  }
  return found;
}

}  // namespace

RegionCursors::Cursor& RegionCursors::cursor_of(const MemoryRegion* region) {
  const auto [known, is_new] = cursors_.try_emplace(region, Cursor{region});
  Cursor& cursor = known->second;
  if (is_new && region != nullptr) {
    cursor.next = cursor.origin = evaluator_.number(region->origin);
    cursor.length = evaluator_.number(region->length);
  }
  return cursor;
}

std::optional<uint64_t> RegionCursors::enter(const OutputSection& section, bool has_address) {
  const std::vector<MemoryRegion>& regions = linker_.script.regions;
  const MemoryRegion* region = nullptr;
  if (section.rule != nullptr && !section.rule->region.empty()) {
    region = evaluator_.region_named(section.rule->place, section.rule->region);
  } else if (section.rule == nullptr && follows_named_region_ &&
             linker_.script.replaces_default()) {
    region = current_->region;  // an orphan stays with the section before it
  } else if (!has_address && (section.rule != nullptr || linker_.script.replaces_default())) {
    for (auto other = regions.rbegin(); other != regions.rend(); ++other)
      if (suits(section, *other)) region = &*other;
    if (region == nullptr && !regions.empty() && section.rule != nullptr && section.size != 0 &&
        section.type != SHT_NOBITS && section.allocated() && linker_.script.replaces_default())
      evaluator_.complain(
          section.rule->place,
          fmt::format("section {} has no memory region; give it one with `>`", section.name));
  }
  if (section.rule != nullptr) follows_named_region_ = !section.rule->region.empty();
  current_ = &cursor_of(region);
  return region != nullptr ? std::optional(current_->next) : std::nullopt;
}

uint64_t RegionCursors::load_address(const OutputSection& section, bool has_address,
                                     uint64_t padding) {
  const OutputRule* rule = section.rule;
  Cursor& cursor = *current_;
  if (section.discarded && (rule->load_address || !rule->load_region.empty())) {
    if (rule->load_address) return evaluator_.number(*rule->load_address);
    return cursor_of(evaluator_.region_named(rule->place, rule->load_region)).next;
  }
  if (section.discarded)
    return cursor.load_cursor != nullptr ? cursor.load_cursor->next
                                         : section.address + cursor.load_distance;
  if (has_address || (rule != nullptr && rule->load_address)) cursor.load_cursor = nullptr;
  if (rule != nullptr && !rule->load_region.empty())
    cursor.load_cursor = &cursor_of(evaluator_.region_named(rule->place, rule->load_region));
  // One that lies wholly below its predecessor is loaded where it runs.
  const bool goes_back = section.address + section.size <= cursor.last_address && section.size != 0;
  uint64_t address = section.address;
  if (!goes_back && cursor.load_distance != 0)
    address = align_up(address + cursor.load_distance, has_address ? 1 : section.alignment);
  if (rule != nullptr && rule->load_address) {
    address = evaluator_.number(*rule->load_address);
  } else if (cursor.load_cursor == &cursor) {
    address = section.address;
  } else if (cursor.load_cursor != nullptr) {
    address = cursor.load_cursor->next;
    if (rule != nullptr && rule->aligns_with_input) address += padding;
    if (rule != nullptr && rule->alignment) address = align_up(address, section.alignment);
  }
  if (!section.allocated()) return section.address;
  cursor.load_distance = cursor.load_cursor != nullptr ? 0 : address - section.address;
  cursor.last_address = section.address;
  return address;
}

void RegionCursors::fill(Cursor& cursor, const OutputSection& section, uint64_t start,
                         uint64_t end) {
  cursor.next = end;
  if (cursor.region == nullptr || start == end) return;
  const ScriptPlace& place =
      section.rule != nullptr ? section.rule->place : cursor.region->origin.place;
  if (start < cursor.origin) {
    evaluator_.complain(place, fmt::format("section {} at {:#x} lies below memory region {}",
                                           section.name, start, cursor.region->name));
  } else if (end - cursor.origin > cursor.length) {
    evaluator_.complain(
        place, fmt::format("section {} does not fit: memory region {} overflowed by {} bytes",
                           section.name, cursor.region->name, end - cursor.origin - cursor.length));
  }
}

void RegionCursors::advance(const OutputSection& section, uint64_t end) {
  fill(*current_, section, section.address, end);
  if (Cursor* load = current_->load_cursor;
      load != nullptr && load != current_ && section.type != SHT_NOBITS)
    fill(*load, section, section.load_address, section.load_address + section.size);
}

void RegionCursors::finish(bool is_last) {
  if (!is_last || !linker_.request.print_memory_usage) return;
  const auto spelled = [](uint64_t size) {
    for (const auto& [shift, unit] : {std::pair{30, "GB"}, {20, "MB"}, {10, "KB"}})
      if (size % (uint64_t{1} << shift) == 0) return fmt::format("{:10} {}", size >> shift, unit);
    return fmt::format("{:11} B", size);
  };
  std::string& text = linker_.result.printed;
  text += "Memory region         Used Size  Region Size  %age Used\n";
  for (const MemoryRegion& region : linker_.script.regions) {
    const Cursor& cursor = cursor_of(&region);
    const uint64_t used = cursor.next - cursor.origin;
    text += fmt::format("{:>16}: {}{}    {:6.2f}%\n", region.name, spelled(used),
                        spelled(cursor.length),
                        100.0 * static_cast<double>(used) /
                            static_cast<double>(std::max<uint64_t>(cursor.length, 1)));
  }
}

}  // namespace omos::linker
