// Asks ld.so for its built-in search path, and reads ld.so.cache.
#include "server/elf/system_libraries.h"

#include <algorithm>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "server/arch/machine.h"

namespace omos {
namespace {

struct BuiltIn {
  std::vector<std::string> folders;
  std::vector<std::string> subfolders;
  std::string platform{arch::machine.default_platform};
};

// Before 2.37 glibc also tries each combination of its legacy names, the longest first.
void add_combinations(const std::vector<std::string>& names, std::vector<std::string>& subfolders) {
  for (unsigned mask = (1U << names.size()) - 1; mask != 0; --mask) {
    std::vector<std::string> chosen;
    for (size_t index = 0; index < names.size(); ++index)
      if ((mask >> (names.size() - 1 - index) & 1) != 0) chosen.push_back(names[index]);
    subfolders.push_back(join(chosen, "/"));
  }
}

// Each distribution builds other folders in; since glibc 2.33, --help lists them.
BuiltIn ask_interpreter() {
  BuiltIn found;
  std::vector<std::string> legacy;
  const std::string interpreter(arch::machine.interpreter_path);
  const std::string help = exists(interpreter) ? run_process({interpreter, "--help"}).output : "";
  for (const std::string& line : split(help, "\n")) {
    const size_t note = line.rfind(" (");
    if (!line.starts_with("  ") || note == std::string::npos || note < 3) continue;
    const std::string name = line.substr(2, note - 2);
    if (line.ends_with("(system search path)")) found.folders.push_back(name);
    if (line.find("AT_PLATFORM") != std::string::npos) found.platform = name;
    if (!line.ends_with("searched)")) continue;
    if (name.starts_with(arch::machine.hwcaps_prefix))
      found.subfolders.push_back("glibc-hwcaps/" + name);
    else
      legacy.insert(name == "tls" ? legacy.begin() : legacy.end(), name);
  }
  add_combinations(legacy, found.subfolders);
  if (found.folders.empty())
    found.folders.assign(arch::machine.default_folders.begin(),
                         arch::machine.default_folders.end());
  return found;
}

const BuiltIn& built_in() {
  static const BuiltIn found = ask_interpreter();
  return found;
}

// The format that ldconfig has written since glibc 2.2. Strings are offsets from this header.
constexpr std::string_view cache_magic = "glibc-ld.so.cache1.1";
struct CacheHeader {
  char magic[20];
  uint32_t entry_count;
  uint32_t strings_size;
  uint32_t flags;
  uint32_t unused[4];
};
struct CacheEntry {
  uint32_t flags;
  uint32_t name;
  uint32_t path;
  uint32_t unused;
  uint64_t capabilities;  // not 0 if the path lies in a subfolder for particular CPUs
};

std::string_view string_at(std::string_view cache, uint32_t offset) {
  const std::string_view rest = cache.substr(std::min<size_t>(offset, cache.size()));
  return rest.substr(0, rest.find('\0'));
}

}  // namespace

void substitute_token(std::string& text, const std::string& name, const std::string& value) {
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const std::string_view rest = std::string_view(text).substr(at + 1);
    size_t length = 0;
    if (rest.starts_with("{" + name + "}")) {
      length = name.size() + 3;
    } else if (rest.starts_with(name)) {
      const unsigned char next = rest.size() > name.size() ? rest[name.size()] : 0;
      if (std::isalnum(next) == 0 && next != '_') length = name.size() + 1;
    }
    if (length != 0) text.replace(at, length, value);
    at += length != 0 ? value.size() : 1;
  }
}

SystemLibraries::SystemLibraries(std::string cache_file, InputLog& inputs)
    : cache_file_(std::move(cache_file)), inputs_(inputs) {}

const std::vector<std::string>& SystemLibraries::folders() const { return built_in().folders; }
const std::vector<std::string>& SystemLibraries::subfolders() const {
  return built_in().subfolders;
}
const std::string& SystemLibraries::platform() const { return built_in().platform; }

std::string SystemLibraries::lib_token() const {
  const std::string& first = folders().front();
  return first.substr(first.starts_with("/usr/") ? 5 : 1);
}

std::string SystemLibraries::cached_path(const std::string& name) {
  if (!std::exchange(cache_was_read_, true) &&
      inputs_.note(InputKind::content, cache_file_).stamp.present()) {
    cache_ = read_file(cache_file_);
    cache_.erase(0, cache_.find(cache_magic));  // an older table may come first
  }
  if (cache_.size() < sizeof(CacheHeader)) return {};
  const size_t count = std::min<size_t>(load<CacheHeader>(bytes_of(cache_)).entry_count,
                                        (cache_.size() - sizeof(CacheHeader)) / sizeof(CacheEntry));
  std::string best;
  size_t best_rank = subfolders().size() + 1;
  for (size_t index = 0; index < count; ++index) {
    const auto entry =
        load<CacheEntry>(bytes_of(cache_), sizeof(CacheHeader) + index * sizeof(CacheEntry));
    if (entry.flags != arch::machine.library_cache_flags || string_at(cache_, entry.name) != name)
      continue;
    const std::string_view path = string_at(cache_, entry.path);
    const auto subfolder = std::ranges::find_if(subfolders(), [&](const std::string& candidate) {
      return entry.capabilities != 0 && folder_of(path).ends_with("/" + candidate);
    });
    if (entry.capabilities != 0 && subfolder == subfolders().end()) continue;
    const size_t rank = subfolder - subfolders().begin();
    if (rank >= best_rank) continue;
    best = path;
    best_rank = rank;
  }
  return best;
}

}  // namespace omos
