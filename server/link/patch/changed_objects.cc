// An archive is compared member by member, since `ar` rewrites all of it to replace one.
#include "server/link/patch/changed_objects.h"

#include <algorithm>

#include "server/link/archive.h"

namespace omos::linker {
namespace {

// The index, with members by their order, and without those that are pulled. What a pulled member
// defines is resolution.cc's to judge.
std::vector<std::pair<size_t, std::string_view>> open_offers(const Archive& archive,
                                                             const std::vector<bool>& is_pulled) {
  const std::vector<uint64_t> members = archive.members();
  std::vector<std::pair<size_t, std::string_view>> offers;
  for (const IndexEntry& entry : archive.index()) {
    const size_t order = std::ranges::lower_bound(members, entry.member) - members.begin();
    if (order == members.size() || !is_pulled[order]) offers.emplace_back(order, entry.symbol);
  }
  return offers;
}

}  // namespace

ChangedObjects::ChangedObjects(Linker& linker) : linker_(linker) {
  for (uint32_t number = 0; number < linker.objects.size(); ++number)
    numbers_.emplace(linker.objects[number]->elf.bytes.data(), number);
}

void ChangedObjects::compare_object(const uint8_t* first_contents, Bytes now,
                                    std::vector<Change>& changes) const {
  for (auto [found, end] = numbers_.equal_range(first_contents); found != end; ++found)
    if (text_of(linker_.objects[found->second]->elf.bytes) != text_of(now))
      changes.push_back({found->second, now});
}

void ChangedObjects::compare_archive(const ChangedInput& input, Bytes first,
                                     std::vector<Change>& changes) const {
  const Archive before(first);
  const Archive now(input.contents);
  const std::vector<uint64_t> old_members = before.members();
  const std::vector<uint64_t> members = now.members();
  const auto name_in = [](const Archive& archive) {
    return [&archive](uint64_t offset) { return archive.member(offset).name; };
  };
  if (before.thin() != now.thin() ||
      !std::ranges::equal(old_members, members, {}, name_in(before), name_in(now)))
    cannot_patch("{} has other members", input.path);
  std::vector<bool> is_pulled;
  for (size_t order = 0; order < members.size(); ++order) {
    const ArchiveMember member = before.member(old_members[order]);
    if (now.thin()) {  // whose members are inputs of their own
      const auto read = linker_.mappings.find(path_from(folder_of(input.path), member.name));
      is_pulled.push_back(read != linker_.mappings.end() &&
                          numbers_.contains(read->second.bytes.data()));
      continue;
    }
    is_pulled.push_back(numbers_.contains(member.contents.data()));
    compare_object(member.contents.data(), now.member(members[order]).contents, changes);
  }
  if (before.index_size() == 0 || now.index_size() == 0 ||
      open_offers(before, is_pulled) != open_offers(now, is_pulled))
    cannot_patch("{} offers other symbols", input.path);
}

std::vector<ChangedObjects::Change> ChangedObjects::find(
    const std::vector<ChangedInput>& inputs) const {
  std::vector<Change> changes;
  for (const ChangedInput& input : inputs) {
    const Bytes first = linker_.mappings.at(input.path).bytes;
    if (is_archive(first) && is_archive(input.contents))
      compare_archive(input, first, changes);
    else if (numbers_.contains(first.data()))
      compare_object(first.data(), input.contents, changes);
    else
      cannot_patch("{} has changed", input.path);
  }
  return changes;
}

}  // namespace omos::linker
