// The one store for what builds make on their way to an image: objects, links, views, analyses and
// the like. Anything in it may be deleted, and is then made again. It holds two kinds of thing:
//
//   files    that other code opens or maps by path, each named by the digest of its content;
//   records  that remember the result of a computation, each named by the key of that computation.
//
// cache/derivation.h builds on both, for a computation that finds out its inputs as it runs.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/inputs.h"

namespace omos::cache {

// Names a computation by its kind and its operands. The program that runs it counts as one of them,
// so no record outlives the code that wrote it.
class DerivedKey {
 public:
  explicit DerivedKey(std::string kind);

  template <typename... Operands>
  DerivedKey& add(const Operands&... operands) {
    (add_text(fmt::format("{}", operands)), ...);
    return *this;
  }
  DerivedKey of_kind(std::string kind) const;  // with the same operands
  std::string file_name() const;

 private:
  void add_text(std::string_view text);

  std::string kind_;
  std::string operands_;
};

class DerivedFiles {
 public:
  static constexpr size_t name_digits = 32;  // of the digest with which each name begins

  explicit DerivedFiles(std::string folder) : folder_(std::move(folder)) {}
  static std::string folder_in(const std::string& state) { return state + "/derived"; }

  const std::string& folder() const { return folder_; }
  bool holds(const std::string& path) const { return folder_of(path) == folder_; }

  // Both return the file's path, which ends in `suffix`.
  std::string add(std::string_view content, std::string_view suffix) const;
  // Takes a file out of a scratch() folder. `digest` is any strong hash of it, in hexadecimal.
  std::string move_in(const std::string& file, std::string_view digest,
                      std::string_view suffix) const;
  ScratchFolder scratch() const;

  // A damaged record counts as absent.
  std::optional<std::string> find(const DerivedKey& key) const;
  void save(const DerivedKey& key, std::string_view record) const;
  // What `analyse` makes of `file`, which it computes only for content that is new to the store.
  std::string analysis_of(Bytes file, std::string kind,
                          const std::function<std::string()>& analyse) const;

  uint64_t bytes() const;
  // Deletes the oldest of those not `in_use` (sorted, relative to the state folder) until the rest
  // of them fit `budget`. A build that runs may need one, and must then be repeated under the lock.
  void trim(uint64_t budget, const std::vector<std::string>& in_use) const;
  // Changes before any daemon deletes one.
  FileStamp last_trim() const { return stamp_of(trim_mark()); }
  // Nothing is trimmed while the result is open.
  Fd lock_against_trimming() const;

 private:
  std::string trim_mark() const { return path_from(folder_of(folder_), "trimmed"); }

  std::string folder_;
};

}  // namespace omos::cache
