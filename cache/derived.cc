// Adds to the store of derived files, and finds things in it. A record's file holds the digest of
// the record, then the record.
#include "cache/derived.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdio>

#include "base/digest.h"

namespace omos::cache {
namespace {

constexpr size_t digest_digits = 64;

std::string name_for(std::string_view digest, std::string_view suffix) {
  return fmt::format("{}.{}", digest.substr(0, DerivedFiles::name_digits), suffix);
}

// Ten times as fast as SHA-256. Whoever could craft a collision also writes code that the user
// runs.
std::string fast_digest_of(Bytes file) {
  const XXH128_hash_t hash = XXH3_128bits(file.data(), file.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

DerivedKey::DerivedKey(std::string kind) : kind_(std::move(kind)) {
  static const FileStamp program = stamp_of("/proc/self/exe");
  add(program.inode, program.size, program.modified_ns);
}

void DerivedKey::add_text(std::string_view text) {
  operands_.append(record_text(text.size())).append(text);
}

DerivedKey DerivedKey::of_kind(std::string kind) const {
  DerivedKey other = *this;
  other.kind_ = std::move(kind);
  return other;
}

std::string DerivedKey::file_name() const { return name_for(digest_of(operands_), kind_); }

std::string DerivedFiles::add(std::string_view content, std::string_view suffix) const {
  std::string path = path_from(folder_, name_for(digest_of(content), suffix));
  if (stamp_of(path).size != content.size() || content.empty()) {
    make_folders(folder_);
    replace_file(path, content, 0700);
  }
  return path;
}

std::string DerivedFiles::move_in(const std::string& file, std::string_view digest,
                                  std::string_view suffix) const {
  std::string path = path_from(folder_, name_for(digest, suffix));
  // A file that is there keeps its inode, which images may have recorded.
  if (stamp_of(path).size != stamp_of(file).size && std::rename(file.c_str(), path.c_str()) != 0)
    fail_errno("cannot write {}", path);
  return path;
}

ScratchFolder DerivedFiles::scratch() const {
  make_folders(folder_);
  return ScratchFolder(folder_);
}

std::optional<std::string> DerivedFiles::find(const DerivedKey& key) const {
  const std::string path = path_from(folder_, key.file_name());
  if (!exists(path)) return std::nullopt;
  std::string record = read_file(path);
  const std::string digest = record.substr(0, digest_digits);
  record.erase(0, digest_digits);
  if (digest != digest_of(record)) return std::nullopt;
  return record;
}

void DerivedFiles::save(const DerivedKey& key, std::string_view record) const {
  make_folders(folder_);
  replace_file(path_from(folder_, key.file_name()), digest_of(record).append(record));
}

std::string DerivedFiles::analysis_of(Bytes file, std::string kind,
                                      const std::function<std::string()>& analyse) const {
  const std::string digest = fast_digest_of(file);
  const DerivedKey key = DerivedKey(std::move(kind)).add(digest);
  if (std::optional<std::string> record = find(key)) return std::move(*record);
  std::string record = analyse();
  // The file is mapped, not copied: a result is kept only if nobody wrote to it meanwhile.
  if (fast_digest_of(file) == digest) save(key, record);
  return record;
}

}  // namespace omos::cache
