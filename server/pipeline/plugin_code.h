// Where the plugins of a set will lie, and the code that replaces their own: with direct calls, or
// on huge pages. The image's passes make both, from an image that holds only plugins.
#pragma once

#include "server/passes/dlopen/prelink.h"
#include "server/passes/plan.h"
#include "server/pipeline/build.h"

namespace omos {

// Whether one mapping of the file, from its start, shows all that lies in front of its data.
bool has_one_read_only_part(const ModuleFile& file);

// What a plugin's plan and its report need to know of its code.
struct PluginCode {
  launch::PlannedCode planned{};
  std::string undo;         // a launch::UndoTable, if it has direct calls
  std::set<size_t> called;  // the other plugins that those may lead to, by index in the scope
  std::map<std::string, uint64_t> counts;
  std::map<std::string, std::string> left_out;
};

class PluginCoder {
 public:
  // `why_slots_stay` is empty if calls are to be direct. `readers` may be looked for in
  // /proc/self/maps.
  PluginCoder(const records::PluginHost& host, const std::vector<const ModuleFile*>& plugins,
              const std::set<const ModuleFile*>& readers, std::string why_slots_stay,
              const BuildRequest& request, ModuleFiles& files);

  void limit_code(uint64_t bytes) { max_bytes_ = std::min(max_bytes_, bytes); }

  Address base_of(const ModuleFile& file) const;  // zero if any will do
  bool concatenates(const ModuleFile& file) const;

  struct Subject {
    const ModuleFile* file;
    const PrelinkedWords* words;
  };
  // For the plugins of one opening. `files` has those of the scope's modules, and null for the
  // image's.
  std::vector<PluginCode> make_code(const std::vector<Subject>& subjects,
                                    const std::vector<ScopeModule>& scope,
                                    const std::vector<const ModuleFile*>& files);

  // The regions that make_code has written. The first is number 1, since the plan comes in front.
  const std::vector<BuiltRegion>& regions() const { return regions_; }

 private:
  ImageModule module_for(const ModuleFile& file) const;
  uint32_t number_of(BuiltRegion region);

  const BuildRequest& request_;
  ModuleFiles& files_;
  std::string why_slots_stay_;
  Program program_;  // only its switches are set
  std::set<const ModuleFile*> readers_;
  std::optional<Plan> plan_;
  Bases bases_;
  std::vector<BuiltRegion> regions_;
  size_t openings_ = 0;
  uint64_t bytes_ = 0;              // of the regions
  uint64_t max_bytes_ = 512 << 20;  // plugins beyond it keep their own code, and are only bound
};

}  // namespace omos
