// Stamps and logs the inputs of a build.
#include "base/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/files.h"

namespace omos {

FileStamp stamp_of(const std::string& path, Links links) {
  struct statx status;
  const int flags = links == Links::keep ? AT_SYMLINK_NOFOLLOW : 0;
  if (::statx(AT_FDCWD, path.c_str(), flags, STATX_BASIC_STATS, &status) != 0) return {};
  const auto nanoseconds = [](statx_timestamp time) {
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  };
  return {makedev(status.stx_dev_major, status.stx_dev_minor),
          status.stx_ino,
          status.stx_size,
          nanoseconds(status.stx_mtime),
          nanoseconds(status.stx_ctime),
          status.stx_mode};
}

const Input& InputLog::note(InputKind kind, const std::string& path) {
  auto [place, is_new] = inputs_.try_emplace({path, kind});
  Input& input = place->second;
  if (is_new) {
    input = {kind, path, stamp_of(path)};
    if (kind == InputKind::location && input.stamp.present()) input.real_path = real_path(path);
  }
  return input;
}

std::vector<Input> InputLog::all() const {
  std::vector<Input> inputs;
  inputs.reserve(inputs_.size());
  for (const auto& [key, input] : inputs_) inputs.push_back(input);
  return inputs;
}

}  // namespace omos
