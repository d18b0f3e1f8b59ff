// Recognises a library that may patch other modules' GOT slots, as memory profilers do, by what it
// needs to find those modules. Direct calls would go past its patches. Freestanding.
#pragma once

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace omos::launch {

inline bool lists_modules(const char* import) {
  if (import[0] != 'd' && (import[0] != '_' || import[1] != 'r')) return false;
  const std::string_view name = import;
  return name == "_r_debug" || name == "dl_iterate_phdr" || name == "dlinfo" || name == "dladdr1";
}

// By its name, whether a function may take a file's path.
inline bool may_read_files(const char* import) {
  for (const char* rest = import; *rest != 0; ++rest) {
    const auto follows = [&](std::string_view word) {
      size_t size = 0;
      while (size < word.size() && (rest[size] | 0x20) == word[size]) ++size;
      return size == word.size();
    };
    if (follows("open") || follows("file") || follows("fstream") || follows("syscall")) return true;
  }
  return false;
}

// Wherever the path lies, its 15 bytes cover one aligned word. So this looks only at those, and
// keeps up with memory without vector instructions.
inline bool names_own_maps(std::string_view bytes) {
  using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  constexpr std::string_view path = "/proc/self/maps";
  constexpr auto slot_of = [](uint64_t word) { return word * 0x9e37'79b9'7f4a'7c15 >> 58; };
  const auto word_at = [](const char* place) { return *reinterpret_cast<const Word*>(place); };
  uint64_t wanted[64];
  for (uint64_t& word : wanted) word = word_at(path.data());
  for (size_t shift = 0; shift < 8; ++shift)
    wanted[slot_of(word_at(&path[shift]))] = word_at(&path[shift]);
  for (size_t offset = 0; offset + 8 <= bytes.size(); offset += 8) {
    const uint64_t word = word_at(&bytes[offset]);
    if (wanted[slot_of(word)] != word) [[likely]]
      continue;
    for (size_t start = offset < 7 ? 0 : offset - 7; start <= offset; ++start)
      if (start + path.size() <= bytes.size() &&
          std::memcmp(&bytes[start], path.data(), path.size()) == 0)
        return true;
  }
  return false;
}

// Searches a library's constants. They share a segment with its code, unless one behind the code is
// read-only too; the symbols and relocations in front are then left out. `start_of` gives a
// segment's bytes. Searching a large one slows dlopen, so it is done only if the library
// `reads_files`, by one of its imports.
template <typename StartOf>
bool names_own_maps(std::span<const Elf64_Phdr> segments, bool reads_files, StartOf start_of) {
  constexpr uint64_t large_size = 256 << 10;
  const auto search = [&](std::span<const Elf64_Phdr> some, bool& has_any) {
    for (const Elf64_Phdr& segment : some) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
      has_any = true;
      if ((reads_files || segment.p_filesz < large_size) &&
          names_own_maps({start_of(segment), segment.p_filesz}))
        return true;
    }
    return false;
  };
  size_t behind_code = segments.size();
  while (behind_code > 0 && (segments[behind_code - 1].p_type != PT_LOAD ||
                             (segments[behind_code - 1].p_flags & PF_X) == 0))
    --behind_code;
  // A tool that edits the library adds its segments behind the data.
  size_t data = behind_code;
  while (data < segments.size() && (segments[data].p_flags & PF_W) == 0) ++data;
  bool has_any = false;
  return search(segments.subspan(behind_code, data - behind_code), has_any) ||
         (!has_any && search(segments, has_any));
}

}  // namespace omos::launch
