// Adds up the launches in the index and those that are not there yet.
#include "server/daemon/launch_counts.h"

#include "base/digest.h"

namespace omos::daemon {
namespace {

constexpr size_t id_digits = 16;
constexpr size_t max_unsaved = 4096;

// Without inode and ctime, which differ in each container that is made from one image.
std::string version_of(const FileStamp& stamp) {
  return fmt::format("{} {}", stamp.size, stamp.modified_ns);
}

}  // namespace

uint64_t LaunchCounts::count(const std::string& key, const FileStamp& program) {
  const std::string id = digest_of(key).substr(0, id_digits);
  const std::string version = version_of(program);
  cache::Index* index = cache_manager_.lasting_index();
  const int64_t saved = index != nullptr ? index->launch_count(id, version) : 0;
  if (unsaved_.size() >= max_unsaved) unsaved_.clear();
  Unsaved& unsaved = unsaved_[id];
  if (unsaved.version != version) unsaved = {version};
  return saved + unsaved.count++;
}

void LaunchCounts::save() {
  const auto write = [&](cache::Index& index) {
    for (const auto& [id, unsaved] : unsaved_)
      index.add_launches(id, unsaved.version, unsaved.count);
  };
  if (!unsaved_.empty() && cache_manager_.try_to_save(write)) unsaved_.clear();
}

}  // namespace omos::daemon
