// What is decided about a program's files before ld.so loads them: which passes are on for each,
// which libraries are split, and where each will lie.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/capture/capture.h"
#include "server/emit/program.h"
#include "server/place/placer.h"

namespace omos {

// Less code than this would leave most of a huge page empty.
constexpr uint64_t least_huge_code = 1 << 20;

struct PlannedModule {
  const ModuleFile* file = nullptr;
  // These five are handed on to the ImageModule.
  PassSet passes;
  std::map<std::string, uint64_t> counts;
  std::map<std::string, std::string> left_out;
  std::string why_mapped_from_file;
  bool has_header_from_file = false;

  std::optional<uint64_t> split_offset;  // of a split library's code, within their block

  void leave_out(Pass pass, std::string reason) {
    left_out[std::string(row_of(pass).name)] = std::move(reason);
  }
};

// The split libraries lie in one block: the headers, code and constants of each, then a table
// for ld.so and the RELRO of each, then the data of each.
struct SplitLibraries {
  uint64_t code_size = 0;
  uint64_t table_size = 0;
  uint64_t relro_size = 0;                // with the table
  uint64_t size = 0;                      // 0 if no library is split
  std::unique_ptr<ScratchFolder> copies;  // the rewritten files
  std::vector<ModuleFile> originals;
};

// What the placer gives one address to: a module, or all the split libraries.
struct PlannedBlock {
  Block block;
  const PlannedModule* module = nullptr;  // null for the split libraries
  bool wants_huge_pages = false;          // for what lies in front of its data

  // Set by placement.
  Address start;
  Range huge_code;  // the whole huge pages that it fills, padding included
};

struct Plan {
  Plan(const Program& program, const LoadedFiles& files);

  LoadedFiles files;
  std::vector<PlannedModule> modules;  // in the order in which they are mapped
  SplitLibraries split;
  std::vector<PlannedBlock> blocks;  // the split libraries' is last

  const PlannedBlock* split_block() const;  // null if there is none
  SplitArea split_area() const;
};

// Whether (specialize KIND M) names the module with this real path.
bool is_specialized(const Program& program, std::string_view kind, const std::string& real_path);

// Whether the blueprint wants other images to share this library's code.
bool asks_to_share(const Program& program, const std::string& real_path);

// The defaults, as the blueprint's switches change them for one module.
PassSet passes_for(const Program& program, const std::string& real_path);

}  // namespace omos
