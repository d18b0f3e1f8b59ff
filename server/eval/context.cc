// Finds the namespace roots, and tells blueprints from other inputs.
#include "server/eval/context.h"

#include <cstdlib>

#include "base/files.h"
#include "base/text.h"
#include "proto/launcher.h"
#include "proto/pseudo_variables.h"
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
  const std::string loader = installation_prefix() + "/bin/omos";
  const FileStamp stamp = inputs.note(InputKind::content, path).stamp;
  return stamp.present() && stamp.size == stamp_of(loader).size &&
         read_file(path) == read_file(loader);
}

}  // namespace

// An upgrade may have replaced this program's file, which leaves its folder as it was.
std::string installation_prefix() {
  std::string path(4096, '\0');
  const ssize_t size = ::readlink("/proc/self/exe", path.data(), path.size());
  if (size < 0) fail_errno("/proc/self/exe");
  path.resize(size);
  return folder_of(folder_of(path));
}

std::string user_folder(const char* variable, std::string_view under_home) {
  if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/')
    return folder;
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? path_from(home, under_home) : "";
}

std::string variable_of(const Evaluation& evaluation, std::string_view name) {
  std::string value;
  for (const std::string& variable : evaluation.variables)
    if (variable.starts_with(name) && variable[name.size()] == '=')
      value = variable.substr(name.size() + 1);
  return value;
}

Namespace namespace_of(const Evaluation& evaluation) {
  std::vector<std::string> roots;
  for (const std::string& root : split(variable_of(evaluation, "OMOS_PATH"), ":"))
    roots.push_back(path_from(evaluation.working_folder, root));
  if (std::string root = variable_of(evaluation, launch::user_root_variable); !root.empty())
    roots.push_back(std::move(root));
  roots.push_back(path_from(installation_prefix(), "share/omos/blueprints"));
  return {std::move(roots), *evaluation.inputs};
}

bool has_relative_root(const Evaluation& evaluation) {
  for (const std::string& root : split(variable_of(evaluation, "OMOS_PATH"), ":"))
    if (!root.starts_with('/')) return true;
  return false;
}

NodePtr graph_of(const std::string& file, const Evaluation& evaluation) {
  return build_graph(file, namespace_of(evaluation), {find_blueprint, is_loader},
                     *evaluation.inputs, variable_of(evaluation, launch::wrapper_variable));
}

NodePtr graph_of_text(const std::string& file, std::string_view text, std::string_view wrapper,
                      const Evaluation& evaluation) {
  return build_graph_of_text(file, text, wrapper, namespace_of(evaluation),
                             {find_blueprint, is_loader}, *evaluation.inputs);
}

}  // namespace omos::modules
