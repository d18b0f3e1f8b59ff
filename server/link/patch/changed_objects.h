// Finds which objects of a link differ, given the inputs that may have changed.
#pragma once

#include "server/link/patch/patch.h"

namespace omos::linker {

class ChangedObjects {
 public:
  explicit ChangedObjects(Linker& linker);

  struct Change {
    uint32_t number;  // in Linker::objects
    Bytes contents;   // as in the ChangedInput
  };
  // Refuses a change of anything but objects, and of what an archive offers beyond its pulled
  // members.
  std::vector<Change> find(const std::vector<ChangedInput>& inputs) const;

 private:
  void compare_object(const uint8_t* first_contents, Bytes now, std::vector<Change>& changes) const;
  void compare_archive(const ChangedInput& input, Bytes first, std::vector<Change>& changes) const;

  const Linker& linker_;
  // By where the link first read them. A file that is named twice gives two.
  std::unordered_multimap<const uint8_t*, uint32_t> numbers_;
};

}  // namespace omos::linker
