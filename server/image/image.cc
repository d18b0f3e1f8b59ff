// The memory of an image.
#include "server/image/image.h"

#include <sys/mman.h>

#include <algorithm>

namespace omos {
namespace {
constexpr uint64_t patch_alignment = 16;
}  // namespace

Address ImageModule::address_of(std::string_view name) const {
  const std::optional<DynamicSymbol> symbol = elf->find_definition(name);
  return symbol ? base + symbol->value : Address{};
}

std::shared_ptr<const ElfModule> ImageModule::original_elf() const {
  return elf->path() == real_path ? elf : ElfModule::open(real_path);
}

const ImageModule& Image::interpreter() const {
  return *std::ranges::find_if(modules, &ImageModule::is_interpreter);
}

const ImageModule* Image::libc() const {
  for (const ImageModule& module : modules)
    if (module.elf->soname() == "libc.so.6") return &module;
  return nullptr;
}

bool Image::has_fixups(Range range) const {
  const auto first = fixups.lower_bound(range.start);
  return first != fixups.end() && first->first < range.end;
}

// Anonymous memory, so that a large .bss costs nothing until it is written.
std::span<uint8_t> Image::add_memory(Range range) {
  const uint64_t size = range.size();
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail_errno("cannot hold {} bytes of an image", size);
  auto* first = static_cast<uint8_t*>(start);
  memory_[range.start] = {size, {first, [size](uint8_t* bytes) { ::munmap(bytes, size); }}};
  return {first, size};
}

std::span<uint8_t> Image::bytes(Address address, uint64_t size) const {
  if (auto after = memory_.upper_bound(address); after != memory_.begin()) {
    const auto& [start, memory] = *std::prev(after);
    const uint64_t offset = address - start;
    if (offset <= memory.size && size <= memory.size - offset)
      return {memory.bytes.get() + offset, size};
  }
  fail("{} bytes at {:#x} lie outside the image", size, address.value);
}

void Image::write(Address address, std::string_view data) {
  std::memcpy(bytes(address, data.size()).data(), data.data(), data.size());
}

void Image::set_word(Address address, uint64_t value) {
  write(address, record_text(value));
  pointers.unmark({address, address + sizeof value});
  if (slid.contains({value})) pointers.mark(address);
}

std::vector<Range> Image::memory_ranges() const {
  std::vector<Range> ranges;
  ranges.reserve(memory_.size());
  for (const auto& [start, memory] : memory_) ranges.push_back({start, start + memory.size});
  return ranges;
}

Address Image::end_of_content(Range pages) const {
  static constexpr std::array<uint8_t, page_size> zeros{};
  Address end = pages.end;
  while (end > pages.start &&
         std::memcmp(bytes(end - page_size, page_size).data(), zeros.data(), page_size) == 0)
    end = end - page_size;
  return end;
}

void Image::set_patch_area(Range code, Range data) {
  free_code_ = code;
  free_data_ = data;
}

// Code grows down from ld.so's first page, so that what is used adjoins it.
Address Image::allocate_code(uint64_t size) {
  size = align_up(size, patch_alignment);
  if (size > free_code_.size()) fail("the image has no room for {} more bytes of code", size);
  free_code_.end = free_code_.end - size;
  return free_code_.end;
}

Address Image::allocate_data(uint64_t size) {
  size = align_up(size, patch_alignment);
  if (size > free_data_.size()) fail("the image has no room for {} more bytes of data", size);
  return std::exchange(free_data_.start, free_data_.start + size);
}

}  // namespace omos
