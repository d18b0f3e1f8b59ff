// Lists and trims derived files. A file with a name that no build gives is left alone.
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "base/files.h"
#include "base/text.h"
#include "cache/derived.h"

namespace omos::cache {
namespace {

// A file, or the scratch folder of a compiler or linker.
struct Item {
  std::string name;
  uint64_t bytes = 0;
  int64_t modified_ns = 0;
};

bool is_made_by_builds(std::string_view name, const FileStamp& stamp) {
  if (S_ISDIR(stamp.mode))
    return name.starts_with("omos-") && name.size() == sizeof "omos-XXXXXX" - 1;
  const auto is_digest = [](const std::string& part) {
    return std::min(part.find_first_not_of("0123456789abcdef"), part.size()) >=
           DerivedFiles::name_digits;
  };
  return name.starts_with(".draft-") || std::ranges::any_of(split(name, "."), is_digest);
}

uint64_t bytes_under(const std::string& folder) {
  uint64_t bytes = 0;
  std::error_code gone;
  for (std::filesystem::recursive_directory_iterator file(folder, gone), end; !gone && file != end;
       file.increment(gone))
    bytes += stamp_of(file->path()).size;
  return bytes;
}

std::vector<Item> items_in(const std::string& folder) {
  std::vector<Item> items;
  if (!is_folder(folder)) return items;
  for (const std::string& name : list_folder(folder)) {
    const std::string path = path_from(folder, name);
    if (const FileStamp stamp = stamp_of(path); is_made_by_builds(name, stamp))
      items.push_back(
          {name, S_ISDIR(stamp.mode) ? bytes_under(path) : stamp.size, stamp.modified_ns});
  }
  return items;
}

uint64_t size_of(const std::vector<Item>& items) {
  uint64_t size = 0;
  for (const Item& item : items) size += item.bytes;
  return size;
}

}  // namespace

uint64_t DerivedFiles::bytes() const { return size_of(items_in(folder_)); }

Fd DerivedFiles::lock_against_trimming() const {
  make_folders(folder_);
  Fd lock = open_file(folder_, O_RDONLY | O_DIRECTORY);
  ::flock(lock.get(), LOCK_SH);
  return lock;
}

void DerivedFiles::trim(uint64_t budget, const std::vector<std::string>& in_use) const {
  std::vector<Item> items = items_in(folder_);
  std::erase_if(items, [&](const Item& item) {
    return std::ranges::binary_search(in_use, "derived/" + item.name);
  });
  uint64_t size = size_of(items);
  const Fd lock(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (size <= budget || ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return;

  // The mark grows by a hole, which even a full disk allows, and is set on both sides of the
  // deleting, so that a build that begins meanwhile sees it change too.
  const Fd mark(::open(trim_mark().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const auto set_mark = [&] {
    std::ignore = ::ftruncate(mark.get(), static_cast<off_t>((last_trim().size + 1) % 4096));
  };
  set_mark();
  std::ranges::sort(items, {}, &Item::modified_ns);
  for (auto item = items.begin(); size > budget; size -= item++->bytes)
    remove_tree(path_from(folder_, item->name));
  set_mark();
}

}  // namespace omos::cache
