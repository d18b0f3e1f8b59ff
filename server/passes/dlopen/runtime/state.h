// What a process knows of its plugins. ld.so holds its lock whenever a hook runs, so no two threads
// are here at once. The code is freestanding, and has no variables of its own.
#pragma once

#include <link.h>
#include <sys/mman.h>

#include <climits>
#include <utility>

#include "bootstrap-loader/freestanding/restrictions.h"
#include "bootstrap-loader/freestanding/system.h"
#include "proto/runtime_state.h"
#include "server/passes/dlopen/hook_protocol.h"

extern "C" [[gnu::visibility("hidden")]] const omos::dlopen_hooks::Links __ehdr_start;

namespace omos::dlopen_hooks {

using namespace bare;

inline uint64_t slide() { return address_of(&__ehdr_start) - __ehdr_start.itself; }
template <typename Record>
Record* at(uint64_t address) {
  return std::bit_cast<Record*>(address);
}
inline const Tables& tables() { return *at<const Tables>(__ehdr_start.tables + slide()); }
inline Variables& variables() { return *at<Variables>(__ehdr_start.variables + slide()); }
inline const launch::RuntimeState& launch_state() {
  return *at<const launch::RuntimeState>(__ehdr_start.runtime_state + slide());
}

uint64_t id_of(const struct stat& file);
long open_quietly(const char* path);  // whatever has taken the file's place
// A descriptor, or a negative number unless the file has this id.
long open_if_unchanged(const char* path, uint64_t id);

// The record with this id, among those that are sorted by it; or null.
template <typename Record>
const Record* find_by_id(std::span<const Record> records, uint64_t id) {
  while (!records.empty()) {
    const size_t middle = records.size() / 2;
    if (records[middle].id == id) return &records[middle];
    records = id < records[middle].id ? records.first(middle) : records.subspan(middle + 1);
  }
  return nullptr;
}

// Of a file in State::view_folder; empty for none.
struct ViewName {
  char text[40];
};

// A library that ld.so has mapped since the start.
struct Plugin {
  uint64_t start;
  uint64_t end;
  uint64_t id;
  const launch::PlannedFile* file;  // null if no plan has it
  // Set once its scope is known to be the planned one.
  const launch::PluginPlan* plan;
  const launch::PrelinkedModule* prelinked;
  const launch::UndoTable* undo;  // while its code has direct calls
  uint64_t base;
  uint32_t padding;  // mapped in front of it
  bool is_relocated;
  ViewName view;

  bool is_view() const { return view.text[0] != 0; }
};

class Plugins {
 public:
  std::span<Plugin> all() const { return {first_, count_}; }
  Plugin* add(const Plugin& plugin);  // null without memory; it moves the others
  void remove(Plugin& plugin) { plugin = first_[--count_]; }
  Plugin* holding(uint64_t address);

 private:
  Plugin* first_;
  size_t count_;
  size_t capacity_;
  size_t last_found_;  // a scope lists them mostly in order
  Plugin first_few_[16];
};

// A set of prelinked plugins that the daemon has named.
struct HeldSet {
  const launch::PluginPlan* plan;
  const launch::RegionPath* regions;
};

enum class Sandbox : uint8_t {
  as_at_start,
  unknown,   // without /proc
  entered,   // it may deny things
  filtered,  // and any system call but ld.so's may be fatal
};
Sandbox sandbox_of(const Restrictions& now);

// One of the lists of a scope, as glibc's r_scope_elem begins.
struct ScopeList {
  link_map** maps;
  unsigned size;
};

// It starts as zeros.
struct State {
  // The library that ld.so has open.
  struct OpenFile {
    long descriptor;
    uint64_t id;
    bool awaits_mapping;
    ViewName view;
    bool has_data;  // its first writable segment is mapped
    const launch::PlannedFile* planned;
  };
  // What a view is to pass for, until ld.so has asked.
  struct Disguise {
    long descriptor;
    struct stat original;  // all zero if there is none
    ViewName view;
  };
  // One call of dlopen.
  struct Opening {
    enum Phase : uint8_t { none, mapping, relocating } phase;
    bool may_prelink;
    Sandbox sandbox;
    Restrictions restrictions;
    uint64_t first_file;
    const ScopeList* lists[2];
  };
  struct MappedPlan {
    uint64_t file;
    const launch::PluginPlan* plan;
  };

  OpenFile open_file;
  Disguise disguise;
  Opening opening;
  Plugins plugins;
  Elf64_Dyn relocation_entries[4];  // for the plugin that is being relocated
  bool keeps_slots;                 // the direct calls have been undone

  // What the daemon has said. It is forgotten after a moment, and asked for again.
  int64_t answers_expire_ns;
  bool has_asked;
  bool is_daemon_absent;
  std::span<const uint64_t> known_files;
  size_t set_count;
  size_t used_bytes;
  HeldSet sets[16];
  // These stay, since the plugins' undo tables lie in them.
  size_t plan_count;
  MappedPlan plans[64];
  alignas(8) char answers[2 * launch::max_plugin_request_size];
  char view_folder[PATH_MAX];  // with its slash

  std::span<char> free_bytes() { return std::span(answers).subspan(used_bytes); }
};

State* state_if_possible();  // null without memory

}  // namespace omos::dlopen_hooks
