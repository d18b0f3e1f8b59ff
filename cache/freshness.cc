// Stamps, hashes and compares the inputs of builds.
#include "cache/freshness.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <ctime>
#include <map>
#include <set>

#include "base/digest.h"
#include "base/files.h"
#include "base/text.h"
#include "cache/locator.h"

namespace omos::cache {
namespace {

constexpr int64_t second_ns = 1'000'000'000;
// Far more than a tick, since write(2) stamps a file before it copies the data.
constexpr int64_t settling_ns = second_ns / 2;

int64_t read_clock(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * second_ns + time.tv_nsec;
}

// Whether a write between `since_ns` and now might have left this stamp as it is. Some file systems
// round times down to one or two seconds.
bool could_hide_change(const FileStamp& stamp, int64_t since_ns) {
  const int64_t rounding = stamp.changed_ns % second_ns == 0 ? 2 * second_ns : 0;
  return stamp.changed_ns + rounding >= since_ns &&
         stamp.changed_ns <= wall_clock_ns() + settling_ns;
}

bool same_type(const FileStamp& a, const FileStamp& b) {
  return (a.mode & S_IFMT) == (b.mode & S_IFMT);
}

bool may_have_same_content(const FileStamp& a, const FileStamp& b) {
  return a.mode == b.mode && (!S_ISREG(a.mode) || a.size == b.size);
}

// For the kinds that need no content.
bool still_holds(const Dependency& dependency, Locator& locator) {
  if (dependency.kind == InputKind::location)
    return locator.real_path(dependency.path) == dependency.fingerprint;
  return same_type(stamp_of(dependency.path), dependency.stamp);
}

// setcap and chown change how a file runs, but neither its bytes nor its mode.
std::string fingerprint_of(const std::string& path, const FileStamp& stamp) {
  try {
    if (S_ISDIR(stamp.mode)) return digest_of(join(list_folder(path), "/"));
    if (!S_ISREG(stamp.mode)) return "";
    std::string fingerprint = digest_of_file(path);
    if (::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) fingerprint += "+caps";
    if (::access(path.c_str(), X_OK) == 0) fingerprint += "+x";
    return fingerprint;
  } catch (const Error&) {
    return "unreadable";
  }
}

// Fills in the fingerprint. False if the file no longer has the dependency's stamp.
bool take_fingerprint(Dependency& dependency) {
  dependency.settled = !could_hide_change(dependency.stamp, wall_clock_ns() - settling_ns);
  dependency.fingerprint = fingerprint_of(dependency.path, dependency.stamp);
  return stamp_of(dependency.path) == dependency.stamp;
}

bool has_same_content(Dependency& dependency) {
  const FileStamp stamp = stamp_of(dependency.path);
  if (dependency.settled && stamp == dependency.stamp) return true;
  if (!may_have_same_content(stamp, dependency.stamp)) return false;
  const std::string expected = dependency.fingerprint;
  dependency.stamp = stamp;
  return take_fingerprint(dependency) && dependency.fingerprint == expected;
}

void add_guards(std::vector<Dependency>& dependencies) {
  std::map<std::string, std::vector<Dependency*>> below;
  for (Dependency& dependency : dependencies) {
    dependency.role = Dependency::Role::plain;
    if (dependency.stamp.present()) continue;
    std::string top = dependency.path;
    while (top.size() > 1 && !stamp_of(folder_of(top)).present()) top = folder_of(top);
    below[top].push_back(&dependency);
  }
  std::erase_if(below, [](const auto& group) { return group.second.size() < 2; });
  for (const auto& [top, group] : below)
    for (Dependency* dependency : group) dependency->role = Dependency::Role::covered;
  for (const auto& [top, group] : below)
    dependencies.push_back(
        {.kind = InputKind::presence, .path = top, .role = Dependency::Role::guard});
}

// ld.so loads a file once under all its names, so names must share an inode now just if they did.
class Aliases {
 public:
  bool agree(const FileStamp& before, const FileStamp& now) {
    const Inode old_inode{before.device, before.inode};
    const Inode new_inode{now.device, now.inode};
    return became_.try_emplace(old_inode, new_inode).first->second == new_inode &&
           was_.try_emplace(new_inode, old_inode).first->second == old_inode;
  }

 private:
  using Inode = std::pair<uint64_t, uint64_t>;
  std::map<Inode, Inode> became_;
  std::map<Inode, Inode> was_;
};

}  // namespace

int64_t wall_clock_ns() { return read_clock(CLOCK_REALTIME); }

int64_t await_clock_tick(int64_t ordered_ns) {
  // Files are stamped from the coarse clock. The wait is bounded in case it has been set back.
  for (int tries = 0; tries < 50 && read_clock(CLOCK_REALTIME_COARSE) <= ordered_ns; ++tries)
    ::usleep(1000);
  return read_clock(CLOCK_REALTIME_COARSE);
}

RecordedInputs record_inputs(const std::vector<Input>& inputs, int64_t began_ns,
                             const std::vector<Dependency>& earlier) {
  std::set<std::string> read;
  for (const Input& input : inputs)
    if (input.kind == InputKind::content) read.insert(input.path);

  RecordedInputs recorded;
  Locator locator;
  std::map<std::pair<uint64_t, uint64_t>, Dependency> hashed;
  for (const Dependency& known : earlier)
    if (known.kind == InputKind::content && known.settled && stamp_of(known.path) == known.stamp)
      hashed.try_emplace({known.stamp.device, known.stamp.inode}, known);
  for (const Input& input : inputs) {
    Dependency dependency{input.kind, input.path, input.stamp, input.real_path};
    if (input.kind == InputKind::content && !input.stamp.present())
      dependency.kind = InputKind::presence;
    bool holds = false;
    if (dependency.kind != InputKind::content) {
      holds = still_holds(dependency, locator);
    } else if (!could_hide_change(input.stamp, began_ns)) {
      auto [first, is_new] =
          hashed.try_emplace({input.stamp.device, input.stamp.inode}, dependency);
      holds = is_new ? take_fingerprint(first->second)
                     : first->second.stamp == input.stamp && stamp_of(input.path) == input.stamp;
      dependency.fingerprint = first->second.fingerprint;
      dependency.settled = first->second.settled;
    }
    if (!holds) {
      // With whole seconds in its stamps, an immediate second build would fare no better.
      if (input.stamp.present() && input.stamp.changed_ns % second_ns == 0) ::usleep(250'000);
      return {{}, input.path};
    }
    if (input.kind != InputKind::presence || !read.contains(input.path))
      recorded.dependencies.push_back(std::move(dependency));
  }
  add_guards(recorded.dependencies);
  return recorded;
}

Glance glance_at(const std::vector<Dependency>& dependencies) {
  Glance glance;
  Locator locator;
  for (size_t index = 0; index < dependencies.size(); ++index) {
    const Dependency& dependency = dependencies[index];
    if (dependency.role == Dependency::Role::covered) continue;
    if (dependency.kind != InputKind::content) {
      if (still_holds(dependency, locator)) continue;
      if (dependency.role == Dependency::Role::plain) return {dependency.path};
      glance.unsure = true;
      continue;
    }
    // A file's location, if it matters, comes next, and one system call can serve both.
    const bool is_located =
        index + 1 < dependencies.size() && dependencies[index + 1].path == dependency.path;
    const FileStamp stamp = is_located ? locator.stamp(dependency.path) : stamp_of(dependency.path);
    if (dependency.settled && stamp == dependency.stamp) continue;
    if (!may_have_same_content(stamp, dependency.stamp)) return {dependency.path};
    glance.unsure = true;
    glance.bytes_to_compare += stamp.size;
  }
  return glance;
}

std::string compare_contents(std::vector<Dependency>& dependencies) {
  Aliases aliases;
  Locator locator;
  std::vector<Dependency> current;
  for (const Dependency& before : dependencies) {
    if (before.role == Dependency::Role::guard) continue;
    Dependency& now = current.emplace_back(before);
    const bool holds = now.kind == InputKind::content
                           ? has_same_content(now) && aliases.agree(before.stamp, now.stamp)
                           : still_holds(now, locator);
    if (!holds) return before.path;
  }
  add_guards(current);
  dependencies = std::move(current);
  return "";
}

}  // namespace omos::cache
