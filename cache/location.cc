// A folder is the cache's if it holds the marker file, or only names that a cache would have.
#include "cache/location.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/digest.h"
#include "base/file_systems.h"
#include "base/files.h"

namespace omos::cache {
namespace {

constexpr const char* marker_name = "omos-cache.tag";
constexpr const char* inner_folder = "/omos-cache";

// The marker may be missing from a cache that was copied in part. Then placement.lock, which the
// first build makes, shows that it is one.
bool holds_only_a_cache(const std::string& folder) {
  const std::vector<std::string> names = list_folder(folder);
  const bool was_built_in = exists(folder + "/state/placement.lock");
  return std::ranges::count(names, marker_name) != 0 ||
         std::ranges::all_of(names, [&](const std::string& name) {
           return name == "lost+found" ||
                  (was_built_in && (name == "regions" || name == "state" || name == "work" ||
                                    name.starts_with("index.sqlite")));
         });
}

// Machines that were cloned have the same id, and others may have the same name.
std::string this_machine() {
  utsname system{};
  ::uname(&system);
  const std::string id = exists("/etc/machine-id") ? read_file("/etc/machine-id") : "";
  return digest_of(id + system.nodename).substr(0, 16);
}

}  // namespace

void require_own(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && status.st_uid != ::geteuid()) throw ForeignCache(path);
}

std::string claim_folder(const std::string& wanted) {
  require_own(wanted);
  // SQLite's locks and shared memory hold within one kernel, and so does the rule that an unlinked
  // region stays for those who have it mapped.
  std::string folder = wanted;
  if (may_be_shared_with_other_machines(wanted)) folder += "/omos-machine-" + this_machine();
  for (;; folder += inner_folder) {
    make_folders(folder);
    require_own(folder);
    if (holds_only_a_cache(folder)) break;
  }
  if (::access(folder.c_str(), W_OK) != 0) fail_errno("cannot write {}", folder);
  if (const std::string marker = path_from(folder, marker_name); !exists(marker))
    open_file(marker, O_WRONLY | O_CREAT);
  return folder;
}

void remove_claimed_folder(std::string wanted) {
  for (; is_folder(wanted); wanted += inner_folder)
    if (exists(path_from(wanted, marker_name))) return remove_tree(wanted);
}

}  // namespace omos::cache
