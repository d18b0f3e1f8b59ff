// What the default layout makes of a section's name: .text.NAME goes into .text, for example.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace omos::linker {

struct SectionStem {
  std::string_view stem;
  std::string_view output;
};

// InputSection::stem is an index into this. Members of one output lie in the order of their stems,
// which keeps code that seldom runs, or runs once, away from the rest.
constexpr auto section_stems = std::to_array<SectionStem>({
    {},  // any other name
    {".text.unlikely", ".text"},
    {".text.exit", ".text"},
    {".text.startup", ".text"},
    {".text.hot", ".text"},
    {".text", ".text"},
    {".rodata", ".rodata"},
    {".data.rel.ro", ".data.rel.ro"},
    {".data", ".data"},
    {".bss", ".bss"},
    {".gcc_except_table", ".gcc_except_table"},
    {".lrodata", ".lrodata"},
    {".ldata", ".ldata"},
    {".lbss", ".lbss"},
});

// STEM itself or STEM.ANYTHING. It reads no more of a long name than it must.
inline bool has_stem(const char* name, std::string_view stem) {
  for (const char letter : stem)
    if (*name++ != letter) return false;
  return *name == '\0' || *name == '.';
}

inline uint8_t stem_of(const char* name) {
  if (name[0] != '.') return 0;
  // Most sections are of this kind.
  constexpr uint8_t text = 5;
  if (has_stem(name, ".text") && (name[5] == '\0' || name[6] == '_')) return text;
  for (size_t number = 1; number < section_stems.size(); ++number)
    if (has_stem(name, section_stems[number].stem)) return number;
  return 0;
}

inline bool is_debug_name(std::string_view name) {
  return name.starts_with(".debug") || name.starts_with(".zdebug") || name.starts_with(".stab");
}

// The lists of constructors and destructors that came before .init_array and .fini_array.
inline bool is_old_style_list(const char* name) {
  return has_stem(name, ".ctors") || has_stem(name, ".dtors");
}

}  // namespace omos::linker
