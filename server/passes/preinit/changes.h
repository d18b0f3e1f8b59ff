// What a library's constructors left in memory, found by running them in both initial stacks.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "server/capture/capture.h"

namespace omos {

struct Change {
  uint64_t value = 0;
  bool mangled = false;  // `value` is a pointer that each process mangles with its own guard
  std::optional<launch::Fixup> fixup;
};

using Changes = std::map<Address, Change>;

struct BeforeAndAfter {
  const InitialStack& initial_stack;
  const Tracee& before;
  const Tracee& after;
};

// The words of `ranges` that were written, whatever they hold.
std::set<Address> written_words(const std::array<BeforeAndAfter, 2>& runs,
                                const std::vector<Range>& ranges);

// Throws Disqualified if a word belongs to one process and cannot be made anew at launch.
Changes explain_changes(const std::array<BeforeAndAfter, 2>& runs, const std::vector<Range>& ranges,
                        Range heap);

}  // namespace omos
