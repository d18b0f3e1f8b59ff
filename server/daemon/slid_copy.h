// A copy in memory of an image's pages that hold pointers, slid for one launch. The launch maps it
// privately. When that process and its forked children are gone, the copy is slid again in place,
// which costs a tenth of making one.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/fd.h"
#include "proto/records.pb.h"
#include "proto/slide.h"

namespace omos::daemon {

// What all copies of one image are made from.
struct CopySource {
  // `regions` are the image's descriptors. Throws Error.
  CopySource(const std::string& encoded_plan, std::span<const int> regions);

  records::CopyPlan plan;
  std::vector<launch::PointerPage> pointers;
};

// One thread at a time may use it.
class SlidCopy {
 public:
  // It is not slid yet. Throws Error.
  SlidCopy(std::shared_ptr<const CopySource> source, std::span<const int> regions);

  // Whether no other process has it open or mapped, or is being sent it.
  bool is_unused() const;
  // Draws a new slide. Only while it is unused. Throws Error.
  void prepare();
  uint64_t slide() const { return slide_; }
  // After prepare(), once: a read-only descriptor for the launch.
  Fd take_descriptor() { return std::move(for_launch_); }

 private:
  void map_for_writing(int file);

  std::shared_ptr<const CopySource> source_;
  std::shared_ptr<void> mapping_;  // holds `bytes_`, the only way to write to the copy
  uint8_t* bytes_ = nullptr;
  Fd own_;
  Fd for_launch_;
  uint64_t slide_ = 0;
};

}  // namespace omos::daemon
