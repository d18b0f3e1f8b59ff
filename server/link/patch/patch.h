// What the steps of one patch share. patchable_link.cc has them in order.
#pragma once

#include "server/link/patchable_link.h"
#include "server/link/state.h"

namespace omos::linker {

template <typename... Args>
[[noreturn]] void cannot_patch(fmt::format_string<Args...> format, Args&&... args) {
  throw CannotPatch(fmt::format(format, std::forward<Args>(args)...));
}

// An object, and the one that takes its place.
struct Replacement {
  // The section of `old` that has the same name as this one of `fresh`, or null.
  InputSection* namesake(const InputSection& section) const {
    return namesakes[&section - fresh->sections.data()];
  }

  uint32_t number;  // in Linker::objects
  ObjectFile* old;
  ObjectFile* fresh;
  // Of `fresh`, and once it has taken its place, of `old`.
  std::unique_ptr<ObjectFile> owner;
  std::vector<uint8_t> contents;
  std::vector<InputSection*> namesakes;
};

// Both in room.cc. The first returns an offset in the section, behind all that it holds so far.
uint64_t take_room(OutputSection& output, uint64_t size, uint64_t alignment = 1);
void check_room(const OutputSection& output);

}  // namespace omos::linker
