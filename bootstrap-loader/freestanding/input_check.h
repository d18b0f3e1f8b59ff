// Checks an image's inputs in the process that will run it, as proto/input_list.h describes.
// It has no memory of its own, so that libomos can use it too.
#pragma once

#include "bootstrap-loader/freestanding/system.h"
#include "proto/input_list.h"

namespace omos::bare {

constexpr char too_few_descriptors[] = "the process may not open enough files";

class InputChecker {
 public:
  static constexpr size_t buffer_size = launch::max_input_record_size;

  enum class Verdict {
    same,
    ask_again,  // with launch::recheck
    give_up,
  };

  void look_for_sandbox();  // before any check
  // `buffer` has buffer_size bytes, aligned to 8, and must last while path() is used.
  Verdict check(long list, char* buffer);

  // Whether this very file is among the inputs, and unchanged. It looks at no other.
  static bool lists(long list, const struct stat& file);

  bool is_sandboxed() const { return is_sandboxed_; }

  // After a difference: a message in two parts.
  const char* path() const { return path_; }
  const char* problem() const { return problem_; }

 private:
  void close_folder();
  bool holds(const launch::InputRecord& record);
  bool has_stamp(const launch::InputRecord& record);
  Verdict judge_difference(const launch::InputRecord& record);

  bool is_sandboxed_ = false;
  bool lacks_descriptors_ = false;
  long folder_ = -1;
  const char* path_ = nullptr;
  const char* problem_ = nullptr;
  int differences_ = 0;
  uint64_t last_difference_ = 0;
};

}  // namespace omos::bare
