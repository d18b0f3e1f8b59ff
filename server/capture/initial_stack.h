// A made-up copy of what the kernel hands a new process: stack, arguments, auxiliary vector, vDSO.
//
// There are two variants, which differ in every value that belongs to one process, each value by
// its own amount. So if a word differs between two captures, the difference says which value the
// word was derived from.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "proto/manifest.h"

namespace omos {

// A value that differs from process to process, as it is in one variant.
struct ProcessValue {
  launch::Source source = launch::Source::constant;
  uint16_t index = 0;
  uint64_t value = 0;
  uint8_t size = 8;
  bool exact = true;  // otherwise an address, to which a word may add an offset
};

struct ProgramStart {
  Address entry;
  Address program_headers;
  uint64_t program_header_count = 0;
  Address interpreter_base;
};

// The running kernel's vDSO; empty if it has none.
Bytes own_vdso();
// As the kernel gave it, with its AT_NULL; getauxval shows glibc's own AT_HWCAP.
std::vector<Elf64_auxv_t> own_auxiliary_vector();

// Lives in this process's memory, which a tracee inherits by fork.
class InitialStack {
 public:
  // `variant` is 0 or 1. The first `keyed_count` variables are those of the launch request.
  InitialStack(int variant, const ProgramStart& start, const std::vector<std::string>& variables,
               size_t keyed_count);

  int variant() const { return variant_; }
  Address stack_pointer() const { return stack_pointer_; }
  Range vdso() const { return vdso_; }
  // The pages of argc, the vectors and their strings.
  Range arguments() const;
  Range random_bytes() const { return random_bytes_; }  // those of AT_RANDOM
  // Names what lies at an address of arguments(), unless all launches of an image agree on it.
  std::optional<std::string> value_of_one_process(Address address) const;
  // Room for a path that the tracer passes to a system call.
  Address spare_page() const;
  uint64_t thread_id() const;
  uint64_t random_word(uint16_t index) const;
  // In the same order for both variants.
  const std::vector<ProcessValue>& process_values() const { return process_values_; }

 private:
  void copy_vdso();
  uint64_t push(std::string_view data);
  uint64_t push_string(const std::string& text);
  uint64_t place_platform(std::string_view name);
  std::vector<uint64_t> auxiliary_vector(const ProgramStart& start);

  int variant_;
  std::shared_ptr<uint8_t> memory_;
  uint8_t* top_ = nullptr;
  Address stack_pointer_;
  Range vdso_;
  Range random_bytes_;
  Range auxiliary_;
  std::vector<ProcessValue> process_values_;
};

}  // namespace omos
