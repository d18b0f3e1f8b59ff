// The split pass: chooses the libraries whose code and data part, and packs both kinds of part.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "server/capture/capture.h"
#include "server/emit/program.h"
#include "server/passes/split/analysis.h"

namespace omos {

// A module with this much in front of its data gets huge pages of its own; so does the joined code.
constexpr uint64_t least_huge_code = 1 << 20;

std::set<std::string> switches_for(const Program& program, const std::string& real_path);

// One block of memory: every member's headers, code, constants and RELRO, then all their data.

class Joining {
 public:
  struct Member {
    const ModuleFile* file = nullptr;
    SplitAnalysis analysis;
    uint64_t code_offset = 0;  // from the block's start
    uint64_t data_offset = 0;
    bool shares_data_pages = true;
  };

  Joining(const Program& program, const Survey& survey, const std::string& derived_folder);

  const std::vector<Member>& members() const { return members_; }
  // The block's parts, if it starts at `start`.
  JoinedArea area_at(Address start) const;
  bool wants_huge_pages() const { return may_use_huge_pages_ && code_size_ >= least_huge_code; }

  // Writes the views into a new folder under `folder`, makes `files` show them, and calls
  // `capture`. If that fails, as with an unknown ld.so, it leaves every member whole and calls it
  // again.
  Capture capture_or_abandon(ModuleFiles& files, const std::string& folder,
                             const std::function<Capture()>& capture);
  // Records what was done, and what was not, for omosctl show.
  void describe(ImageModule& module) const;

 private:
  void consider(const Program& program, const ModuleFile& file, const std::string& derived_folder);
  void pack(size_t module_count, bool watches_constructors);
  void move_data(ModuleFiles& files, const std::string& folder);

  std::vector<Member> members_;
  std::map<std::string, std::string> left_out_;  // by real path
  bool may_use_huge_pages_ = true;
  uint64_t code_size_ = 0;
  uint64_t room_size_ = 0;
  uint64_t size_ = 0;
  std::unique_ptr<ScratchFolder> views_;
  std::vector<ModuleFile> originals_;
};

}  // namespace omos
