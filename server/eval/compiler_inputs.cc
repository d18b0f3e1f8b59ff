// The make rules name what was read. A new file takes the place of one of those if it lies earlier
// on the search path, which -Wp,-v prints.
#include "server/eval/compiler_inputs.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/files.h"
#include "base/text.h"

namespace omos::modules {
namespace {

// The prerequisites of the one make rule that -MD writes.
std::vector<std::string> read_prerequisites(std::string_view rule) {
  std::vector<std::string> paths(1);
  for (size_t i = rule.find(':') + 1; i < rule.size(); ++i) {
    const std::string_view pair = rule.substr(i, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$")
      paths.back() += rule[++i];
    else if (rule[i] == ' ' || rule[i] == '\n' || pair == "\\\n")
      paths.emplace_back();
    else
      paths.back() += rule[i];
  }
  std::erase(paths, "");
  return paths;
}

// Files that flags name, such as @FILE and -specs=FILE, which the compiler does not list.
void add_flag_files(const std::vector<std::string>& flags, const std::string& folder,
                    std::vector<std::string>& files) {
  for (const std::string& flag : flags) {
    const bool holds_flags = flag.starts_with('@');
    const size_t mark = holds_flags ? 0 : flag.find('=');
    if (mark == std::string::npos || flag.starts_with("-D")) continue;
    const std::string path = path_from(folder, flag.substr(mark + 1));
    if (!exists(path) || is_folder(path) || std::ranges::count(files, path) != 0) continue;
    files.push_back(path);
    if (holds_flags) add_flag_files(split(read_file(path), " \t\r\n"), folder, files);
  }
}

// The system's headers ask only for others of the system's, and are changed only together.
bool is_system_header(const std::string& path) {
  return path.starts_with("/usr/include/") || path.starts_with("/usr/lib/") ||
         path.starts_with("/usr/bin/../");
}

class InputFinder {
 public:
  InputFinder(const Compilation& compilation, const CompilerTrace& trace)
      : folder_(compilation.folder) {
    read_search_path(trace.search_path);
    read_commands(trace.commands);
    std::vector<std::string> read;
    std::vector<std::string> missing;
    // GNU as also lists each .file, whether that exists or not.
    for (const std::string& rule : trace.rules)
      for (const std::string& name : read_prerequisites(rule))
        if (std::string path = path_from(folder_, name); !exists(path))
          missing.push_back(name);
        else if (path != trace.source)
          read.push_back(std::move(path));
    std::vector<std::string> flag_files;
    add_flag_files(compilation.flags, folder_, flag_files);

    scan(join(compilation.flags, "\n"), folder_);
    // The folder of inline text is the cache's, where no header appears.
    const std::string source_folder = compilation.path.empty() ? folder_ : folder_of(trace.source);
    const std::string source = exists(trace.source) ? read_file(trace.source) : "";
    scan(source, source_folder);
    add_precompiled_headers(source + "\n" + join(compilation.flags, "\n"), source_folder);
    for (const std::string& path : flag_files) scan(read_file(path), folder_);
    for (const std::string& path : read)
      if (!is_system_header(path)) scan(read_file(path), folder_of(path));
    for (const std::string& path : read) add_rivals(path);
    if (trace.has_failed)
      for (const std::string& name : missing) add_places_for(name, includers_of(name));
    inputs.files.insert(read.begin(), read.end());
    inputs.files.insert(flag_files.begin(), flag_files.end());
    inputs.files.erase(trace.source);
  }

  CompilerInputs inputs;

 private:
  void read_search_path(const std::string& output) {
    static const RE2 absent(R"re(ignoring nonexistent directory "(.*)")re", RE2::Latin1);
    std::vector<std::string>* list = nullptr;
    for (const std::string& line : split(output, "\n")) {
      std::string quoted;
      if (line == "#include \"...\" search starts here:")
        list = &quote_folders_;
      else if (line == "#include <...> search starts here:")
        list = &angle_folders_;
      else if (line == "End of search list.")
        list = nullptr;
      else if (list != nullptr)
        list->push_back(path_from(folder_, line.substr(1)));
      else if (RE2::FullMatch(line, absent, &quoted))
        inputs.files.insert(path_from(folder_, quoted));
    }
  }

  void read_commands(const std::string& output) {
    static const RE2 command(R"re( (?:"(/[^"]+)"|(/\S+|as)) .*)re", RE2::Latin1);
    std::string quoted;
    std::string plain;
    for (const std::string& line : split(output, "\n"))
      if (RE2::FullMatch(line, command, &quoted, &plain)) add_program(quoted + plain);
  }

  // Most headers have a name such as bits/types.h, and most folders have no bits/.
  void add_place(const std::string& folder, const std::string& name) {
    if (const size_t slash = name.find('/'); slash != 0 && slash != std::string::npos) {
      const std::string subfolder = path_from(folder, name.substr(0, slash));
      const auto [known, is_new] = is_missing_.try_emplace(subfolder);
      if (is_new) known->second = !exists(subfolder);
      if (known->second) {
        inputs.files.insert(subfolder);
        return;
      }
    }
    inputs.files.insert(path_from(folder, name));
  }

  // Each place where a header of this name is sought.
  void add_places_for(const std::string& name, const std::set<std::string>& includers) {
    for (const std::string& folder : includers) add_place(folder, name);
    for (const auto* folders : {&quote_folders_, &angle_folders_})
      for (const std::string& folder : *folders) add_place(folder, name);
  }

  // The folders of the files that may include this name in quotes.
  std::set<std::string> includers_of(const std::string& name) const {
    std::set<std::string> folders = may_quote_anything_;
    if (const auto users = quoted_from_.find(name); users != quoted_from_.end())
      folders.insert(users->second.begin(), users->second.end());
    return folders;
  }

  void add_program(const std::string& name) {
    for (const std::string& folder : split(variable("PATH", "/usr/bin:/bin"), ":")) {
      const std::string program = path_from(path_from(folder_, folder), name);
      if (::access(program.c_str(), X_OK) != 0) continue;
      inputs.programs.insert(program);
      return;
    }
  }

  // Adds the places where the compiler looks for what the user's own text asks for.
  void scan(const std::string& text, const std::string& own_folder) {
    static const RE2 probe(R"(__has_include(?:_next)?\s*\(\s*["<]([^">\n]+))", RE2::Latin1);
    static const RE2 quoted(R"re(#\s*(?:include|import)\s*"([^"\n]+)")re", RE2::Latin1);
    static const RE2 computed(R"(#\s*include\s+\w|(?:^|\s)--?(?:include|imacros))", RE2::Latin1);
    static const RE2 assembled(R"(\.(?:incbin|include)\b)", RE2::Latin1);
    std::string name;
    for (re2::StringPiece rest(text); RE2::FindAndConsume(&rest, probe, &name);)
      add_places_for(name, {own_folder});
    for (re2::StringPiece rest(text); RE2::FindAndConsume(&rest, quoted, &name);)
      quoted_from_[name].insert(own_folder);
    const bool is_assembled = RE2::PartialMatch(text, assembled);
    inputs.includes_in_assembly |= is_assembled;
    if (is_assembled || RE2::PartialMatch(text, computed))
      may_quote_anything_.insert({own_folder, folder_});
  }

  // Where gcc takes NAME.gch for a header of the source or the flags, its rule names neither.
  void add_precompiled_headers(const std::string& text, const std::string& own_folder) {
    static const RE2 included(R"re((?:#\s*include\s*["<]|-include[=\n]?|\n-D\w+=["<])([^">\n]+))re",
                              RE2::Latin1);
    std::vector<std::string> folders{own_folder, folder_};
    folders.insert(folders.end(), quote_folders_.begin(), quote_folders_.end());
    folders.insert(folders.end(), angle_folders_.begin(), angle_folders_.end());
    std::string name;
    for (re2::StringPiece rest(text); RE2::FindAndConsume(&rest, included, &name);) {
      for (const std::string& folder : folders) {
        const std::string path = path_from(folder, name + ".gch");
        if (!exists(path)) continue;
        inputs.files.insert(path);
        add_places_for(name, {own_folder, folder_});
        if (!is_folder(path)) continue;
        for (const std::string& variant : list_folder(path))
          inputs.files.insert(path_from(path, variant));
      }
    }
  }

  // The files that would be read instead of `header`, under each name that leads to it.
  void add_rivals(const std::string& header) {
    std::vector<std::string> order = quote_folders_;
    order.insert(order.end(), angle_folders_.begin(), angle_folders_.end());
    for (size_t home = 0; home < order.size(); ++home) {
      const std::string prefix = path_from(order[home], "");
      if (!header.starts_with(prefix)) continue;
      const std::string name = header.substr(prefix.size());
      std::set<std::string> earlier = includers_of(name);
      const size_t first = earlier.empty() ? std::min(home, quote_folders_.size()) : 0;
      for (size_t at = first; at < home; ++at) earlier.insert(order[at]);
      for (const std::string& folder : earlier) add_place(folder, name);
    }
  }

  std::string folder_;
  std::map<std::string, bool> is_missing_;  // by subfolder of the search path
  std::vector<std::string> quote_folders_;  // searched only for #include "..."
  std::vector<std::string> angle_folders_;  // searched next, and for #include <...>
  std::map<std::string, std::set<std::string>> quoted_from_;  // the includers' folders, by name
  std::set<std::string> may_quote_anything_;  // the folders of includers that do not spell the name
};

}  // namespace

CompilerOutput separate_output(std::string_view output) {
  constexpr std::string_view last_line = "End of search list.\n";
  CompilerOutput parts;
  bool is_in_list = false;
  // Warnings about the flags may come before the list, and all others come after it.
  while (!output.empty() && !parts.search_path.ends_with(last_line)) {
    const std::string_view line = output.substr(0, std::min(output.find('\n'), output.size()) + 1);
    output.remove_prefix(line.size());
    is_in_list |= line == "#include \"...\" search starts here:\n";
    const bool is_verbose = is_in_list || line.starts_with("ignoring nonexistent directory ") ||
                            line.starts_with("ignoring duplicate directory ") ||
                            line.starts_with("  as it is a non-system directory ") ||
                            line.starts_with("clang -cc1 version ");
    (is_verbose ? parts.search_path : parts.diagnostics) += line;
  }
  parts.diagnostics += output;
  if (!parts.diagnostics.empty() && !parts.diagnostics.ends_with('\n')) parts.diagnostics += '\n';
  return parts;
}

std::vector<cache::Read> CompilerInputs::reads() const {
  std::vector<cache::Read> all;
  all.reserve(files.size() + programs.size());
  for (const std::string& path : files) all.push_back({cache::ReadKind::bytes, path});
  for (const std::string& path : programs) all.push_back({cache::ReadKind::identity, path});
  return all;
}

CompilerInputs inputs_of(const Compilation& compilation, const CompilerTrace& trace) {
  return InputFinder(compilation, trace).inputs;
}

}  // namespace omos::modules
