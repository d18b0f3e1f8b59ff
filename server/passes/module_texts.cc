// One scan notes where a few rare strings of three bytes stand, the anchors. A text that contains
// one can only be at those places. Any other text costs a scan of its own.
#include "server/passes/module_texts.h"

#include <algorithm>
#include <cstring>

#include "server/arch/byte_search.h"

namespace omos {
namespace {

// For what fragile_modules.cc asks of every module: /proc, self/, self, maps, exe, mlockall, FIPS.
constexpr arch::Triples anchors{{{'/', 'p', 'r'},
                                 {'l', 'f', '/'},
                                 {'l', 'f', '\0'},
                                 {'a', 'p', 's'},
                                 {'e', 'x', 'e'},
                                 {'c', 'k', 'a'},
                                 {'F', 'I', 'P'}}};

size_t offset_of_anchor(std::string_view text) {
  size_t offset = std::string_view::npos;
  for (const arch::Triple& anchor : anchors)
    offset = std::min(offset, text.find(anchor.data(), 0, anchor.size()));
  return offset;
}

}  // namespace

ModuleTexts::ModuleTexts(const ElfModule& module) {
  for (const Elf64_Phdr& segment : module.segments()) {
    if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
    const Bytes bytes = module.bytes_at(segment.p_vaddr, segment.p_filesz);
    segments_.push_back(
        {text_of(bytes), (segment.p_flags & PF_W) != 0, arch::find_triples(bytes, anchors)});
  }
}

std::vector<ModuleTexts::Match> ModuleTexts::find_in(const Segment& segment,
                                                     std::string_view text) {
  const std::string_view all = segment.text;
  std::vector<Match> matches;
  const auto add = [&](size_t at) {
    matches.push_back({all.substr(0, at), all.substr(at + text.size())});
  };
  if (const size_t offset = offset_of_anchor(text); offset != std::string_view::npos) {
    for (const size_t anchor : segment.anchors)
      if (anchor >= offset && all.substr(anchor - offset).starts_with(text)) add(anchor - offset);
    return matches;
  }
  std::string_view rest = all;
  while (const void* match = ::memmem(rest.data(), rest.size(), text.data(), text.size())) {
    add(static_cast<const char*>(match) - all.data());
    rest = matches.back().after;
  }
  return matches;
}

std::vector<ModuleTexts::Match> ModuleTexts::find(std::string_view text) const {
  std::vector<Match> matches;
  for (const Segment& segment : segments_)
    std::ranges::copy(find_in(segment, text), std::back_inserter(matches));
  return matches;
}

bool ModuleTexts::holds(std::string_view text, bool writable) const {
  return std::ranges::any_of(segments_, [&](const Segment& segment) {
    return segment.is_writable == writable && !find_in(segment, text).empty();
  });
}

}  // namespace omos
