// The cache deletes and replaces files, and the user may point it at a folder that holds others. So
// it works only in a folder that is its alone, which these functions find or make.
#pragma once

#include <string>

#include "base/error.h"

namespace omos::cache {

// Another user owns the folder or a part of it.
class ForeignCache : public Error {
 public:
  explicit ForeignCache(const std::string& path)
      : Error(Status::failed,
              path + " belongs to another user; set OMOS_CACHE_DIR to a folder of your own") {}
};

void require_own(const std::string& path);  // throws ForeignCache; an absent path passes

// Makes and marks the folder for a cache that is asked for in `wanted`. That is `wanted` itself,
// unless it holds other files or other machines may use it too; then it is a folder inside.
std::string claim_folder(const std::string& wanted);

// Deletes the cache that claim_folder made of `wanted` on a local file system, if there is one.
void remove_claimed_folder(std::string wanted);

}  // namespace omos::cache
