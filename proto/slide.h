// Sliding: each launch moves its whole image by a random distance, and adds that to every pointer.
// The loader does so itself, or maps a copy of the pointers' pages that the daemon has slid.
// Freestanding.
#pragma once

#include <cstdint>

namespace omos::launch {

// Huge pages survive a slide by a multiple of this.
constexpr uint64_t least_slide_step = 2 << 20;
// What the zones below leave free behind them.
constexpr uint64_t max_slid_size = uint64_t{256} << 30;

// With 32 bits of mmap randomness, the most that Linux allows, the kernel starts at or in:
//   0x0555.. to 0x1555..  mmap under an unlimited stack, growing down
//   0x2aaa.. to 0x3aaa..  mmap in the legacy layout, growing up
//   0x5555.. to 0x6555..  PIE executables and the brk heap
//   0x6fff.. and above    mmap and the stack
// The two zones between these hold 1.4 times 2^24 places for an image.
constexpr uint64_t slide_for(uint64_t random, uint64_t slid_start, uint64_t step) {
  constexpr uint64_t low_start = 0x1600'0000'0000, low_size = 0x1400'0000'0000;
  constexpr uint64_t high_start = 0x3b00'0000'0000, high_size = 0x1a00'0000'0000;
  const uint64_t place = random % (low_size + high_size);
  const uint64_t start = place < low_size ? low_start + place : high_start + (place - low_size);
  return (start - slid_start) & -step;
}

// The pointers that start in one page and have the same alignment, which is nearly always 8.
struct PointerPage {
  uint64_t address;      // before sliding: the page's, plus the pointers' misalignment
  uint64_t copy_offset;  // of that address in a slid copy, if it has the page
  uint64_t words[8];     // a bit for each 8 bytes from there, set if they are a pointer
};

// `start` is where PointerPage::address lies in this process.
inline void slide_pointers(const PointerPage& page, uint64_t start, uint64_t distance) {
  using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  for (uint64_t bits : page.words) {
    for (; bits != 0; bits &= bits - 1)
      reinterpret_cast<Word*>(start)[__builtin_ctzll(bits)] += distance;
    start += 64 * sizeof(Word);
  }
}

}  // namespace omos::launch
