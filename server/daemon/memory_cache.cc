// Keeps recently used entries ready to be served.
#include "server/daemon/memory_cache.h"

#include <sys/resource.h>

#include <algorithm>
#include <unordered_set>

#include "base/bytes.h"
#include "base/digest.h"
#include "cache/input_list.h"
#include "proto/manifest.h"

namespace omos::daemon {
namespace {

constexpr size_t max_record_bytes = 24 << 20;
// About as much as can be hashed in the time that ld.so spends on a file.
constexpr uint64_t bytes_worth_one_input = 32 << 10;

size_t size_in_memory(const cache::Entry& entry) {
  size_t bytes = sizeof(LoadedEntry) + entry.manifest.size() + entry.copy_plan.size() +
                 2 * entry.key().size() + 256;
  bytes += entry.regions.size() * (sizeof(cache::RegionName) + 96);
  for (const cache::Dependency& dependency : entry.dependencies)
    bytes += sizeof dependency + dependency.path.size() + dependency.fingerprint.size() + 32;
  for (const cache::RecordedIdentity& identity : entry.identities)
    bytes += sizeof identity + identity.path.size() + 16;
  return bytes;
}

FileStamp current_stamp(const cache::Entry& entry, const std::string& path) {
  for (const cache::Dependency& dependency : entry.dependencies)
    if (dependency.kind == cache::Dependency::Kind::content && dependency.path == path)
      return dependency.stamp;
  return stamp_of(path);
}

}  // namespace

bool LoadedEntry::regions_ready() const {
  return regions.size() == entry.regions.size() &&
         std::all_of(regions.begin(), regions.end(),
                     [](const RegionPtr& region) { return region->intact(); });
}

void LoadedEntry::close_regions() {
  regions.clear();
  input_list.reset();
}

bool LoadedEntry::has_alternatives() const {
  const uint32_t flags = load<launch::Manifest>(bytes_of(entry.manifest)).flags;
  return (flags & (launch::program_list | launch::assumes_unset)) != 0;
}

bool LoadedEntry::compose_reply() {
  if (entry.refusal) return true;
  input_list.reset();
  inputs_to_read.clear();
  depends_on_mounts = false;
  for (const cache::Dependency& dependency : entry.dependencies) {
    if (dependency.must_be_read()) inputs_to_read.push_back(dependency);
    depends_on_mounts |= dependency.traits.mount != 0;
  }
  added_fixups.clear();
  const auto set_word = [&](uint64_t address, uint64_t value) {
    added_fixups += record_text(
        launch::Fixup{address, static_cast<int64_t>(value), launch::Source::constant, 8});
  };
  for (const cache::RecordedIdentity& identity : entry.identities) {
    const FileStamp stamp = current_stamp(entry, identity.path);
    if (!stamp.present()) continue;
    if (stamp.device != identity.device) set_word(identity.address, stamp.device);
    if (stamp.inode != identity.inode) set_word(identity.address + 8, stamp.inode);
  }
  return sizeof(launch::Reply) + entry.manifest.size() + added_fixups.size() <=
         launch::max_reply_size;
}

std::string LoadedEntry::why_too_costly() const {
  const cache::Dependency* largest = nullptr;
  uint64_t bytes = 0;
  for (const cache::Dependency& input : inputs_to_read) {
    if (!input.traits.hides_writes) continue;
    bytes += input.stamp.size;
    if (largest == nullptr || input.stamp.size > largest->stamp.size) largest = &input;
  }
  if (bytes <= cache::max_quick_check_bytes) return "";
  const uint64_t files = std::ranges::count(entry.dependencies, cache::Dependency::Kind::content,
                                            &cache::Dependency::kind);
  if (bytes <= files * bytes_worth_one_input || stamp_of(largest->path) != largest->stamp)
    return "";
  return largest->path +
         " lies on tmpfs or FUSE, where a write need not show in its times, and is too large to "
         "compare at each launch, so a launch that can falls back; move it to a disk";
}

MemoryCache::MemoryCache() {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  max_open_regions_ = std::min<rlim_t>(descriptors.rlim_cur / 2, 12288);
}

LoadedEntryPtr MemoryCache::find(const std::string& key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return entries_.front();
}

LoadedEntryPtr MemoryCache::add(cache::Entry entry) {
  const std::string key = entry.key();
  if (const auto found = by_key_.find(key); found != by_key_.end()) erase(found->second);
  auto loaded = std::make_shared<LoadedEntry>(LoadedEntry{std::move(entry)});
  loaded->bytes = size_in_memory(loaded->entry);
  if (!loaded->compose_reply()) loaded->changed_input = loaded->entry.launch.file;
  record_bytes_ += loaded->bytes;
  entries_.push_front(loaded);
  by_key_[key] = entries_.begin();
  return loaded;
}

void MemoryCache::erase(std::list<LoadedEntryPtr>::iterator place) {
  record_bytes_ -= (*place)->bytes;
  by_key_.erase((*place)->entry.key());
  entries_.erase(place);
}

void MemoryCache::remove(const std::vector<std::string>& ids) {
  const std::unordered_set<std::string> removed(ids.begin(), ids.end());
  for (auto place = entries_.begin(); place != entries_.end();)
    if (const auto current = place++; removed.contains((*current)->entry.id)) erase(current);
}

void MemoryCache::remove_fixed_images() {
  for (auto place = entries_.begin(); place != entries_.end();)
    if (const auto current = place++; (*current)->entry.has_fixed_addresses) erase(current);
}

void MemoryCache::clear() {
  while (!entries_.empty()) drop_oldest();
  regions_.clear();
}

RegionPtr MemoryCache::open_region(const std::string& digest) const {
  const auto found = regions_.find(digest);
  const RegionPtr region = found != regions_.end() ? found->second.lock() : nullptr;
  return region && region->intact() ? region : nullptr;
}

RegionPtr MemoryCache::share(const std::string& digest, cache::OpenRegion region) {
  if (RegionPtr first = open_region(digest)) return first;
  ++open_regions_;
  memory_bytes_ += region.memory_bytes;
  const RegionPtr shared(new cache::OpenRegion(std::move(region)),
                         [this, digest](const cache::OpenRegion* closed) {
                           --open_regions_;
                           memory_bytes_ -= closed->memory_bytes;
                           if (const auto found = regions_.find(digest);
                               found != regions_.end() && found->second.expired())
                             regions_.erase(found);
                           delete closed;
                         });
  regions_[digest] = shared;
  return shared;
}

void MemoryCache::open_input_list(LoadedEntry& loaded) {
  const std::string list = encode_input_list(loaded.entry);
  const std::string digest = digest_of(list);
  loaded.input_list = open_region(digest);
  if (!loaded.input_list) loaded.input_list = share(digest, cache::seal_in_memory("inputs", list));
}

void MemoryCache::close_regions(uint64_t memory_budget, const LoadedEntry* spared) {
  const auto is_copy = [](const RegionPtr& region) { return region->memory_bytes != 0; };
  for (auto oldest = entries_.rbegin(); oldest != entries_.rend(); ++oldest) {
    const bool too_many = open_regions_ > max_open_regions_;
    if (!too_many && memory_bytes_ <= memory_budget) return;
    LoadedEntry& loaded = **oldest;
    if (&loaded != spared && (too_many || std::ranges::any_of(loaded.regions, is_copy)))
      loaded.close_regions();
  }
}

bool MemoryCache::close_all_regions() {
  const size_t before = open_regions_;
  for (const LoadedEntryPtr& loaded : entries_) loaded->close_regions();
  return open_regions_ < before;
}

bool MemoryCache::overfull() const {
  return record_bytes_ > max_record_bytes && entries_.size() > 1;
}

void MemoryCache::drop_oldest() { erase(std::prev(entries_.end())); }

}  // namespace omos::daemon
