// Decides whether the files that a build looked at are still the same.
//
// Hashing every library at each launch would cost more than an image saves, so a file's stamp (its
// inode, size and times) usually stands in for its content. That is safe only once the stamp is
// "settled", that is, old enough: a file system's clock ticks, and a second write within the tick
// of the first leaves the stamp as it was. FileTraits has the other cases in which it is not safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/inputs.h"

namespace omos::cache {

struct Dependency {
  // The first two are as in InputKind. A location is stored as the `link`s on its way and its end;
  // each also says that no folder of its path is a link.
  enum class Kind { presence, content, link };
  // Many absent paths often lie below one absent folder. That folder is added as their `guard`, and
  // while it stays absent the `covered` ones need no system call.
  enum class Role { plain, guard, covered };

  Kind kind = Kind::content;
  std::string path;
  FileStamp stamp;
  std::string fingerprint;  // of the content; or a link's target, which is empty for no link
  bool settled = false;
  Role role = Role::plain;
  FileTraits traits;

  bool operator==(const Dependency&) const = default;
  // Whether an unchanged stamp is not enough, even on an unchanged mount.
  bool must_be_read() const { return kind == Kind::content && (!settled || traits.hides_writes); }
};

// Whether any write after `time_ns` is sure to change this stamp.
bool is_settled(const FileStamp& stamp, int64_t time_ns);
// The clock by which the kernel stamps files.
int64_t file_clock_ns();

// Returns once a change made from now on cannot carry the same time as one made before
// `ordered_ns`, where time stamps are finer than a second. The result is for record_inputs.
int64_t await_clock_tick(int64_t ordered_ns);

struct RecordedInputs {
  std::vector<Dependency> dependencies;
  std::string changed_input;      // if set, the build may have read two versions of it
  std::string per_process_input;  // if set, it leads through /proc, and cannot be recorded
};

// A large input that is not hashed counts as changed as soon as its stamp does.
enum class Hashing { all_inputs, small_or_unsettled_inputs };

// Hashes the inputs of a build that has just ended, and checks that none changed since it began.
// A file that still has its settled stamp among `earlier` is not read again.
RecordedInputs record_inputs(const std::vector<Input>& inputs, int64_t began_ns,
                             const std::vector<Dependency>& earlier = {},
                             Hashing hashing = Hashing::all_inputs);

// Hashing this much takes about as long as handing the work to another thread and back, twice over.
constexpr uint64_t max_quick_check_bytes = 256 << 10;

struct QuickCheck {
  std::string changed_input;
  bool unsure = false;  // only compare_contents can tell
  uint64_t bytes_to_compare = 0;

  bool fresh() const { return !unsure && changed_input.empty(); }
};

// The quick check: it compares stamps, and reads only small files that hide their writes.
QuickCheck check_quickly(const std::vector<Dependency>& dependencies);

// The first file whose mount has become noexec, or has ceased to be; else "". The quick check does
// not notice that, so call this whenever mount_table_version() has changed.
std::string find_remounted(const std::vector<Dependency>& dependencies);

// Returns the first changed input. If there is none, the stamps have been brought up to date.
std::string compare_contents(std::vector<Dependency>& dependencies);

}  // namespace omos::cache
