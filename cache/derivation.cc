// Both records are lists of texts, each ended by a NUL: a kind and a path for each read; and the
// name and size of the result's file and of its companion, then its warnings.
#include "cache/derivation.h"

#include <algorithm>
#include <unordered_set>

#include "base/digest.h"
#include "base/text.h"
#include "cache/freshness.h"

namespace omos::cache {
namespace {

constexpr std::string_view end_of_text{"\0", 1};
constexpr std::string_view no_file = "/";

// Each input costs every launch a statx. So one input stands for all that is absent from a folder
// of the system's, which seldom changes, and one for all that is absent under a missing folder.
std::string input_for(std::string path) {
  if (exists(path)) return path;
  while (!exists(folder_of(path))) path = folder_of(path);
  return path.starts_with("/usr/") ? folder_of(path) : path;
}

// A time in the future comes from another machine's clock, and says nothing.
bool was_written_since(int64_t tick_ns, ReadKind kind, const FileStamp& stamp) {
  const bool counts = kind == ReadKind::bytes ? stamp.has_content()
                                              : kind == ReadKind::identity && S_ISREG(stamp.mode);
  return counts && stamp.changed_ns >= tick_ns && stamp.changed_ns <= wall_clock_ns();
}

std::string text_of(const Read& read) { return static_cast<char>(read.kind) + read.path; }

template <typename Visit>
void for_each_text(std::string_view list, const Visit& visit) {
  for (size_t end = 0; (end = list.find('\0')) != list.npos; list.remove_prefix(end + 1))
    visit(list.substr(0, end));
}

std::string look_at_bytes(const std::string& path, InputLog& inputs, ReadState& state) {
  state.noted_paths = {input_for(path)};
  inputs.note(InputKind::content, state.noted_paths[0]);
  const int64_t tick_ns = file_clock_ns();
  state.stamp = stamp_of(path);
  state.stamp_shows_writes = !state.stamp.present() || S_ISDIR(state.stamp.mode);
  if (state.stamp_shows_writes) return state.stamp.present() ? "folder" : "absent";
  if (state.noted_paths[0] != path) state.noted_paths.push_back(path);
  // Times without a fraction may be rounded down by seconds.
  const bool is_exact = state.stamp.changed_ns % 1'000'000'000 != 0;
  state.stamp_shows_writes =
      !inputs.note(InputKind::content, path).traits.hides_writes &&
      (is_exact ? state.stamp.changed_ns < tick_ns : is_settled(state.stamp, tick_ns));
  return digest_of_file(path);
}

std::string look_at(const Read& read, InputLog& inputs, ReadState& state) {
  if (read.kind == ReadKind::bytes) return look_at_bytes(read.path, inputs, state);
  const InputKind kind = read.kind == ReadKind::identity   ? InputKind::content
                         : read.kind == ReadKind::presence ? InputKind::presence
                                                           : InputKind::location;
  const Input& input = inputs.note(kind, read.path);
  const FileStamp& stamp = state.stamp = input.stamp;
  state.noted_paths = {read.path};
  if (read.kind == ReadKind::presence) return std::to_string(stamp.mode & S_IFMT);
  if (read.kind == ReadKind::location) return input.real_path;
  return fmt::format("{} {} {} {} {} {} {}", stamp.device, stamp.inode, stamp.size,
                     stamp.modified_ns, stamp.changed_ns, input.traits.mount, input.digest);
}

std::string describe_file(const std::string& path) {
  return join(
      {path.empty() ? std::string(no_file) : name_of(path), std::to_string(stamp_of(path).size)},
      end_of_text);
}

bool is_whole(const std::string& path, const std::string& size) {
  const FileStamp stamp = stamp_of(path);
  return stamp.present() && std::to_string(stamp.size) == size;
}

}  // namespace

const ReadState& ReadStates::known(const Read& read, InputLog& inputs) {
  return known(text_of(read), inputs);
}

const ReadState& ReadStates::known(std::string_view kind_and_path, InputLog& inputs) {
  if (const auto found = states_.find(kind_and_path); found != states_.end()) return found->second;
  return current({static_cast<ReadKind>(kind_and_path.at(0)), std::string(kind_and_path.substr(1))},
                 inputs);
}

const ReadState& ReadStates::current(const Read& read, InputLog& inputs) {
  const std::string text = text_of(read);
  const auto found = states_.find(text);
  const ReadState* old = found != states_.end() ? &found->second : nullptr;
  if (old != nullptr && old->stamp_shows_writes && old->stamp == stamp_of(read.path)) return *old;
  ReadState state;
  const std::string seen = look_at(read, inputs, state);
  state.fingerprint =
      digest_of(join({text, seen}, end_of_text)).substr(0, DerivedFiles::name_digits);
  const bool is_same =
      old != nullptr && old->stamp == state.stamp && old->fingerprint == state.fingerprint;
  state.serial = is_same ? old->serial : ++last_serial_;
  return states_[text] = std::move(state);
}

void ReadStates::forget(const std::vector<std::string>& changed_paths) {
  const std::unordered_set<std::string_view> changed(changed_paths.begin(), changed_paths.end());
  std::erase_if(states_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.noted_paths,
                               [&](const std::string& path) { return changed.contains(path); });
  });
}

Derivation::Derivation(DerivedFiles store, DerivedKey key, InputLog& inputs, ReadStates* shared)
    : store_(std::move(store)),
      key_(std::move(key)),
      inputs_(inputs),
      own_states_(shared == nullptr ? std::make_unique<ReadStates>() : nullptr),
      states_(shared == nullptr ? *own_states_ : *shared) {}

DerivedKey Derivation::result_key() const {
  std::string fingerprints;
  for_each_text(list_, [&](std::string_view read) {
    fingerprints += states_.known(read, inputs_).fingerprint;
  });
  return key_.of_kind("result").add(fingerprints);
}

std::vector<std::string> Derivation::noted_paths() const {
  std::vector<std::string> paths;
  for_each_text(list_, [&](std::string_view read) {
    for (const std::string& path : states_.known(read, inputs_).noted_paths) paths.push_back(path);
  });
  return paths;
}

std::optional<DerivedResult> Derivation::find() {
  std::optional<std::string> list = store_.find(key_);
  if (!list) return std::nullopt;
  stored_list_ = list_ = std::move(*list);
  const std::optional<std::string> record = store_.find(result_key());
  if (!record) return std::nullopt;
  const std::vector<std::string> texts = split(*record, end_of_text);
  const bool has_companion = texts.at(2) != no_file;
  DerivedResult result{path_from(store_.folder(), texts[0]),
                       {texts.begin() + 4, texts.end()},
                       has_companion ? path_from(store_.folder(), texts[2]) : ""};
  if (!is_whole(result.file, texts[1]) || (has_companion && !is_whole(result.companion, texts[3])))
    return std::nullopt;
  return result;
}

void Derivation::begin(const std::vector<Read>& known) {
  known_.clear();
  for (const Read& read : known) known_.emplace(read, states_.current(read, inputs_).fingerprint);
  began_serial_ = states_.last_serial();
  began_ns_ = wall_clock_ns();
  first_tick_ns_ = file_clock_ns();
}

bool Derivation::confirm(const std::vector<Read>& reads) {
  list_.clear();
  bool is_unchanged = true;
  for (const Read& read : reads) {
    list_.append(text_of(read)).append(end_of_text);
    const ReadState& state = states_.current(read, inputs_);
    // Unlike times, the state also shows that a link on the way now leads to another file.
    if (const auto known = known_.find(read); known != known_.end())
      is_unchanged &= known->second == state.fingerprint;
    else if (read.kind != ReadKind::bytes || state.serial > began_serial_)
      is_unchanged &= !was_written_since(first_tick_ns_, read.kind, stamp_of(read.path));
  }
  return is_unchanged;
}

bool Derivation::save(const std::vector<Read>& reads, const DerivedResult& result) {
  if (!confirm(reads)) return false;
  for (const Read& read : reads) {
    if (read.kind != ReadKind::identity) continue;
    const FileStamp stamp = stamp_of(read.path);
    if (stamp != inputs_.note(InputKind::content, read.path).stamp || !is_settled(stamp, began_ns_))
      return true;
  }
  store_.save(result_key(), join({describe_file(result.file), describe_file(result.companion),
                                  join(result.warnings, end_of_text)},
                                 end_of_text));
  // Most edits leave the list as it is, and replacing a file makes ext4 write it out at once.
  if (list_.empty() || list_ != stored_list_) store_.save(key_, list_);
  stored_list_ = list_;
  return true;
}

}  // namespace omos::cache
