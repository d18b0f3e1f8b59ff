// The records of a link's input and output sections.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/elf/elf_file.h"

namespace omos::linker {

struct ObjectFile;
struct InputSection;
struct MergedPieces;
struct OutputRule;

constexpr uint32_t no_index = UINT32_MAX;

// A stretch of an output section that one thread can fill by itself, into a zeroed buffer.
struct OutputPart {
  static constexpr uint64_t usual_size = 256 << 10;  // stays in the processor's cache
  uint64_t offset;
  uint64_t size;
  std::function<void(uint8_t*)> fill;
  const uint8_t* ready = nullptr;  // its bytes, if they exist already
};

struct OutputSection {
  bool allocated() const { return (flags & SHF_ALLOC) != 0; }
  void append(InputSection& member);  // gives it an offset
  void append(uint64_t part_size, std::function<void(uint8_t*)> fill);
  void append(std::string contents);
  // A record for each item, made when it is written. The items must last until then.
  template <typename Record, typename Item, typename Make>
  void append_records(std::span<const Item> items, const Make& make) {
    constexpr size_t batch = OutputPart::usual_size / 2 / sizeof(Record);
    for (size_t first = 0; first < items.size(); first += batch) {
      const auto some = items.subspan(first, std::min(batch, items.size() - first));
      append(some.size() * sizeof(Record), [some, make](uint8_t* out) {
        for (size_t at = 0; at < some.size(); ++at)
          store_unaligned<Record>(out + at * sizeof(Record), make(some[at]));
      });
    }
  }

  std::string_view name;
  uint32_t type = SHT_PROGBITS;
  uint64_t flags = 0;
  uint64_t alignment = 1;
  uint64_t entry_size = 0;
  const OutputSection* link = nullptr;
  const OutputSection* info_section = nullptr;
  OutputSection* kept_relocations = nullptr;
  uint32_t info = 0;
  const OutputRule* rule = nullptr;  // its statement in a script
  bool relro = false;
  bool opens_segment = false;
  bool in_segment = false;
  bool discarded = false;  // by a script, or since it left the section empty
  // The section that it lies in, if a script put it there, and whose number it goes by.
  const OutputSection* host = nullptr;

  uint32_t index = 0;
  uint32_t symbol_index = 0;  // where relocations are kept
  uint32_t name_offset = 0;
  uint64_t address = 0;
  uint64_t load_address = 0;
  uint64_t file_offset = 0;
  uint64_t size = 0;
  uint64_t capacity = 0;  // the size up to which a patch may fill it
  std::vector<InputSection*> members;
  std::vector<OutputPart> parts;
  // What the linker made and put inside this section, by the member that holds its place.
  std::map<const InputSection*, OutputSection*> guests;
};

struct InputSection {
  uint64_t alignment() const { return uint64_t{1} << alignment_log; }
  uint64_t address() const { return output->address + offset; }
  uint64_t address_at(uint64_t position) const;
  bool has(uint64_t flag) const { return (flags & flag) != 0; }
  bool allocated() const { return has(SHF_ALLOC); }
  bool writable() const { return has(SHF_WRITE); }
  // Debug sections stay whatever they refer to. Notes, such as those of probes, keep their targets.
  bool is_collectable() const { return allocated() ? !is_eh_frame && !is_sframe : is_note; }
  Elf64_Shdr header() const;   // needs a file
  const char* c_name() const;  // which need not be read to its end
  std::string_view name() const { return c_name(); }

  OutputSection* output = nullptr;
  uint64_t offset = 0;             // in `output`
  MergedPieces* pieces = nullptr;  // if equal ones are merged
  uint32_t flags = 0;              // SHF_*
  bool alive = true;
  uint8_t alignment_log = 0;
  uint8_t stem = 0;  // see section_names.h
  bool large : 1 = false;
  bool is_eh_frame : 1 = false;
  bool is_sframe : 1 = false;
  bool is_note : 1 = false;
  bool link_order : 1 = false;
  bool always_kept : 1 = false;   // under --gc-sections
  bool discarded : 1 = false;     // by a script
  bool is_guest : 1 = false;      // see OutputSection::guests
  ObjectFile* file = nullptr;     // null if the linker made it
  const uint8_t* data = nullptr;  // null for zeros; a compression header under SHF_COMPRESSED
  uint64_t size = 0;              // uncompressed
  RecordArray<Elf64_Rela> relocations;
  uint32_t index = 0;
  uint32_t first_frame = no_index;  // the head of its list in ObjectFile::frames
  uint32_t next_in_group = 0;       // a group's collectable members form a ring
  uint32_t rule = no_index;         // the number of the script's pattern that chose it
};

// A mergeable section, cut into its strings or constants.
struct MergedPieces {
  static constexpr uint32_t stride = 32;

  struct Offsets {
    uint32_t input;
    uint32_t output;  // in the pool
  };

  size_t count() const { return hashes.size(); }
  std::string_view piece(size_t number) const {
    return {text + offsets[number].input, offsets[number + 1].input - offsets[number].input};
  }
  size_t number_at(uint64_t position) const {
    position = std::min<uint64_t>(position, size - 1);
    uint32_t number = piece_at[position / stride];
    number += offsets[number + 1].input <= position ? 1 : 0;  // the usual step, without a branch
    while (offsets[number + 1].input <= position) ++number;
    return number;
  }
  uint64_t address_at(uint64_t position) const {
    const Offsets found = offsets[number_at(position)];
    return pool->address() + found.output + (position - found.input);
  }

  const char* text;
  uint32_t size;
  std::span<Offsets> offsets;  // and after them the end
  std::span<uint32_t> hashes;
  std::span<uint32_t> piece_at;  // the one that holds the first of each `stride` bytes
  const InputSection* pool;
};

inline uint64_t InputSection::address_at(uint64_t position) const {
  return pieces != nullptr ? pieces->address_at(position) : address() + position;
}

}  // namespace omos::linker
