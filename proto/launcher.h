// The file that `omosctl wrap --elf` writes: a tiny executable that carries a blueprint.
//
// Layout: the bytes of libexec/omos/launcher, the loader's absolute path, the blueprint's text, and
// a Footer. Neither string ends in NUL. Given as a blueprint, or named in one, such a file stands
// for the text that it carries, with relative names beside the launcher's real file.
//
// Started with ARGV, the file executes LOADER --launched-as ARGV[0] -- FILE ARGV[1]...
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace omos::launcher {

constexpr uint64_t magic = 0x48434e4c534f4d4f;  // "OMOSLNCH"
constexpr uint64_t version = 1;

// Opens the blueprint of each wrapper that omosctl writes, of either kind.
constexpr char wrapper_signature[] = "; Written by omosctl wrap.";

// Every version ends in these last two words.
struct Footer {
  uint32_t loader_size = 0;
  uint32_t blueprint_size = 0;
  uint64_t version = launcher::version;
  uint64_t magic = launcher::magic;
};

struct Trailer {
  std::string_view loader;
  std::string_view blueprint;
};

// Nothing unless `file`, a whole file's bytes, is a launcher of this version.
inline std::optional<Trailer> read_trailer(std::string_view file) {
  Footer footer;
  if (!file.starts_with("\177ELF") || file.size() < sizeof footer) return std::nullopt;
  file.remove_suffix(sizeof footer);
  const char* end = file.data() + file.size();
  std::memcpy(&footer, end, sizeof footer);
  const uint64_t size = uint64_t{footer.loader_size} + footer.blueprint_size;
  if (footer.magic != magic || footer.version != version || size > file.size()) return std::nullopt;
  return Trailer{{end - size, footer.loader_size},
                 {end - footer.blueprint_size, footer.blueprint_size}};
}

}  // namespace omos::launcher
