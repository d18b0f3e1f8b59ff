// Remembers a computation that makes a file, and finds out what it depends on only as it runs: a
// compiler looks for headers, and a linker follows scripts.
//
// That takes two records. One, under the key of the operands alone, lists what the last run read.
// The other names the result, under a key that adds the state of each of those reads. So a look-up
// takes their present state, and a result for any other state is simply not found.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/derived.h"

namespace omos::cache {

enum class ReadKind : char {
  bytes = 'b',     // a file's content, or that there is a folder or nothing
  identity = 'i',  // which file it is and when it last changed; for those too large to hash
  presence = 'p',  // whether something is there, and of which type
  location = 'l',  // where its links lead
};

struct Read {
  ReadKind kind = ReadKind::bytes;
  std::string path;

  auto operator<=>(const Read&) const = default;
};

struct ReadState {
  std::string fingerprint;  // a digest of the read and of what it found
  FileStamp stamp;
  bool stamp_shows_writes = false;       // so that the bytes need not be hashed again
  uint64_t serial = 0;                   // higher for a state that was first seen later
  std::vector<std::string> noted_paths;  // in the InputLog
};

// Lets derivations that share an InputLog look at each file once, as sources that include the same
// headers do.
class ReadStates {
 public:
  // As it was when it was last looked at. The log shows any change since.
  const ReadState& known(const Read& read, InputLog& inputs);
  const ReadState& known(std::string_view kind_and_path, InputLog& inputs);
  // As it is now.
  const ReadState& current(const Read& read, InputLog& inputs);
  uint64_t last_serial() const { return last_serial_; }
  // Drops the states for which one of these was noted.
  void forget(const std::vector<std::string>& changed_paths);

 private:
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, ReadState, TextHash, std::equal_to<>> states_;
  uint64_t last_serial_ = 0;
};

struct DerivedResult {
  std::string file;  // in the store
  std::vector<std::string> warnings;
  std::string companion;  // a second file in the store, if the computation made one
};

class Derivation {
 public:
  // Each read that is looked at is noted in `inputs`, as if the computation had run.
  Derivation(DerivedFiles store, DerivedKey key, InputLog& inputs, ReadStates* shared = nullptr);

  std::optional<DerivedResult> find();
  // Call just before the computation, with those of its reads that are known already.
  void begin(const std::vector<Read>& known = {});
  // Notes the `reads`, and returns whether none of them has changed since begin().
  bool confirm(const std::vector<Read>& reads);
  // Returns false, and remembers nothing, if they are not confirmed. Nor is a result remembered
  // that rests on an identity which was not yet settled: see freshness.h.
  bool save(const std::vector<Read>& reads, const DerivedResult& result);
  // What was noted for the result that was last found or saved.
  std::vector<std::string> noted_paths() const;

 private:
  DerivedKey result_key() const;

  DerivedFiles store_;
  DerivedKey key_;
  InputLog& inputs_;
  std::unique_ptr<ReadStates> own_states_;
  ReadStates& states_;
  std::string stored_list_;            // of reads, as find() got it
  std::string list_;                   // of the reads of the last result
  std::map<Read, std::string> known_;  // with their fingerprints at begin()
  uint64_t began_serial_ = 0;
  int64_t began_ns_ = 0;
  int64_t first_tick_ns_ = 0;  // of the file systems' coarser clock
};

}  // namespace omos::cache
