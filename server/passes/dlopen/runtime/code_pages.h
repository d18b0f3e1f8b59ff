// What the program, or a debugger, has done to the pages whose direct calls are to be undone.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

constexpr int code_protection = PROT_READ | PROT_EXEC;

// Calls `visit` with each table of direct calls, its module's base, and its ImageUndo or Plugin.
template <typename Visit>
void for_each_undo_table(State& state, Visit visit) {
  for (const ImageUndo& module : tables().undo.in(&tables()))
    visit(module.table.in(&tables())[0], module.base == 0 ? 0 : module.base + slide(), module);
  for (Plugin& plugin : state.plugins.all())
    if (plugin.undo) visit(*plugin.undo, plugin.base, plugin);
}

class CodePages {
 public:
  explicit CodePages(State& state);

  bool may_be_written(uint64_t start, uint64_t size) const;
  // Whether they can be read, and their protections restored.
  bool may_be_replaced(uint64_t start, uint64_t size) const;
  // Gives them again what the program had made of code_protection.
  void restore_protections(uint64_t start, uint64_t size) const;

 private:
  struct Protected {
    uint64_t start;
    uint64_t end;
    int protection;
  };

  File page_map_;
  size_t count_ = 0;
  Protected changed_[24];
  uint64_t known_end_ = ~uint64_t{0};  // of the addresses that `changed_` covers
};

}  // namespace omos::dlopen_hooks
