// An image as the memory of an interpreted process, with a stack and a heap. The image itself does
// not change.
#pragma once

#include <map>
#include <string>

#include "server/arch/tracked_memory.h"
#include "server/capture/capture.h"

namespace omos {

class ImageMemory final : public arch::TrackedMemory {
 public:
  // Only distances from the address of argc matter, and that the stack lies above any image.
  static constexpr Address argc_address{0x7ffe'0000'0000};
  static constexpr Range stack{{argc_address.value - (1 << 20)}, {argc_address.value + page_size}};

  explicit ImageMemory(const Capture& capture);

  // The launch writes these bytes, so their value is unknown, and constructors may not change them.
  void reserve_for_launch(Range bytes, arch::Origin origin);
  bool is_reserved(Address address) const;
  // Using these bytes, or running this code, disqualifies for that reason.
  void forbid_data(Range bytes, const std::string& reason);
  void forbid_code(Range pages, const std::string& reason);
  // The bytes outside the stack that are written while `action` runs.
  std::vector<Range> writes_of(const std::function<void()>& action);

  Bytes code_at(Address address) const override;

  Range heap;  // behind that of ld.so
  uint64_t pointer_guard = 0;

 private:
  struct Area {
    Address end;
    const ImageModule* code_of = nullptr;
    bool is_writable = false;
  };
  struct Reservation {
    Address end;
    arch::Origin origin;
  };
  struct Prohibition {
    Address end;
    std::string reason;
  };

  void add_areas(const ImageModule& module);
  void add_values_of_launch(const Capture& capture);
  void tag_pointers(Address start, arch::TrackedPage& page) const;
  bool fill(Address start, arch::TrackedPage& page) const override;
  bool is_watched(Range page) const override;
  void check(Range bytes, arch::Access access) override;

  const Image& image_;
  // Each by the start of its ranges, which do not overlap.
  std::map<Address, Area> areas_;
  std::map<Address, Reservation> reserved_;
  std::map<Address, Prohibition> forbidden_data_;
  std::map<Address, Prohibition> forbidden_code_;
  std::vector<Range>* writes_ = nullptr;
};

}  // namespace omos
