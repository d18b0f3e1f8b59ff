// Both records are lists of texts, each ended by a NUL: a kind and a path for each read; and the
// result's file name and size, then its warnings.
#include "cache/derivation.h"

#include "base/digest.h"
#include "base/text.h"
#include "cache/freshness.h"

namespace omos::cache {
namespace {

constexpr std::string_view end_of_text{"\0", 1};

// Each input costs every launch a statx. So one input stands for all that is absent from a folder
// of the system's, which seldom changes, and one for all that is absent under a missing folder.
std::string input_for(std::string path) {
  if (exists(path)) return path;
  while (!exists(folder_of(path))) path = folder_of(path);
  return path.starts_with("/usr/") ? folder_of(path) : path;
}

// A time in the future comes from another machine's clock, and says nothing.
bool was_written_since(int64_t tick_ns, ReadKind kind, const FileStamp& stamp) {
  return (kind == ReadKind::bytes || kind == ReadKind::identity) && S_ISREG(stamp.mode) &&
         stamp.changed_ns >= tick_ns && stamp.changed_ns <= wall_clock_ns();
}

void add_read(DerivedKey& key, const Read& read, const std::string& state) {
  key.add(static_cast<char>(read.kind), read.path, state);
}

}  // namespace

Derivation::Derivation(DerivedFiles store, DerivedKey key, InputLog& inputs)
    : store_(std::move(store)), key_(std::move(key)), inputs_(inputs) {}

std::string Derivation::state_of(const Read& read) const {
  switch (read.kind) {
    case ReadKind::bytes:
      inputs_.note(InputKind::content, input_for(read.path));
      if (!exists(read.path) || is_folder(read.path)) return "absent";
      inputs_.note(InputKind::content, read.path);
      return digest_of_file(read.path);
    case ReadKind::identity: {
      const Input& input = inputs_.note(InputKind::content, read.path);
      const FileStamp& stamp = input.stamp;
      return fmt::format("{} {} {} {} {} {} {}", stamp.device, stamp.inode, stamp.size,
                         stamp.modified_ns, stamp.changed_ns, input.traits.mount, input.digest);
    }
    case ReadKind::presence:
      return std::to_string(inputs_.note(InputKind::presence, read.path).stamp.mode & S_IFMT);
    case ReadKind::location:
      return inputs_.note(InputKind::location, read.path).real_path;
  }
  return {};
}

std::optional<DerivedResult> Derivation::find() const {
  const std::optional<std::string> list = store_.find(key_);
  if (!list) return std::nullopt;
  DerivedKey key = key_.of_kind("result");
  for (const std::string& item : split(*list, end_of_text)) {
    const Read read{static_cast<ReadKind>(item[0]), item.substr(1)};
    add_read(key, read, state_of(read));
  }
  const std::optional<std::string> record = store_.find(key);
  if (!record) return std::nullopt;
  const std::vector<std::string> texts = split(*record, end_of_text);
  DerivedResult result{path_from(store_.folder(), texts.at(0)), {texts.begin() + 2, texts.end()}};
  const FileStamp stamp = stamp_of(result.file);
  if (!stamp.present() || std::to_string(stamp.size) != texts.at(1)) return std::nullopt;
  return result;
}

void Derivation::begin(const std::vector<Read>& known) {
  known_.clear();
  for (const Read& read : known) known_.emplace(read, state_of(read));
  began_ns_ = wall_clock_ns();
  first_tick_ns_ = file_clock_ns();
}

bool Derivation::save(const std::vector<Read>& reads, const DerivedResult& result) const {
  DerivedKey key = key_.of_kind("result");
  std::string list;
  bool is_unchanged = true;
  bool identities_hold = true;
  for (const Read& read : reads) {
    const std::string state = state_of(read);
    add_read(key, read, state);
    list.append(1, static_cast<char>(read.kind)).append(read.path).append(end_of_text);
    const FileStamp stamp = stamp_of(read.path);
    // Unlike times, the state also shows that a link on the way now leads to another file.
    const auto known = known_.find(read);
    is_unchanged &= known != known_.end() ? known->second == state
                                          : !was_written_since(first_tick_ns_, read.kind, stamp);
    if (read.kind == ReadKind::identity)
      identities_hold &= stamp == inputs_.note(InputKind::content, read.path).stamp &&
                         is_settled(stamp, began_ns_);
  }
  if (!is_unchanged) return false;
  if (!identities_hold) return true;
  store_.save(key, join({name_of(result.file), std::to_string(stamp_of(result.file).size),
                         join(result.warnings, end_of_text)},
                        end_of_text));
  store_.save(key_, list);
  return true;
}

}  // namespace omos::cache
