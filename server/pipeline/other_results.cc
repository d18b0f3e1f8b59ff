// Each has a manifest without mappings, so that the cache keeps them as it does any image.
#include "server/pipeline/other_results.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/text.h"
#include "proto/bare_text.h"
#include "proto/manifest.h"
#include "server/emit/plugin_view.h"
#include "server/passes/dlopen/undo_table.h"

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

BuiltImage plugin_view_image(std::string_view wanted, const std::string& blueprint,
                             const Evaluation& evaluation) {
  const std::string graph(bare::take_piece(wanted, ':'));
  const uint64_t id = bare::number_in(bare::take_piece(wanted, ':'));
  const std::string path(wanted);
  if (id_of(evaluation.inputs->note(InputKind::content, path).stamp) != id)
    fail("the daemon finds another file at {}, or none; operators need a plugin's path", path);
  return plugin_result(evaluate_plugin_view(blueprint, path, graph, evaluation).file);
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
