// For tests/bench/placer.py: prints the milliseconds of processor time that placing N libraries
// takes when they are new, when they are known, and when all prefer one address.
#include <ctime>

#include "base/files.h"
#include "server/place/placer.h"

int main(int argc, char** argv) try {
  using namespace omos;
  const ScratchFolder folder;
  std::vector<Block> blocks(argc == 2 ? std::stoul(argv[1]) : 10'000);
  for (size_t index = 0; index < blocks.size(); ++index)
    blocks[index] = {.name = fmt::format("/lib/{}", index), .size = (1 + index % 37) * page_size};
  const auto milliseconds = [&] {
    const std::clock_t start = std::clock();
    choose_starts(blocks, folder.path() + "/placement");
    return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  const double fresh = milliseconds();
  const double again = milliseconds();
  for (Block& block : blocks) block.constraints.preferred.text = Address{0x1'0000'0000};
  fmt::print("[{}, {}, {}]\n", fresh, again, milliseconds());
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
