// The build pipeline as the daemon's worker sees it: one launch's settings in, one image out.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "base/inputs.h"
#include "cache/compiler_warning.h"
#include "proto/reasons.h"

namespace omos {

struct Plan;
class Image;
struct Layout;

// A build between two steps. What does not exist yet is null.
struct BuildState {
  const Plan* plan = nullptr;
  const Image* image = nullptr;
  const Layout* layout = nullptr;
};

struct BuildRequest {
  std::string file;  // absolute
  std::string working_folder;
  std::vector<std::string> variables;  // the keyed ones, as in the launch request
  uint64_t stack_limit = 0;

  // Lasts between builds, and is disposable: `placement` holds the address window, and each file
  // under `derived/` is named by content and may be deleted; see cache/derived.h.
  std::string state_folder;
  std::string output_folder;  // empty, on the cache's file system
  std::function<void(std::string_view stage)> progress = [](std::string_view) {};
  // Called after each pass, and after each step that prepares a stage's passes; see dump.h.
  std::function<void(std::string_view step, const BuildState&)> after_step;
  bool may_be_quick = false;  // see quick_image.h
  // Called once it is clear that the build will be neither quick nor small.
  std::function<void()> before_long_work = [] {};
};

struct BuiltRegion {
  std::string path;  // in the output folder, written in pieces of 2 MiB
  std::string digest;
  bool huge = false;  // wants huge pages, from offset 0 to its last whole 2 MiB
};

// Where ld.so recorded a library's device and, in the next word, its inode. If the file's stamp has
// changed but its content has not, the daemon adds Source::constant fixups for both.
// For a launch::MappedFile, the address is its offset in the manifest's table.
struct FileIdentity {
  std::string path;
  Address address;
  uint64_t device = 0;
  uint64_t inode = 0;
};

struct BuiltImage {
  std::string manifest;  // proto/manifest.h
  bool is_quick = false;
  std::vector<BuiltRegion> regions;
  std::vector<FileIdentity> identities;
  std::string report;  // an encoded ImageReport, for omosctl show and map
  bool has_fixed_addresses = false;
  std::string copy_plan;   // an encoded records::CopyPlan, or empty
  std::string plugin_key;  // as in Image
};

struct BuildResult {
  std::optional<BuiltImage> image;

  // Without an image:
  Reason reason = Reason::unsupported;
  Status status = Status::unbuildable;
  std::string message;
  int error_number = 0;  // of a system call that failed

  // What may run instead; empty if the blueprint changes behaviour or cannot be read.
  std::string fallback_executable;
  std::string fallback_name;

  // The result, a refusal too, holds while these stay as they are.
  std::vector<Input> inputs;
  bool depends_on_working_folder = false;
  std::vector<std::string> warnings;
  CompilerWarnings compiler_warnings;
  bool is_relinkable = false;  // as in Program
};

// Forks and traces, so the caller must have one thread. Failures are returned.
BuildResult build_image(const BuildRequest& request);

// Sums up the CPU, kernel and vDSO. An image is valid only where this is the same.
std::string platform_key();
// valgrind's machine is made up, so nothing can be built there for other processes.
bool runs_under_valgrind();

}  // namespace omos
