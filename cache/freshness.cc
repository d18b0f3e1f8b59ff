// Stamps, hashes and compares the inputs of builds.
#include "cache/freshness.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <ctime>
#include <map>
#include <set>

#include "base/file_systems.h"
#include "base/files.h"
#include "base/parallel.h"
#include "cache/link_walker.h"

namespace omos::cache {
namespace {

using Kind = Dependency::Kind;

constexpr int64_t second_ns = 1'000'000'000;
// Far more than a tick, since write(2) stamps a file before it copies the data.
constexpr int64_t settling_ns = second_ns / 2;
constexpr uint64_t max_small_input = 64 << 10;
constexpr std::string_view not_hashed = "not hashed";  // in place of a fingerprint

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
bool still_holds(const Dependency& dependency) {
  if (dependency.kind != Kind::link) return same_type(stamp_of(dependency.path), dependency.stamp);
  const std::string folder = folder_of(dependency.path);
  return link_target(dependency.path) == dependency.fingerprint &&
         (folder == "/" || still_holds({.kind = Kind::link, .path = folder}));
}

bool same_access(const FileTraits& a, const FileTraits& b) {
  return a.is_readable == b.is_readable && a.is_executable == b.is_executable &&
         a.is_noexec == b.is_noexec;
}

// setcap changes how a file runs, but neither its bytes nor its mode.
std::string with_capabilities(const std::string& path, const std::string& digest) {
  return ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0 ? digest + "+caps"
                                                                         : digest;
}

// Fills in the fingerprint. False if the file no longer has the dependency's stamp.
bool take_fingerprint(Dependency& dependency) {
  dependency.settled = is_settled(dependency.stamp, wall_clock_ns());
  dependency.fingerprint =
      with_capabilities(dependency.path, content_digest(dependency.path, dependency.stamp));
  return stamp_of(dependency.path) == dependency.stamp;
}

// The file as it is now, with the old fingerprint. Most files need no more than a statx for that.
Dependency looked_at_again(Dependency dependency) {
  const FileStamp before = std::exchange(dependency.stamp, stamp_of(dependency.path));
  const bool traits_hold = dependency.stamp == before && dependency.settled &&
                           !dependency.traits.needs_open && dependency.traits.mount == 0;
  if (!traits_hold && dependency.stamp.has_content())
    dependency.traits = traits_of(dependency.path);
  return dependency;
}

bool may_be_the_same(const Dependency& before, const Dependency& now) {
  return before.fingerprint != not_hashed && may_have_same_content(before.stamp, now.stamp) &&
         same_access(before.traits, now.traits);
}

bool is_surely_the_same(const Dependency& before, const Dependency& now) {
  return !before.must_be_read() && before.stamp == now.stamp && before.traits == now.traits;
}

bool has_same_content(Dependency& dependency) {
  const Dependency before = std::exchange(dependency, looked_at_again(dependency));
  if (is_surely_the_same(before, dependency)) return true;
  if (!may_be_the_same(before, dependency)) return false;
  if (S_ISREG(dependency.stamp.mode)) make_next_write_show(dependency.path);
  return take_fingerprint(dependency) && dependency.fingerprint == before.fingerprint;
}

void add_guards(std::vector<Dependency>& dependencies) {
  std::map<std::string, std::vector<Dependency*>> below;
  for (Dependency& dependency : dependencies) {
    dependency.role = Dependency::Role::plain;
    if (dependency.kind != Kind::presence || dependency.stamp.present()) continue;
    std::string top = dependency.path;
    while (top.size() > 1 && !stamp_of(folder_of(top)).present()) top = folder_of(top);
    below[top].push_back(&dependency);
  }
  std::erase_if(below, [](const auto& group) { return group.second.size() < 2; });
  for (const auto& [top, group] : below)
    for (Dependency* dependency : group) dependency->role = Dependency::Role::covered;
  for (const auto& [top, group] : below)
    dependencies.push_back({.kind = Kind::presence, .path = top, .role = Dependency::Role::guard});
}

// ld.so loads a file only once, however many names lead to it. So two names must share an inode now
// if and only if they did at the build.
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

// Turns a build's inputs into dependencies. Each function says whether the input still holds.
class Recorder {
 public:
  Recorder(int64_t began_ns, const std::vector<Dependency>& earlier) : began_ns_(began_ns) {
    for (const Dependency& known : earlier)
      if (known.kind == Kind::content && known.fingerprint != not_hashed &&
          is_surely_the_same(known, looked_at_again(known)))
        hashed_.try_emplace({known.stamp.device, known.stamp.inode}, known);
  }

  // Deals with the large files in advance, so that several can be hashed at once.
  void prepare(const std::vector<Input>& inputs, Hashing hashing) {
    std::vector<Dependency*> to_hash;
    for (const Input& input : inputs) {
      if (input.kind != InputKind::content || !S_ISREG(input.stamp.mode) ||
          input.stamp.size <= max_small_input)
        continue;
      const auto [place, is_new] = hashed_.try_emplace(
          {input.stamp.device, input.stamp.inode},
          Dependency{.path = input.path, .stamp = input.stamp, .traits = input.traits});
      if (!is_new) continue;
      if (hashing == Hashing::all_inputs || input.traits.hides_writes ||
          !is_settled(input.stamp, began_ns_)) {
        to_hash.push_back(&place->second);
      } else {
        place->second.fingerprint = not_hashed;
        place->second.settled = true;
      }
    }
    for_each_in_parallel(
        to_hash, [](const Dependency* file) { return file->stamp.size; },
        [](Dependency* file) {
          if (!take_fingerprint(*file)) file->stamp = {};  // so that add() finds it changed
        });
  }

  bool add(const Input& input) {
    const Walk walk = walker_.walk(input.path);
    if (walk.enters_proc) recorded.per_process_input = input.path;
    if (walk.enters_proc || input.kind == InputKind::location) add_links(walk);
    if (walk.enters_proc) return true;
    if (!input.stamp.present() || input.kind == InputKind::presence) return add_presence(input);
    return input.kind == InputKind::content ? add_content(input)
                                            : walk.real_path == input.real_path;
  }

  RecordedInputs recorded;

 private:
  void add_links(const Walk& walk) {
    for (size_t index = 0; index < walk.steps.size(); ++index) {
      const auto& [path, target] = walk.steps[index];
      const bool is_implied =
          index + 1 < walk.steps.size() && folder_of(walk.steps[index + 1].first) == path;
      if (!is_implied && links_.insert(path).second)
        recorded.dependencies.push_back({.kind = Kind::link, .path = path, .fingerprint = target});
    }
  }

  bool add_presence(const Input& input) {
    const Dependency dependency{Kind::presence, input.path, input.stamp};
    // The log is sorted by path, and one path may have been noted in several ways.
    if (recorded.dependencies.empty() || recorded.dependencies.back() != dependency)
      recorded.dependencies.push_back(dependency);
    return still_holds(dependency);
  }

  bool add_content(const Input& input) {
    if (could_hide_change(input.stamp, began_ns_)) return false;
    Dependency dependency{.path = input.path, .stamp = input.stamp, .traits = input.traits};
    auto [first, is_new] = hashed_.try_emplace({input.stamp.device, input.stamp.inode}, dependency);
    if (is_new && !take_fingerprint(first->second)) return false;
    dependency.fingerprint = first->second.fingerprint;
    dependency.settled = first->second.settled;
    if (!recorded.dependencies.empty() && recorded.dependencies.back().path == input.path &&
        recorded.dependencies.back().kind == Kind::presence)
      recorded.dependencies.pop_back();  // the content says more
    recorded.dependencies.push_back(dependency);
    if (input.traits.hides_writes && !dependency.fingerprint.starts_with(input.digest))
      return false;
    const Dependency now = looked_at_again(dependency);
    return first->second.stamp == input.stamp && now.stamp == input.stamp &&
           now.traits == input.traits;
  }

  const int64_t began_ns_;
  LinkWalker walker_;
  std::set<std::string> links_;
  std::map<std::pair<uint64_t, uint64_t>, Dependency> hashed_;  // by device and inode
};

}  // namespace

int64_t file_clock_ns() {
  timespec time{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return time.tv_sec * second_ns + time.tv_nsec;
}

bool is_settled(const FileStamp& stamp, int64_t time_ns) {
  return !could_hide_change(stamp, time_ns - settling_ns);
}

int64_t await_clock_tick(int64_t ordered_ns) {
  // The wait is bounded in case the clock has been set back.
  for (int tries = 0; tries < 50 && file_clock_ns() <= ordered_ns; ++tries) ::usleep(1000);
  return file_clock_ns();
}

RecordedInputs record_inputs(const std::vector<Input>& inputs, int64_t began_ns,
                             const std::vector<Dependency>& earlier, Hashing hashing) {
  Recorder recorder(began_ns, earlier);
  recorder.prepare(inputs, hashing);
  for (const Input& input : inputs) {
    if (recorder.add(input)) continue;
    // Where stamps have whole seconds, a build that began at once would find the file too new
    // again.
    if (input.stamp.present() && input.stamp.changed_ns % second_ns == 0) ::usleep(250'000);
    return {{}, input.path};
  }
  add_guards(recorder.recorded.dependencies);
  return std::move(recorder.recorded);
}

QuickCheck check_quickly(const std::vector<Dependency>& dependencies) {
  QuickCheck quick_check;
  uint64_t bytes_read = 0;
  for (const Dependency& dependency : dependencies) {
    if (dependency.role == Dependency::Role::covered) continue;
    if (dependency.kind != Kind::content) {
      if (still_holds(dependency)) continue;
      if (dependency.role == Dependency::Role::plain) return {dependency.path};
      quick_check.unsure = true;
      continue;
    }
    Dependency now = looked_at_again(dependency);
    if (is_surely_the_same(dependency, now)) continue;
    if (!may_be_the_same(dependency, now)) return {dependency.path};
    // Where the stamp is as it was and has settled, there is nothing to bring up to date.
    if (now == dependency && now.settled && bytes_read + now.stamp.size <= max_quick_check_bytes) {
      bytes_read += now.stamp.size;
      if (take_fingerprint(now) && now.fingerprint == dependency.fingerprint) continue;
      return {dependency.path};
    }
    quick_check.unsure = true;
    quick_check.bytes_to_compare += now.stamp.size;
  }
  return quick_check;
}

std::string find_remounted(const std::vector<Dependency>& dependencies) {
  for (const Dependency& dependency : dependencies)
    if (dependency.kind == Kind::content && S_ISREG(dependency.stamp.mode) &&
        dependency.traits.is_noexec != is_on_noexec_mount(dependency.path))
      return dependency.path;
  return "";
}

std::string compare_contents(std::vector<Dependency>& dependencies) {
  if (std::string remounted = find_remounted(dependencies); !remounted.empty()) return remounted;
  Aliases aliases;
  std::vector<Dependency> current;
  for (const Dependency& before : dependencies) {
    if (before.role == Dependency::Role::guard) continue;
    Dependency& now = current.emplace_back(before);
    const bool holds = now.kind == Kind::content
                           ? has_same_content(now) && aliases.agree(before.stamp, now.stamp)
                           : still_holds(now);
    if (!holds) return before.path;
  }
  add_guards(current);
  dependencies = std::move(current);
  return "";
}

}  // namespace omos::cache
