// Opens the files that a blueprint names, each once, and finds the libraries that they need.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/elf/library_search.h"
#include "server/eval/evaluation.h"
#include "server/eval/module.h"

namespace omos::modules {

class UnitStore {
 public:
  explicit UnitStore(const Evaluation& evaluation);

  // One part, or those that a linker script stands for.
  Module open(const std::string& path, const Node& origin);
  // Adds what its stock files need. A module that is only ever run as it is can do without.
  void add_needed(Module& module);
  // The DT_NEEDED entry by which `requester`, which may be null, gets `library`.
  std::string needed_name(const Unit& library, const Unit* requester) const;
  // Whether a file that was opened defines this name, whatever the operators made of it.
  bool any_defines(const std::string& name) const;

 private:
  std::shared_ptr<Unit> unit_at(const std::string& path, const Location& where);
  Module with_needed(const Part& root);

  const Evaluation& evaluation_;
  SearchSettings search_;
  std::map<std::string, std::shared_ptr<Unit>> units_;  // by real path
};

}  // namespace omos::modules
