// Reads and replaces the list of pins.
#include "server/daemon/control/pins.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/files.h"
#include "base/inputs.h"
#include "base/json.h"
#include "proto/folders.h"

namespace omos::daemon {
namespace {

constexpr int lock_attempts = 2000;
constexpr useconds_t lock_pause_us = 1000;

std::string pins_path(const Config& config) { return folder_of(config.file) + "/pins.json"; }

// The lock is on the file itself, so that it holds under all of the file's names. Whoever had it
// before may have put a new file in its place.
Fd lock_file(const std::string& path) {
  for (int attempt = 0; attempt < lock_attempts; ++attempt) {
    Fd file = open_file(path, O_RDWR | O_CREAT);
    struct stat status{};
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0)
      ::usleep(lock_pause_us);
    else if (::fstat(file.get(), &status) == 0 && status.st_ino == stamp_of(path).inode)
      return file;
  }
  throw Error(Status::failed, path + " is locked by another process; try again");
}

}  // namespace

Pins read_pins(const Config& config) {
  const std::string path = pins_path(config);
  // lock_file creates it empty.
  const std::string text = !config.file.empty() && exists(path) ? read_file(path) : "";
  if (text.empty()) return {};
  const Json::Value list = parse_json(text);
  bool valid = list.isArray();
  Pins files;
  for (const Json::Value& file : list) {
    if (file.isString())
      files.insert(file.asString());
    else
      valid = false;
  }
  if (!valid) throw Error(Status::failed, path + " is not a JSON list of paths; mend or delete it");
  return files;
}

Pins change_pins(const Config& config, const std::function<void(Pins&)>& change) {
  if (config.file.empty())
    throw Error(Status::failed, "pins need a folder: set HOME or OMOS_CONFIG");
  make_own_folder(folder_of(config.file));
  const Fd lock = lock_file(pins_path(config));
  Pins files = read_pins(config);
  change(files);
  const std::string target = real_path(pins_path(config));  // a link to it stays a link
  replace_file(target, json_text(json_list(files)) + "\n", stamp_of(target).mode & 0777);
  return files;
}

}  // namespace omos::daemon
