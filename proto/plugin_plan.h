// A plan holds what was worked out in advance for some calls of dlopen: where their files lie, what
// their relocations come to, and which regions replace their code. It is the first region of a set,
// and the process maps it. Freestanding.
//
// A "plugin" is any library that ld.so loads after start-up, and an "opening" is one call of dlopen
// that loads some. All of an opening's plugins have the same scope: two lists of modules, the
// global one and the opened library's own, which RTLD_DEEPBIND swaps.
#pragma once

#include <elf.h>

#include <bit>
#include <cstdint>
#include <span>

namespace omos::launch {

// Every bit of `word` bears on every bit of the result.
constexpr uint64_t mixed(uint64_t sum, uint64_t word) {
  word = (word ^ std::rotl(sum, 23)) * 0xbf58'476d'1ce4'e5b9;
  word = (word ^ word >> 29) * 0x94d0'49bb'1331'11eb;
  return word ^ word >> 32;
}

// Stands for one version of a file.
constexpr uint64_t file_id(uint64_t device, uint64_t inode, uint64_t size, int64_t modified_ns,
                           int64_t changed_ns) {
  return mixed(mixed(mixed(mixed(mixed(1, device), inode), size), modified_ns), changed_ns);
}

// One module of a scope.
struct ScopeMember {
  enum Flag : uint64_t {
    in_image = 1,
    is_view = 2,  // an operator has changed it
    is_new = 4,   // this opening loads it
  };

  uint64_t id;  // a file_id, or for a module of the image its base before sliding
  uint64_t flags;
};

// Sums up all that decides an opening's bindings. Add the members of both lists in order.
class ScopeKey {
 public:
  constexpr ScopeKey(uint64_t first_list_size, bool is_lazy)
      : sum_(mixed(first_list_size, is_lazy ? 1 : 2)) {}
  constexpr void add(ScopeMember member) {
    sum_ = mixed(mixed(sum_, member.id), member.flags & ~ScopeMember::is_new);
  }
  constexpr uint64_t value() const { return sum_; }

 private:
  uint64_t sum_;
};

// Records at an offset from the start of the table that holds this.
template <typename Record>
struct Slice {
  uint32_t offset = 0;
  uint32_t count = 0;

  std::span<const Record> in(const void* table) const {
    return {reinterpret_cast<const Record*>(static_cast<const char*>(table) + offset), count};
  }
};

// Pages of code that are swapped in one step. No instruction with a direct call leaves them.
struct UndoRun {
  static constexpr uint64_t not_in_file = ~uint64_t{0};

  uint64_t address;  // from the module's base
  uint64_t size;
  uint64_t file_offset;  // where the file has just these bytes, without the direct calls
  // For each call: its distance from the last one, times four, plus its size less five;
  // the index of its difference; and a checksum() of its bytes. The first two are LEB128.
  Slice<uint8_t> calls;
};

// How to take one module's direct calls back. Its slices count from here.
struct UndoTable {
  uint64_t file_size;
  int64_t modified_ns;
  Slice<char> path;  // empty if the file must not be mapped
  Slice<UndoRun> runs;
  // What to add to an instruction, as a little-endian number. It is the same for all calls of one
  // kind through one slot, wherever they lie.
  Slice<uint64_t> differences;
};

constexpr uint8_t checksum(uint64_t instruction) { return mixed(0, instruction) >> 56; }

// What is known of a file before its scope is.
struct PlannedFile {
  enum Flag : uint32_t {
    is_opened = 1,       // an opening starts with it
    concatenates = 2,    // its first mapping can serve for all read-only segments
    may_patch = 4,       // see proto/slot_patchers.h
    does_not_patch = 8,  // with neither, the build has not read the file
  };

  uint64_t id;
  uint64_t start;  // of its first page, before sliding; 0 if any address will do
  uint32_t flags;
  uint32_t written_size;  // of the pages at the start of its data, most of which get written
};

// The word at the module's base + `place` becomes its provider's base + `offset`.
struct BoundWord {
  uint32_t place;
  int32_t offset;
};

struct Provider {
  static constexpr uint32_t none = ~uint32_t{0};  // the base is 0

  uint32_t position;  // in the two lists of the scope, one after the other
  Slice<BoundWord> words;
  uint64_t base;  // before sliding, if direct calls rely on it; else 0
};

struct PlannedCode {
  uint64_t address;  // from the module's base, and so below 0 with padding
  uint64_t size;     // 0 if the file's own code stays
  uint64_t padding;  // the part in front of the module
  uint64_t region_offset;
  uint32_t region;
  uint32_t is_huge;
};

struct PrelinkedModule {
  uint64_t id;
  uint64_t base;  // before sliding
  // A bit for each of DT_INIT, DT_FINI and their arrays whose routines all do nothing.
  uint32_t idle_tags;
  uint16_t is_prelinked;   // else it is known to be of no use to report it
  uint16_t has_own_scope;  // in front of the two lists, by DT_SYMBOLIC
  Slice<Provider> providers;
  Slice<Elf64_Rela> left;  // the relocations that ld.so must still do
  PlannedCode code;
  Slice<UndoTable> undo;  // one, if that code has direct calls
};

struct PlannedOpening {
  uint64_t scope;                  // a ScopeKey
  Slice<PrelinkedModule> modules;  // by id
};

struct PluginPlan {
  Slice<PlannedFile> files;  // by id
  Slice<PlannedOpening> openings;
};

}  // namespace omos::launch
