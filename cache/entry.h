// One cached result of a build, an image or a refusal, and the key that it is found by.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cache/compiler_warning.h"
#include "cache/freshness.h"
#include "proto/launch_settings.h"
#include "proto/reasons.h"

namespace omos::cache {

struct RegionName {
  std::string digest;
  uint64_t size = 0;
  bool huge = false;
};

// Two words of an image that hold a file's device and inode, and their values there.
struct RecordedIdentity {
  std::string path;
  uint64_t address = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
};

struct RecordedRefusal {
  Reason reason = Reason::unsupported;
  Status status = Status::failed;
  std::string message;
  std::string fallback_executable;
  std::string fallback_name;
};

// The index stores these numbers.
enum class EntryKind { image, refusal, plugin_set, plugin_view };

// What an entry with these settings is, unless it is a refusal.
EntryKind kind_of(const LaunchSettings& launch);

struct Entry {
  LaunchSettings launch;
  bool depends_on_working_folder = false;
  std::vector<Dependency> dependencies;

  std::string manifest;
  std::vector<RegionName> regions;
  std::vector<RecordedIdentity> identities;
  std::optional<RecordedRefusal> refusal;  // instead of those three
  bool has_fixed_addresses = false;        // since its blueprint asks for them
  std::string copy_plan;                   // an encoded records::CopyPlan, or empty
  std::string plugin_key;                  // of the image's sets of plugins; empty if it has none

  // Modules that the build linked, relative to the state folder. A debugger reads them.
  std::vector<std::string> derived_files;
  std::vector<std::string> warnings;
  CompilerWarnings compiler_warnings;
  bool is_relinkable = false;  // see server/daemon/relinkers.h
  int64_t built_ns = 0;
  bool is_quick = false;  // see server/pipeline/quick_image.h
  double build_seconds = 0;
  std::string rebuilt_for;  // the input whose change made its predecessor stale
  // What one hit saves, by base/loading_time.h; 0 if no native launch does the same.
  int64_t saving_ns = 0;
  int64_t saving_in_job_ns = 0;

  // Kept in columns of the index, and not encoded.
  std::string id;
  int64_t used_ns = 0;
  uint64_t hits = 0;

  std::string key() const;
  EntryKind kind() const { return refusal ? EntryKind::refusal : kind_of(launch); }
};

// Most images are valid in any working folder; one that was built with a relative search path is
// not. A launch looks up the key for any folder first, and then the key for its own.
enum class KeyScope { any_folder, this_folder };
std::string key_of(const LaunchSettings& launch, KeyScope scope);

// An absolute path without its empty and "." parts. ".." stays, since it may follow a link.
std::string tidy_path(std::string_view path);

std::string encode_entry(const Entry& entry);
std::optional<Entry> decode_entry(const std::string& bytes);

}  // namespace omos::cache
