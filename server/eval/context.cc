// Finds the namespace roots, and tells blueprints from other inputs.
#include "server/eval/context.h"

#include "base/files.h"
#include "base/text.h"
#include "proto/launcher.h"
#include "proto/pseudo_variables.h"
#include "server/eval/pkg_config.h"
#include "server/link/link.h"

namespace omos::modules {
namespace {

std::optional<std::string_view> find_blueprint(Bytes contents) {
  const std::string_view text = text_of(contents);
  if (const auto trailer = launcher::read_trailer(text)) return trailer->blueprint;
  if (text.starts_with("\177ELF") || file_kind(contents) != FileKind::unknown) return std::nullopt;
  return text;
}

// A link to the installed loader, or a copy of it.
bool is_loader(const std::string& path, InputLog& inputs) {
  if (!path.starts_with('/')) return false;
  const std::string loader = installation_folder() + "/bin/omos";
  const FileStamp stamp = inputs.note(InputKind::content, path).stamp;
  return stamp.present() && stamp.size == stamp_of(loader).size &&
         read_file(path) == read_file(loader);
}

FileJudge judge_for(const Evaluation& evaluation) {
  return {find_blueprint, is_loader,
          [&evaluation](const Node& call) { return ask_pkg_config(call, evaluation); }};
}

}  // namespace

Namespace namespace_of(const Evaluation& evaluation) {
  std::vector<std::string> roots;
  for (const std::string& root : split(evaluation.variable("OMOS_PATH"), ":"))
    roots.push_back(path_from(evaluation.working_folder, root));
  if (std::string root = evaluation.variable(launch::user_root_variable); !root.empty())
    roots.push_back(std::move(root));
  roots.push_back(path_from(installation_folder(), "share/omos/blueprints"));
  return {std::move(roots), *evaluation.inputs};
}

bool has_relative_root(const Evaluation& evaluation) {
  for (const std::string& root : split(evaluation.variable("OMOS_PATH"), ":"))
    if (!root.starts_with('/')) return true;
  return false;
}

NodePtr graph_of(const std::string& file, const Evaluation& evaluation) {
  return build_graph(file, namespace_of(evaluation), judge_for(evaluation), *evaluation.inputs,
                     evaluation.variable(launch::wrapper_variable));
}

NodePtr graph_of_text(const std::string& file, std::string_view text, std::string_view wrapper,
                      const Evaluation& evaluation) {
  return build_graph_of_text(file, text, wrapper, namespace_of(evaluation), judge_for(evaluation),
                             *evaluation.inputs);
}

}  // namespace omos::modules
