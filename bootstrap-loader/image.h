// Turns the daemon's answer into a running program, as proto/manifest.h describes.
#pragma once

#include <span>

#include "bootstrap-loader/connection.h"

namespace omos::bare {

struct AddressRange {
  uint64_t start = 0;
  uint64_t end = 0;
};

uint64_t fresh_random_word();
// False where `personality` or the sysctl has switched randomisation off.
bool has_random_addresses(const Process& process);

class ImageMapper {
 public:
  // False if the manifest is damaged.
  bool parse(Text body);
  // Whether a limit on memory is so low that the program might meet it from the image, which takes
  // a little more, and not under ld.so.
  bool strains_limits() const;
  // Checks that the image suits this process, slides and maps it, and repeats ld.so's system calls.
  // Returns what went wrong, or null. `occupied` is an executable that the kernel has mapped where
  // the image has its own copy. It is replaced last, so that it is still whole after a failure.
  const char* load(const DaemonReply& answer, const Process& process, AddressRange occupied = {});
  // Writes the words that belong to this process, whose stack is now the program's.
  void repair(const Process& process) const;
  bool protect(const Process& process) const;

  const launch::Manifest& manifest() const { return *manifest_; }
  std::span<const launch::Mapping> mappings() const { return mappings_; }
  bool is_program_list() const { return (manifest_->flags & launch::program_list) != 0; }
  const char* name() const { return name_; }
  const char* executed_path() const { return executed_path_; }

  Text unset_variables() const { return unset_variables_; }  // names, each ending in NUL

 private:
  void slide_addresses(const Process& process);
  bool slide_pointers(int region) const;
  uint64_t slid(uint64_t word) const;
  const char* load_from(const int* sources, AddressRange occupied);
  long open_file(const launch::MappedFile& file) const;
  bool has_sound_regions(const DaemonReply& answer, uint64_t user) const;
  bool map(const int* sources, AddressRange occupied, bool maps_inside) const;
  bool repeat_calls();
  uint64_t value_of(const launch::Fixup& fixup, const Process& process) const;

  launch::Manifest* manifest_ = nullptr;
  std::span<const launch::Mapping> mappings_;
  std::span<const launch::Protection> protections_;
  std::span<const launch::Protection> core_ranges_;
  std::span<const launch::Call> calls_;
  std::span<const launch::MappedFile> files_;
  std::span<const launch::Fixup> fixups_;
  const char* name_ = nullptr;
  const char* executed_path_ = nullptr;
  Text unset_variables_;
  long thread_id_ = 0;
  bool has_rseq_ = false;
};

}  // namespace omos::bare
