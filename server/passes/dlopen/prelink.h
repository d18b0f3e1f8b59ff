// Works out a plugin's relocations for one scope, as ld.so would.
#pragma once

#include <map>
#include <vector>

#include "proto/plugin_plan.h"
#include "proto/records.pb.h"
#include "server/elf/symbol_lookup.h"

namespace omos {

struct ScopeModule {
  const ElfModule* elf = nullptr;
  uint32_t position = 0;                              // its first, as in launch::Provider
  const records::PluginHost::Module* host = nullptr;  // null for a plugin
  bool is_local = false;                              // it is in the opened library's own list
};

struct PrelinkedWords {
  // By the provider's index in the scope; its size stands for launch::Provider::none.
  std::map<size_t, std::vector<launch::BoundWord>> words;
  std::vector<Elf64_Rela> left;
  // The slots whose function is settled, by their address in the plugin: the provider, and where in
  // it.
  std::map<uint64_t, std::pair<size_t, uint64_t>> settled_slots;
  uint32_t idle_tags = 0;  // as in launch::PrelinkedModule
  std::map<std::string, uint64_t> counts;
};

class Prelinker {
 public:
  // `scope` is in search order, with each module once.
  Prelinker(std::vector<ScopeModule> scope, bool is_deep, bool is_lazy);

  const std::vector<ScopeModule>& scope() const { return scope_; }
  // Whether ld.so gives it a list of itself in front of the scope.
  bool has_own_scope(size_t plugin) const;
  // Throws, with the reason, for a plugin that must be left to ld.so.
  PrelinkedWords prelink(size_t plugin) const;

 private:
  class ModuleBinder;

  std::vector<ScopeModule> scope_;
  LookupScope lookup_;
  bool is_deep_;
  bool is_lazy_;
};

}  // namespace omos
