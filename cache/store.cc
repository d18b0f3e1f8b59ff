// Keeps a cache folder's files and its index in step.
#include "cache/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>
#include <random>

#include "base/digest.h"
#include "cache/regions.h"

namespace omos::cache {
namespace {

constexpr const char* index_name = "/index.sqlite";
constexpr const char* subfolders[] = {"/regions", "/state", "/work"};
constexpr std::string_view work_prefix = "build-";  // a digest follows
constexpr uint64_t max_disk_reserve = 512 << 20;
constexpr int64_t lock_grace_ns = 1'000'000'000;  // between making a work folder and locking it

bool is_digest(const std::string& name) {
  return name.size() == 64 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

WorkFolder::WorkFolder(const std::string& parent) {
  std::random_device random;
  const std::array bits{random(), random(), random(), random()};
  path_ = fmt::format("{}/{}{}", parent, work_prefix, digest_of(record_text(bits)));
  if (::mkdir(path_.c_str(), 0700) != 0) fail_errno("cannot make a folder in {}", parent);
  lock_ = open_file(path_, O_RDONLY | O_DIRECTORY);
  ::flock(lock_.get(), LOCK_SH);
}

Store::Store(const std::string& wanted, const std::string& platform)
    : folder_(claim_folder(wanted)) {
  const std::string index_path = folder_ + index_name;
  require_own(index_path);
  for (const char* name : subfolders) {
    make_folders(folder_ + name);
    require_own(folder_ + name);
  }
  try {
    index_ = std::make_unique<Index>(index_path, platform);
  } catch (const DamagedIndex&) {
    discard_index(folder_);
    index_ = std::make_unique<Index>(index_path, platform);
  }
  index_stamp_ = stamp_of(index_path);
  if (!intact()) throw Error(Status::failed, "cannot write in " + folder_);
  if (index_->drawn_ns() == 0) {
    forget_window();
    sweep();
  }
}

void Store::discard_index(const std::string& folder) {
  for (const char* suffix : {"-wal", "-shm", ""}) ::unlink((folder + index_name + suffix).c_str());
}

bool Store::intact() const {
  const FileStamp stamp = stamp_of(folder_ + index_name);
  const auto writable = [&](const char* name) {
    return ::access((folder_ + name).c_str(), W_OK) == 0;
  };
  return stamp.device == index_stamp_.device && stamp.inode == index_stamp_.inode &&
         std::all_of(std::begin(subfolders), std::end(subfolders), writable);
}

std::shared_ptr<WorkFolder> Store::new_work_folder() const {
  return std::make_shared<WorkFolder>(folder_ + "/work");
}

std::vector<std::string> Store::publish(Entry& entry, const std::string& report,
                                        const std::string& work_folder) {
  entry.id = index_->id_of(entry.key());
  // An entry for any folder would hide one for this folder, and makes one needless.
  const std::vector<std::string> superseded = {
      index_->id_of(key_of(entry.launch, KeyScope::any_folder)),
      index_->id_of(key_of(entry.launch, KeyScope::this_folder))};

  Transaction transaction = index_->transaction();
  for (const RegionName& region : entry.regions) {
    const std::string path = region_path(region.digest);
    if (index_->seal(region.digest) == seal_of(stamp_of(path))) continue;
    if (::rename(path_from(work_folder, region.digest).c_str(), path.c_str()) != 0)
      fail_errno("cannot store {}", path);
    index_->set_seal(region, seal_of(stamp_of(path)));
  }
  std::vector<std::string> loose;
  for (const std::string& id : superseded)
    for (std::string& digest : index_->remove(id)) loose.push_back(std::move(digest));
  index_->insert(entry, report);
  release(loose);
  transaction.commit();
  return superseded;
}

uint64_t Store::release(const std::vector<std::string>& digests) {
  uint64_t freed = 0;
  for (const std::string& digest : digests) {
    if (!is_digest(digest) || !index_->release(digest)) continue;
    freed += stamp_of(region_path(digest)).size;
    ::unlink(region_path(digest).c_str());
  }
  return freed;
}

void Store::remove(const std::vector<std::string>& ids) {
  Transaction transaction = index_->transaction();
  for (const std::string& id : ids) release(index_->remove(id));
  index_->shrink();
  transaction.commit();
}

uint64_t Store::bytes() { return index_->totals().bytes + derived().bytes(); }

uint64_t Store::free_bytes() const {
  struct statvfs system{};
  if (::statvfs(folder_.c_str(), &system) != 0) return 0;
  return system.f_blocks == 0 ? UINT64_MAX / 2 : system.f_bavail * system.f_frsize;
}

std::vector<std::string> Store::trim(uint64_t budget, const Keep& keep) {
  uint64_t used = bytes();
  struct statvfs system{};
  ::statvfs(folder_.c_str(), &system);
  const uint64_t reserve =
      std::min<uint64_t>(system.f_blocks * system.f_frsize / 20, max_disk_reserve);
  const uint64_t room = used + free_bytes();
  budget = std::min(budget, room - std::min(room, reserve));
  if (used <= budget) return {};

  sweep_work_folders();
  trim_derived(budget / 4);
  used = bytes();
  if (used <= budget) return {};
  std::vector<std::string> evicted;
  Transaction transaction = index_->transaction();
  for (const EntryHeading& heading : index_->headings()) {
    if (used <= budget) break;
    if (keep(heading)) continue;
    used -= std::min(used, heading.bytes + release(index_->remove(heading.id)));
    evicted.push_back(heading.id);
  }
  index_->shrink();
  transaction.commit();
  trim_derived(budget / 4);  // those that the evicted entries used
  return evicted;
}

void Store::sweep_work_folders() const {
  for (const std::string& name : list_folder(folder_ + "/work")) {
    const std::string path = folder_ + "/work/" + name;
    const Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (name.starts_with(work_prefix) && is_digest(name.substr(work_prefix.size())) &&
        stamp_of(path).changed_ns + lock_grace_ns < wall_clock_ns() &&
        ::flock(folder.get(), LOCK_EX | LOCK_NB) == 0)
      remove_tree(path);
  }
}

void Store::sweep() {
  sweep_work_folders();
  Transaction transaction = index_->transaction();
  std::vector<std::string> digests = list_folder(folder_ + "/regions");
  for (RegionName& region : index_->regions()) digests.push_back(std::move(region.digest));
  release(digests);
  transaction.commit();
}

void Store::trim_derived(uint64_t budget) {
  derived().trim(budget, index_->derived_files_in_use());
}

std::vector<std::string> Store::images_with_fixed_addresses() {
  std::vector<std::string> ids;
  for (EntryHeading& heading : index_->headings())
    if (const std::optional<Entry> entry = index_->entry(heading.id);
        !entry || entry->has_fixed_addresses)
      ids.push_back(std::move(heading.id));
  return ids;
}

void Store::forget_window() {
  ::unlink((state_folder() + "/placement").c_str());
  index_->set_drawn_ns(wall_clock_ns());
}

}  // namespace omos::cache
