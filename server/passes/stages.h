// What a pass is given at each stage of a build. A pass includes this header, and defines the entry
// function that its row in proto/passes.h names, once for each stage of that row.
//
// An entry function is called once, for all modules. It skips those whose `passes` lack it.
#pragma once

#include "proto/passes.h"
#include "server/image/layout.h"
#include "server/passes/plan.h"

namespace omos {

// The files are known. A pass may have ld.so load a rewritten copy of one.
struct FilesStage {
  static constexpr PassStage id = on_files;
  const Program& program;
  Plan& plan;
  ModuleFiles& files;
  const std::string& derived_folder;
  const std::string& scratch_folder;
};

// Plan::blocks is made. A pass may change their alignment and padding.
struct PlacementStage {
  static constexpr PassStage id = on_placement;
  Plan& plan;
};

// The image is captured. A pass may change its bytes and fixups.
struct ImageStage {
  static constexpr PassStage id = on_image;
  const Program& program;
  Image& image;
  Capture& capture;  // holds `image`, and the stopped processes that it came from
  ModuleFiles& files;
  const std::vector<std::string>& variables;  // of the launch request
  const std::function<void(std::string_view stage)>& progress;
};

// Each segment of a whole module is a mapping from the image's own regions. A pass may add
// mappings, or store some elsewhere.
struct RegionsStage {
  static constexpr PassStage id = on_regions;
  const Plan& plan;
  const Capture& capture;
  Layout& layout;
};

// The layout would work as it is. A pass may make it cheaper.
struct MappingsStage {
  static constexpr PassStage id = on_mappings;
  const Image& image;
  Layout& layout;
};

// Only the overloads for a row's stages are called, so only those need a definition.
#define OMOS_DECLARE_PASS(id, name, switch_name, on, fastest, statics, stages, entry, help) \
  void entry(const FilesStage&);                                                            \
  void entry(const PlacementStage&);                                                        \
  void entry(const ImageStage&);                                                            \
  void entry(const RegionsStage&);                                                          \
  void entry(const MappingsStage&);
OMOS_PASSES(OMOS_DECLARE_PASS)
#undef OMOS_DECLARE_PASS

}  // namespace omos
