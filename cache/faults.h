// What went wrong when an operation on the cache failed. The remedies differ, and the wrong one
// does harm: a daemon that is out of descriptors must not give up its folder or evict sound images.
// Only an error's type and errno count, never its message.
#pragma once

#include "cache/database.h"
#include "cache/location.h"

namespace omos::cache {

enum class CacheFault {
  damaged_index,
  locked_index,
  foreign_folder,
  shortage,         // of descriptors or memory; nothing is wrong with the cache
  missing_file,     // somebody has deleted a part of the cache
  unusable_folder,  // full, read-only, closed or failing
  other,            // it would be the same in any folder and at any time
};

inline bool is_shortage(int error_number) {
  return error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM ||
         error_number == ENOBUFS;
}

inline CacheFault fault_of(const Error& error) {
  if (dynamic_cast<const DamagedIndex*>(&error) != nullptr) return CacheFault::damaged_index;
  if (dynamic_cast<const BusyIndex*>(&error) != nullptr) return CacheFault::locked_index;
  if (dynamic_cast<const ForeignCache*>(&error) != nullptr) return CacheFault::foreign_folder;
  if (is_shortage(error.number())) return CacheFault::shortage;
  if (error.number() == ENOENT) return CacheFault::missing_file;
  // EFBIG comes from ulimit -f.
  if (error.number() == 0 || error.number() == EFBIG) return CacheFault::other;
  return CacheFault::unusable_folder;
}

}  // namespace omos::cache
