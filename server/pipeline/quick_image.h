// Most of what an image saves at a start is ld.so's work, and most of what a build costs is
// decoding, copying and hashing code. So a large program first gets a quick image, which is only
// relocated and bound: no call is rewritten, and its large libraries' code is mapped from their own
// files. It has the full image's addresses, and the daemon replaces it by that once the program is
// in use.
#pragma once

#include <vector>

#include "server/image/layout.h"
#include "server/passes/plan.h"

namespace omos {

// Whether the full image takes hardly longer to build than a quick one would.
bool is_small_program(const Plan& plan);
// Whether the blueprint asks for something that a quick image lacks.
bool needs_full_image(const Program& program);

// Its functions are called in this order.
class QuickImage {
 public:
  // Switches off the passes that decode or change code.
  explicit QuickImage(Plan& plan);
  // Chooses the libraries whose code stays in their files.
  void choose_files(const Plan& plan, ModuleFiles& files, Image& image);
  void map_files(Layout& layout) const;

 private:
  std::vector<const ImageModule*> mapped_;
};

}  // namespace omos
