// Keeps a cache folder's files and its index in step.
#include "cache/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>

#include "cache/regions.h"

namespace omos::cache {
namespace {

constexpr const char* index_name = "/index.sqlite";
constexpr const char* subfolders[] = {"/regions", "/state", "/work"};
constexpr uint64_t max_disk_reserve = 512 << 20;
constexpr int64_t lock_grace_ns = 1'000'000'000;  // between making a work folder and locking it

void check_owner(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && status.st_uid != ::geteuid()) throw ForeignCache(path);
}

bool is_digest(const std::string& name) {
  return name.size() == 64 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

struct DerivedFile {
  std::string path;
  FileStamp stamp;
};

void list_files(const std::string& folder, std::vector<DerivedFile>& files) {
  if (!is_folder(folder)) return;
  for (const std::string& name : list_folder(folder)) {
    const std::string path = path_from(folder, name);
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0) continue;
    if (S_ISDIR(status.st_mode))
      list_files(path, files);
    else
      files.push_back({path, stamp_of(path)});
  }
}

uint64_t size_of(const std::vector<DerivedFile>& files) {
  uint64_t size = 0;
  for (const DerivedFile& file : files) size += file.stamp.size;
  return size;
}

std::vector<DerivedFile> derived_files(const Store& store) {
  std::vector<DerivedFile> files;
  list_files(store.state_folder() + "/derived", files);
  return files;
}

}  // namespace

WorkFolder::WorkFolder(const std::string& parent)
    : folder_(parent), lock_(open_file(folder_.path(), O_RDONLY | O_DIRECTORY)) {
  ::flock(lock_.get(), LOCK_SH);
}

Store::Store(std::string folder, const std::string& platform) : folder_(std::move(folder)) {
  const std::string index_path = folder_ + index_name;
  make_folders(folder_);
  check_owner(folder_);
  check_owner(index_path);
  if (::access(folder_.c_str(), W_OK) != 0) fail_errno("cannot write {}", folder_);
  for (const char* name : subfolders) {
    make_folders(folder_ + name);
    check_owner(folder_ + name);
  }
  try {
    index_ = std::make_unique<Index>(index_path, platform);
  } catch (const DamagedIndex&) {
    discard_index(folder_);
    index_ = std::make_unique<Index>(index_path, platform);
  }
  index_stamp_ = stamp_of(index_path);
  if (!intact()) throw Error(Status::failed, "cannot write in " + folder_);
  if (index_->drawn_ns() == 0) rerandomize();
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

uint64_t Store::bytes() { return index_->totals().bytes + size_of(derived_files(*this)); }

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

  trim_derived(budget / 4);
  used = bytes();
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
  return evicted;
}

void Store::sweep_work_folders() const {
  for (const std::string& name : list_folder(folder_ + "/work")) {
    const std::string path = folder_ + "/work/" + name;
    const Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (name.starts_with("omos-") && stamp_of(path).changed_ns + lock_grace_ns < wall_clock_ns() &&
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
  sweep_work_folders();
  if (!list_folder(folder_ + "/work").empty()) return;
  std::vector<DerivedFile> files = derived_files(*this);
  const std::vector<std::string> in_use = index_->derived_files_in_use();
  std::erase_if(files, [&](const DerivedFile& file) {
    return std::binary_search(in_use.begin(), in_use.end(),
                              file.path.substr(state_folder().size() + 1));
  });
  std::sort(files.begin(), files.end(), [](const DerivedFile& a, const DerivedFile& b) {
    return a.stamp.modified_ns < b.stamp.modified_ns;
  });
  uint64_t size = size_of(files);
  for (const DerivedFile& file : files)
    if (size > budget && ::unlink(file.path.c_str()) == 0) size -= file.stamp.size;
}

void Store::rerandomize() {
  std::vector<std::string> ids;
  for (EntryHeading& heading : index_->headings()) ids.push_back(std::move(heading.id));
  remove(ids);
  ::unlink((state_folder() + "/placement").c_str());
  index_->set_drawn_ns(wall_clock_ns());
  sweep();
}

}  // namespace omos::cache
