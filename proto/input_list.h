// The input list: what an image was built from, for the process that will run it to check.
//
// It comes as a descriptor, since a program of many objects has more inputs than a message holds.
// Each InputRecord is followed by its absolute path and a link's target, both NUL-terminated, and
// by padding to 8 bytes.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

namespace omos::launch {

enum class InputCheck : uint8_t {
  absent,
  type,            // something of the type in `mode` is there
  stamp,           // `mode` and all that follows it are as given
  link,            // it leads to the target; with an empty one, it is there and is no link
  folder,          // no check: the records that follow may name their files from this folder
  working_folder,  // the path leads to this process's, since relative paths were taken from there
};

// For InputCheck::stamp; see FileTraits in base/inputs.h.
enum InputFlag : uint8_t { needs_open = 1, readable = 2, executable = 4 };

struct InputRecord {
  uint16_t record_size;  // with the strings and padding
  InputCheck check;
  uint8_t flags;
  uint16_t mode;
  uint16_t name_offset;  // if not 0: in the path, of the name in the last `folder`
  uint64_t device;
  uint64_t inode;
  uint64_t size;
  int64_t modified_ns;
  int64_t changed_ns;
};

constexpr size_t max_input_record_size = sizeof(InputRecord) + 2 * PATH_MAX;

}  // namespace omos::launch
