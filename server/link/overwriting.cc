// Keeps a link from writing over a file that it read, or from writing one file twice.
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <span>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

// Devices and pipes, such as /dev/null, lose nothing by being written.
std::vector<std::string> files_written(const LinkRequest& request) {
  std::vector<std::string> paths = request.callers_outputs;
  paths.push_back(request.output);
  if (request.map_file != "-") paths.push_back(request.map_file);
  std::erase_if(paths, [](const std::string& path) {
    const FileStamp stamp = stamp_of(path);
    return path.empty() || (stamp.present() && !S_ISREG(stamp.mode));
  });
  return paths;
}

void refuse_repeats(const std::vector<std::string>& outputs) {
  namespace fs = std::filesystem;
  std::map<fs::path, std::string> seen;
  for (const std::string& output : outputs) {
    std::error_code error;  // which the write will report
    const auto [other, is_new] =
        seen.emplace(fs::weakly_canonical(fs::absolute(output, error), error), output);
    if (!is_new && !error)
      throw FileError(
          fmt::format("the outputs {} and {} are one file\n  give each a name of its own",
                      other->second, output));
  }
}

class ExistingOutputs {
 public:
  explicit ExistingOutputs(const std::vector<std::string>& outputs) {
    for (const std::string& output : outputs)
      if (const FileStamp stamp = stamp_of(output); stamp.present())
        by_inode_[{stamp.device, stamp.inode}] = output;
  }

  void refuse_among(std::span<const std::string> inputs) const {
    if (by_inode_.empty()) return;
    for (const std::string& input : inputs) {
      const FileStamp stamp = stamp_of(input);
      if (const auto output = by_inode_.find({stamp.device, stamp.inode});
          output != by_inode_.end())
        throw FileError(
            fmt::format("{} is an input{}, and would be overwritten\n  choose another output",
                        output->second, input == output->second ? "" : ", as " + input));
    }
  }

 private:
  std::map<std::pair<uint64_t, uint64_t>, std::string> by_inode_;
};

}  // namespace

// A slip such as `-o main.o main.o` would destroy an input. This refuses the link if any file that
// it would write is one that it has read.
void refuse_overwriting_inputs(const Linker& linker) {
  const LinkRequest& request = linker.request;
  const std::vector<std::string> paths = files_written(request);
  if (paths.size() > 1) refuse_repeats(paths);
  const ExistingOutputs outputs(paths);
  outputs.refuse_among(linker.result.files);
  outputs.refuse_among(linker.thin_members);
  outputs.refuse_among(request.callers_inputs);
  for (const auto* scripts : {&request.version_scripts, &request.dynamic_lists})
    for (const ExportScript& script : *scripts) outputs.refuse_among({&script.path, 1});
}

// The libraries that other libraries need are found after the inputs were checked, so they are
// checked here, before anything is written.
void refuse_overwriting_dependencies(const Linker& linker, size_t first) {
  std::vector<std::string> paths = files_written(linker.request);
  // Of two libraries that need each other, either can be linked again.
  std::erase(paths, linker.request.output);
  ExistingOutputs(paths).refuse_among(std::span(linker.result.files).subspan(first));
}

}  // namespace omos::linker
