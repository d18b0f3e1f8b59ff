// pkg-config does not say which files it read. So it is asked for its search path and for what each
// package requires, and the search is repeated here.
#include "server/eval/pkg_config.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "base/files.h"
#include "base/text.h"
#include "server/eval/compiler_command.h"
#include "server/eval/runtime_libraries.h"

namespace omos::modules {
namespace {

constexpr std::string_view file_suffix = ".pc";

// pkg-config quotes its output for a shell, of which only quotes and backslashes matter.
std::vector<std::string> unquoted_words(std::string_view text) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\' && quote != '\'' && i + 1 < text.size())
      words.back() += text[++i];
    else if (quote != 0 ? c == quote : c == '"' || c == '\'')
      quote = quote != 0 ? '\0' : c;
    else if (quote == 0 && (c == ' ' || c == '\t' || c == '\n'))
      words.emplace_back();
    else
      words.back() += c;
  }
  std::erase(words, "");
  return words;
}

// Those in a list such as "glib-2.0 >= 2.50, zlib".
std::vector<std::string> package_names(std::string_view list) {
  std::vector<std::string> names;
  bool is_version = false;
  for (std::string& word : split(list, " \t\n,")) {
    const bool is_comparison = word.find_first_of("<>=!") == 0;
    if (!is_comparison && !is_version) names.push_back(word);
    is_version = is_comparison && word.find_first_not_of("<>=!") == std::string::npos;
  }
  return names;
}

class PackageQuery {
 public:
  PackageQuery(const Node& call, const Evaluation& evaluation)
      : call_(call),
        inputs_(*evaluation.inputs),
        store_(evaluation.derived_folder),
        states_(evaluation.memo != nullptr ? evaluation.memo->states() : own_states_),
        reads_(find_build_tool("pkg-config", call.where, states_, inputs_)),
        program_(reads_.back().path) {
    for (const NodePtr& name : call.operands) add_package(*name);
  }

  std::vector<std::string> answer(const std::string& option) {
    cache::DerivedKey key("pkg-config");
    key.add(program_, option, join(packages_, "\n"), join(own_folders_, ":"));
    for (const auto& [package, name] : named_files_) key.add(path_of(*name));
    cache::Derivation derivation(store_, key, inputs_, &states_);
    if (const auto stored = derivation.find()) return unquoted_words(read_file(stored->file));

    derivation.begin(reads_);
    find_package_files();
    const CapturedOutput errors;
    const Finished finished = run({option}, packages_, errors.descriptor());
    if (finished.status != 0) refuse(errors.text(), finished.status);
    const std::string output = with_folders_quoted(finished.output);
    derivation.save(reads_, {store_.add(output, "flags")});
    return unquoted_words(output);
  }

 private:
  static std::string path_of(const Node& name) {
    return path_from(folder_of(name.inclusion->path), name.text);
  }

  // pkgconf quotes a space of ${pcfiledir} after -I and -L, but not in a path that stands alone.
  std::string with_folders_quoted(std::string output) const {
    for (const std::string& folder : own_folders_)
      boost::replace_all(output, folder, boost::replace_all_copy(folder, " ", "\\ "));
    return output;
  }

  // A file is given as its folder and its package, since pkg-config would split a path at spaces.
  void add_package(const Node& name) {
    if (package_names(name.text).empty())
      fail_at(name.where, "a package's name is expected here", "`pkg-config --list-all` has them");
    if (!name.text.ends_with(file_suffix)) return packages_.push_back(name.text);
    const std::string path = path_of(name);
    if (!S_ISREG(inputs_.note(InputKind::content, path).stamp.mode))
      fail_at(name.where, path + ": no such file", "a package's name has no .pc at its end",
              Status::not_found);
    const std::string package = name_of(path.substr(0, path.size() - file_suffix.size()));
    if (path.find(':') != std::string::npos || package_names(package) != std::vector{package})
      fail_at(name.where, "pkg-config cannot be given " + path,
              "it takes no colon in a folder's name, and no space or comma in a file's");
    packages_.push_back(package);
    named_files_.emplace(package, &name);
    own_folders_.push_back(folder_of(path));
  }

  // The caller's variables are left out, so that `omosctl check` finds what a launch finds.
  Finished run(std::vector<std::string> command, const std::vector<std::string>& packages,
               int errors = null_device) const {
    command.insert(command.begin(), program_);
    command.emplace_back("--");
    command.insert(command.end(), packages.begin(), packages.end());
    const std::vector<std::string> variables{"PATH=/usr/bin:/bin", "LC_ALL=C",
                                             "PKG_CONFIG_DISABLE_UNINSTALLED=1",
                                             "PKG_CONFIG_PATH=" + join(own_folders_, ":")};
    return run_process(command, {.environment = variables,
                                 .working_folder = "/",
                                 .descriptors = {{STDERR_FILENO, errors}}});
  }

  const FileStamp& add_read(cache::ReadKind kind, const std::string& path) {
    reads_.push_back({kind, path});
    return states_.current(reads_.back(), inputs_).stamp;
  }

  // Empty if it is nowhere.
  std::string find_file(const std::string& package, const std::vector<std::string>& folders) {
    for (const std::string& folder : folders) {
      std::string path = path_from(folder, package).append(file_suffix);
      if (S_ISREG(add_read(cache::ReadKind::bytes, path).mode)) return path;
    }
    // Any other file may say that it provides this package.
    for (const std::string& folder : folders)
      if (S_ISDIR(add_read(cache::ReadKind::identity, folder).mode))
        for (const std::string& name : list_folder(folder))
          if (name.ends_with(file_suffix))
            add_read(cache::ReadKind::bytes, path_from(folder, name));
    return {};
  }

  void find_package_files() {
    std::vector<std::string> folders = own_folders_;
    for (std::string& folder : split(run({"--variable=pc_path"}, {"pkg-config"}).output, ":\n"))
      folders.push_back(std::move(folder));
    std::set<std::string> seen;
    for (std::string list = join(packages_, "\n"); !list.empty();) {
      std::vector<std::string> level;
      for (const std::string& package : package_names(list)) {
        if (!seen.insert(package).second) continue;
        const std::string path = find_file(package, folders);
        refuse_other_file(package, path);
        if (!path.empty()) level.push_back(package);
      }
      if (level.empty()) break;
      const Finished required = run({"--print-requires", "--print-requires-private"}, level);
      list = required.output;
      // Something that they require is at fault, and its name is not told.
      if (required.status != 0) find_file("", folders);
    }
  }

  void refuse_other_file(const std::string& package, const std::string& found) const {
    for (auto [named, end] = named_files_.equal_range(package); named != end; ++named)
      if (found.empty() || real_path(found) != real_path(path_of(*named->second)))
        fail_at(named->second->where, fmt::format("pkg-config would read {} instead", found),
                "name this file first, or in an operation of its own");
  }

  [[noreturn]] void refuse(const std::string& errors, int status) const {
    std::string message = message_at(call_.where, "pkg-config fails", "");
    for (const std::string& line : split(errors, "\n")) message.append("\n").append(line);
    if (errors.find("PKG_CONFIG_PATH") != std::string::npos)
      message += "\nOMOS does not use PKG_CONFIG_PATH: give the .pc file's path as the name";
    throw Error(status > 128 ? Status::failed : Status::unbuildable, message);
  }

  const Node& call_;
  InputLog& inputs_;
  cache::DerivedFiles store_;
  cache::ReadStates own_states_;
  cache::ReadStates& states_;
  std::vector<cache::Read> reads_;
  std::string program_;
  std::vector<std::string> packages_;
  std::multimap<std::string, const Node*> named_files_;  // by package
  std::vector<std::string> own_folders_;                 // of those files
};

// With "-l" and "-L" joined to their values, and "-Wl,A,B" as the two flags A and B.
std::vector<std::string> linker_flags(const std::vector<std::string>& words) {
  std::vector<std::string> flags;
  for (const std::string& word : words) {
    const bool is_list = word.starts_with("-Wl,");
    for (const std::string& flag : is_list ? split(word.substr(4), ",") : std::vector{word}) {
      const std::string last = flags.empty() ? "" : flags.back();
      if (last == "-l" || last == "-L" || last == "-R" || last == "-rpath" || last == "--rpath" ||
          last == "-rpath-link" || last == "-z")
        flags.back() += flag;
      else
        flags.push_back(flag);
    }
  }
  return flags;
}

std::vector<std::string> libraries_of(const std::vector<std::string>& words, const Node& call,
                                      InputLog& inputs) {
  const std::string folder = folder_of(call.inclusion->path);
  std::vector<std::string> flags = linker_flags(words);
  for (const std::string& library : runtime_libraries_for(words)) flags.push_back("-l" + library);
  LibrarySearch search{.log = &inputs};
  for (const std::string& flag : flags)
    if (flag.starts_with("-L")) search.folders.push_back(path_from(folder, flag.substr(2)));

  std::vector<std::string> paths;
  for (const std::string& flag : flags) {
    if (flag == "-Bstatic" || flag == "-Bdynamic") search.static_only = flag == "-Bstatic";
    for (const char* unsupported : {"--whole-archive", "--wrap", "--defsym", "--undefined", "-u"})
      if (variable_name(flag) == unsupported)
        fail_at(call.where, fmt::format("the package needs the linker's option {}", flag),
                "a module cannot carry that; name the libraries yourself");
    if (flag.starts_with('-') && !flag.starts_with("-l")) continue;
    const std::optional<std::string> path =
        flag.starts_with("-l") ? find_library(flag.substr(2), search) : path_from(folder, flag);
    if (!path || !inputs.note(InputKind::content, *path).stamp.present())
      fail_at(call.where, fmt::format("cannot find {}, which pkg-config names", flag),
              "install or build that library", Status::not_found);
    if (std::ranges::count(paths, *path) == 0) paths.push_back(*path);
  }
  return paths;
}

}  // namespace

std::vector<std::string> ask_pkg_config(const Node& call, const Evaluation& evaluation) {
  PackageQuery query(call, evaluation);
  if (call.op == Op::pkg_config_flags) return query.answer("--cflags");
  return libraries_of(query.answer("--libs"), call, *evaluation.inputs);
}

}  // namespace omos::modules
