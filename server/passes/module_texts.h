// Finds texts in a module's segments. A large library is asked for a dozen, and reading it once for
// each would take longer than all the rest of a quick image.
#pragma once

#include <string_view>
#include <vector>

#include "server/elf/elf_module.h"

namespace omos {

// For ElfModule::remembered.
class ModuleTexts {
 public:
  // A place where the text stands, as the parts of its segment on either side.
  struct Match {
    std::string_view before;
    std::string_view after;
  };

  explicit ModuleTexts(const ElfModule& module);

  std::vector<Match> find(std::string_view text) const;
  bool holds(std::string_view text, bool writable) const;

 private:
  struct Segment {
    std::string_view text;
    bool is_writable = false;
    std::vector<size_t> anchors;  // their offsets
  };

  static std::vector<Match> find_in(const Segment& segment, std::string_view text);

  std::vector<Segment> segments_;
};

}  // namespace omos
