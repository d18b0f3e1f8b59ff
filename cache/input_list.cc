// One record for each dependency that needs a system call.
#include "cache/input_list.h"

#include <map>
#include <set>

#include "base/bytes.h"
#include "base/files.h"
#include "proto/input_list.h"

namespace omos::cache {
namespace {

using launch::InputCheck;

// With this many files in a folder, opening it costs less than walking its path for each.
constexpr size_t files_worth_a_folder = 8;

InputCheck check_for(const Dependency& dependency) {
  if (dependency.kind == Dependency::Kind::link) return InputCheck::link;
  return dependency.stamp.present() ? InputCheck::type : InputCheck::absent;
}

void add_record(std::string& list, InputCheck check, const Dependency& dependency,
                size_t name_offset = 0) {
  std::string strings = dependency.path + '\0';
  if (check == InputCheck::link) strings += dependency.fingerprint + '\0';
  strings.resize(align_up(strings.size(), 8));
  const FileTraits& traits = dependency.traits;
  const uint8_t flags = (traits.needs_open ? launch::needs_open : 0) |
                        (traits.is_readable ? launch::readable : 0) |
                        (traits.is_executable ? launch::executable : 0);
  const FileStamp& stamp = dependency.stamp;
  list += record_text(launch::InputRecord{
      static_cast<uint16_t>(sizeof(launch::InputRecord) + strings.size()), check, flags,
      static_cast<uint16_t>(stamp.mode), static_cast<uint16_t>(name_offset), stamp.device,
      stamp.inode, stamp.size, stamp.modified_ns, stamp.changed_ns});
  list += strings;
}

void add_files(std::string& list, const std::string& folder,
               const std::vector<const Dependency*>& files) {
  const bool opens_folder = files.size() >= files_worth_a_folder;
  if (opens_folder) add_record(list, InputCheck::folder, {.path = folder});
  for (const Dependency* file : files)
    add_record(list, InputCheck::stamp, *file,
               opens_folder && !file->path.ends_with('/') ? file->path.rfind('/') + 1 : 0);
}

}  // namespace

std::string encode_input_list(const Entry& entry) {
  std::string list;
  if (entry.depends_on_working_folder)
    add_record(list, InputCheck::working_folder, {.path = entry.launch.working_folder});
  std::set<std::string> folders{"/"};                           // that are checked to be no links
  std::map<std::string, std::vector<const Dependency*>> files;  // by folder
  for (const Dependency& dependency : entry.dependencies) {
    // No process can open a longer path.
    if (dependency.role == Dependency::Role::covered || dependency.path.size() >= PATH_MAX)
      continue;
    if (dependency.kind == Dependency::Kind::content) {
      files[folder_of(dependency.path)].push_back(&dependency);
      continue;
    }
    add_record(list, check_for(dependency), dependency);
    if (dependency.kind != Dependency::Kind::link) continue;
    for (std::string folder = folder_of(dependency.path); folders.insert(folder).second;
         folder = folder_of(folder))
      add_record(list, InputCheck::link, {.path = folder});
  }
  for (const auto& [folder, group] : files) add_files(list, folder, group);
  return list;
}

}  // namespace omos::cache
