// Each has a manifest without mappings, so that the cache keeps them as it does any image.
#include "server/pipeline/other_results.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/text.h"
#include "proto/manifest.h"

namespace omos {
namespace {

BuiltImage without_mappings(uint32_t flags, std::string name) {
  name.resize(align_up(name.size() + 2, 8));
  const launch::Manifest manifest{.flags = flags,
                                  .strings_size = static_cast<uint32_t>(name.size())};
  return {.manifest = std::string(record_text(manifest)) + name};
}

}  // namespace

BuiltImage program_list_image(const std::vector<std::string>& names) {
  return without_mappings(launch::program_list, join(names, " "));
}

BuiltImage plugin_result(std::string_view answer) {
  return {.manifest = std::string(record_text(launch::Manifest{})) + std::string(answer)};
}

BuiltImage loadable_image(const Loadable& loadable, const std::string& output_folder) {
  BuiltImage image = without_mappings(0, "");
  for (const std::string& file : loadable.files) {
    const std::string content = read_file(file);
    const std::string path = path_from(output_folder, name_of(file));
    replace_file(path, content);
    image.regions.push_back({path, digest_of(content)});
  }
  return image;
}

}  // namespace omos
