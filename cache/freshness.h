// Decides whether the files that a build looked at are still the same.
//
// A stamp stands in for a file's content only once it is settled: a file system's clock ticks, and
// a second write within the tick of the first leaves the stamp as it was.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/inputs.h"

namespace omos::cache {

struct Dependency {
  // Many absent paths often lie below one absent folder. That folder is added as their `guard`, and
  // while it stays absent the `covered` ones need no system call.
  enum class Role { plain, guard, covered };

  InputKind kind = InputKind::content;
  std::string path;
  FileStamp stamp;
  std::string fingerprint;  // of the content; or, for a location, the real path
  bool settled = false;
  Role role = Role::plain;

  bool operator==(const Dependency&) const = default;
};

int64_t wall_clock_ns();

// Returns once a change made from now on cannot carry the same time as one made before
// `ordered_ns`, where time stamps are finer than a second. The result is for record_inputs.
int64_t await_clock_tick(int64_t ordered_ns);

struct RecordedInputs {
  std::vector<Dependency> dependencies;
  std::string changed_input;  // if set, the build may have read two versions of it
};

// Hashes the inputs of a build that has just ended, and checks that none changed since it began.
// A file that still has its settled stamp among `earlier` is not read again.
RecordedInputs record_inputs(const std::vector<Input>& inputs, int64_t began_ns,
                             const std::vector<Dependency>& earlier = {});

struct Glance {
  std::string changed_input;
  bool unsure = false;  // only compare_contents can tell
  uint64_t bytes_to_compare = 0;

  bool fresh() const { return !unsure && changed_input.empty(); }
};

// The check of every launch: one statx for each dependency, and no file is read.
Glance glance_at(const std::vector<Dependency>& dependencies);

// Returns the first changed input. If there is none, the stamps have been brought up to date.
std::string compare_contents(std::vector<Dependency>& dependencies);

}  // namespace omos::cache
