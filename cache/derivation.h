// Remembers a computation that makes a file, and finds out what it depends on only as it runs: a
// compiler looks for headers, and a linker follows scripts.
//
// That takes two records. One, under the key of the operands alone, lists what the last run read.
// The other names the result, under a key that adds the state of each of those reads. So a look-up
// takes their present state, and a result for any other state is simply not found.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/derived.h"

namespace omos::cache {

enum class ReadKind : char {
  bytes = 'b',     // a file's content, or that there is no file
  identity = 'i',  // which file it is and when it last changed; for those too large to hash
  presence = 'p',  // whether something is there, and of which type
  location = 'l',  // where its links lead
};

struct Read {
  ReadKind kind = ReadKind::bytes;
  std::string path;

  auto operator<=>(const Read&) const = default;
};

struct DerivedResult {
  std::string file;  // in the store
  std::vector<std::string> warnings;
};

class Derivation {
 public:
  // Each read that is looked at is noted in `inputs`, as if the computation had run.
  Derivation(DerivedFiles store, DerivedKey key, InputLog& inputs);

  std::optional<DerivedResult> find() const;
  // Call just before the computation, with those of its reads that are known already.
  void begin(const std::vector<Read>& known = {});
  // Returns false, and remembers nothing, if one of the `reads` has changed since begin(). Nor
  // is a result remembered that rests on an identity which was not yet settled: see freshness.h.
  bool save(const std::vector<Read>& reads, const DerivedResult& result) const;

 private:
  std::string state_of(const Read& read) const;

  DerivedFiles store_;
  DerivedKey key_;
  InputLog& inputs_;
  std::map<Read, std::string> known_;  // with their states at begin()
  int64_t began_ns_ = 0;
  int64_t first_tick_ns_ = 0;  // of the file systems' coarser clock
};

}  // namespace omos::cache
