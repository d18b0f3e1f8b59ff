// What the dlopen pass and the code that it copies into images agree on.
#pragma once

#include "proto/plugin_requests.h"

namespace omos::dlopen_hooks {

enum class Hook : uint32_t {
  start,        // before the first constructor
  system_call,  // in place of one of ld.so's
  relocation,   // at the entry of _dl_relocate_object
};

struct ImageUndo {
  uint64_t base;  // of a module, before sliding; 0 if it does not slide
  // Where ld.so keeps the file's device and inode, which the launch has brought up to date. It is 0
  // for the executable.
  uint64_t identity;
  launch::Slice<launch::UndoTable> table;
};

// What is constant for an image. Its slices count from here.
struct Tables {
  char host[launch::key_digits];
  char graph[launch::key_digits];
  uint64_t prelinks;
  uint64_t signal_error;  // _dl_signal_error, before sliding
  launch::Slice<char> daemon;
  launch::Slice<uint64_t> reach;  // of proto/plugin_reach.h, or empty
  launch::Slice<ImageUndo> undo;
  launch::Slice<uint64_t> identities;  // as ImageUndo::identity, of every library
};

struct State;

// In the patch area's data.
struct Variables {
  const char** environment;  // if operators reach plugins: a fixup, and then the start hook's copy
  State* state;              // made when ld.so first opens a file
  int64_t started_ns;        // no earlier than any file's stamp then; 0 without the start hook
  // The sandbox in which the program started, and in which the daemon could be reached.
  uint32_t filters;
  uint32_t has_no_new_privileges;
};

// Written over the first bytes of the copied code, which were its ELF header. All are addresses
// before sliding.
struct Links {
  uint64_t itself;
  uint64_t tables;
  uint64_t variables;
  uint64_t runtime_state;
};

}  // namespace omos::dlopen_hooks
