// A compilation's key covers its compiler, flags and source. The file KEY.headers lists the digest
// of each header that it read or would have read, and the object is named by both.
#include "server/module/compiler.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <set>

#include "base/digest.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"

namespace omos::modules {
namespace {

struct Language {
  std::string_view name;
  std::string_view compiler;
  std::string_view dialect;  // for -x
  bool preprocessed;
};

constexpr Language languages[] = {{"c", "cc", "c", true},
                                  {"c++", "c++", "c++", true},
                                  {"asm", "cc", "assembler-with-cpp", true},
                                  {"plain-asm", "cc", "assembler", false},
                                  {"llvm", "clang", "ir", false}};

constexpr std::array system_include_folders{"/usr/include", "/usr/include/x86_64-linux-gnu",
                                            "/usr/local/include"};

const Language& language_of(const Compilation& compilation) {
  for (const Language& language : languages)
    if (language.name == compilation.language) return language;
  fail_at(compilation.where, fmt::format("unknown language \"{}\"", compilation.language),
          R"(the languages are "c", "c++", "asm" and "llvm")");
}

// PATH is no part of an image's key, and may lead to a wrapper that waits for this very build.
std::string find_compiler(std::string_view name, const Location& where, InputLog& inputs) {
  std::vector<std::string> paths{path_from("/usr/bin", name), path_from("/usr/local/bin", name)};
  for (int version = 25; version >= 11 && name == "clang"; --version)
    paths.push_back(fmt::format("/usr/bin/clang-{}", version));
  for (const std::string& path : paths)
    if (inputs.note(InputKind::content, path).stamp.present()) return path;
  fail_at(where, fmt::format("there is no {} in /usr/bin or /usr/local/bin", name),
          "install a compiler, or name an object instead of its source");
}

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

// The folders in which a new header would take the place of one that was read.
std::vector<std::string> own_include_folders(const Compilation& compilation) {
  std::vector<std::string> folders{compilation.folder};
  if (!compilation.path.empty()) folders.push_back(folder_of(compilation.path));
  const std::vector<std::string>& flags = compilation.flags;
  for (size_t i = 0; i < flags.size(); ++i) {
    for (const std::string_view option : {"-I", "-iquote", "-isystem"}) {
      if (!flags[i].starts_with(option)) continue;
      const bool is_apart = flags[i] == option && i + 1 < flags.size();
      folders.push_back(
          path_from(compilation.folder, is_apart ? flags[i + 1] : flags[i].substr(option.size())));
    }
  }
  return folders;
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

// Where __has_include looks for what `file` asks about. The system's headers ask only for others
// of the system's.
void add_probed_headers(const std::string& file, const Compilation& compilation,
                        std::set<std::string>& paths) {
  if (file.starts_with("/usr/include/") || file.starts_with("/usr/lib/") || !exists(file)) return;
  static const RE2 probe(R"(__has_include(?:_next)?\s*\(\s*["<]([^">]+))", RE2::Latin1);
  std::vector<std::string> folders = own_include_folders(compilation);
  folders.insert(folders.end(), system_include_folders.begin(), system_include_folders.end());
  folders.push_back(folder_of(file));
  const std::string text = read_file(file);
  re2::StringPiece rest(text);
  for (std::string name; RE2::FindAndConsume(&rest, probe, &name);)
    for (const std::string& folder : folders) paths.insert(path_from(folder, name));
}

// Each path costs every launch a statx, so the rivals of system headers are watched only where the
// flags add a folder that is searched before the system's.
std::set<std::string> headers_and_rivals(const std::vector<std::string>& headers,
                                         const Compilation& compilation) {
  const std::vector<std::string> folders = own_include_folders(compilation);
  const size_t first_flagged = compilation.path.empty() ? 1 : 2;
  std::set<std::string> paths;
  for (const std::string& header : headers) {
    const std::string path = path_from(compilation.folder, header);
    paths.insert(path);
    add_probed_headers(path, compilation, paths);
    const auto add_rivals = [&](const std::string& home, size_t first) {
      if (!path.starts_with(home + '/')) return;
      for (size_t i = first; i < folders.size(); ++i)
        paths.insert(path_from(folders[i], path.substr(home.size() + 1)));
    };
    for (const std::string& home : folders) add_rivals(home, 0);
    for (const char* home : system_include_folders) add_rivals(home, first_flagged);
  }
  return paths;
}

std::string header_line(const std::string& path, InputLog& inputs) {
  const bool is_file = inputs.note(InputKind::content, path).stamp.present() && !is_folder(path);
  return fmt::format("{} {}\n", is_file ? digest_of_file(path) : "absent", path);
}

int64_t file_clock() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// GNU as knows what .include and .incbin read. It also lists each .file, whether that exists or
// not.
std::vector<std::string> files_read(const std::string& scratch, const Compilation& compilation) {
  std::vector<std::string> files;
  for (const char* rule : {"/rule", "/assembler-rule"})
    if (exists(scratch + rule))
      for (const std::string& name : read_prerequisites(read_file(scratch + rule)))
        if (std::string path = path_from(compilation.folder, name); exists(path))
          files.push_back(std::move(path));
  add_flag_files(compilation.flags, compilation.folder, files);
  return files;
}

// Leaves the object in `scratch`, and returns the list of headers.
std::string run_compiler(std::vector<std::string> command, bool uses_gnu_as,
                         const Compilation& compilation, const std::string& source,
                         const std::string& scratch, InputLog& inputs) {
  if (language_of(compilation).preprocessed)
    command.insert(command.end(), {"-MD", "-MT", "object", "-MF", scratch + "/rule"});
  if (uses_gnu_as)
    command.insert(command.end(),
                   {"-Xassembler", "--MD", "-Xassembler", scratch + "/assembler-rule"});
  command.insert(command.end(), {source, "-o", scratch + "/object"});
  for (int attempts_left = 3;; --attempts_left) {
    const int64_t start = file_clock();
    const Finished finished = run_process(command);
    if (finished.status != 0)
      fail_at(compilation.where, "this source does not compile", finished.output.substr(0, 3000));
    std::vector<std::string> headers = files_read(scratch, compilation);
    std::erase(headers, source);
    std::set<std::string> watched = headers_and_rivals(headers, compilation);
    add_probed_headers(source, compilation, watched);
    std::string list;
    bool is_steady = true;
    for (const std::string& path : watched) {
      list += header_line(path, inputs);
      is_steady &= stamp_of(path).changed_ns < start;
    }
    if (is_steady || attempts_left == 0) return list;
  }
}

}  // namespace

std::string compile(const Compilation& compilation, const Evaluation& evaluation) {
  InputLog& inputs = *evaluation.inputs;
  const Language& language = language_of(compilation);
  const std::string compiler = find_compiler(language.compiler, compilation.where, inputs);
  std::vector<std::string> command{
      "/usr/bin/env", "-C",    compilation.folder,  compiler,  "-c",
      "-O2",          "-fPIC", "-Wa,--noexecstack", "-iquote", compilation.folder};
  command.insert(command.end(), compilation.flags.begin(), compilation.flags.end());
  command.insert(command.end(), {"-x", std::string(language.dialect)});

  const bool is_inline = compilation.path.empty();
  const auto current_key = [&] {
    const std::string source = is_inline ? compilation.text : header_line(compilation.path, inputs);
    return digest_of(join(command, "\n") + header_line(compiler, inputs) + source);
  };
  const std::string key = current_key();
  const std::string stem = path_from(evaluation.derived_folder, key);
  const auto object_for = [&](const std::string& headers) {
    return path_from(evaluation.derived_folder, digest_of(key + headers) + ".o");
  };
  if (exists(stem + ".headers")) {
    std::string headers;
    for (const std::string& line : split(read_file(stem + ".headers"), "\n"))
      headers += header_line(line.substr(line.find(' ') + 1), inputs);
    if (exists(object_for(headers))) return object_for(headers);
  }

  make_folders(evaluation.derived_folder);
  const ScratchFolder scratch(evaluation.derived_folder);
  if (is_inline) replace_file(stem + ".source", compilation.text + '\n');
  const std::string headers =
      run_compiler(command, real_path(compiler).find("clang") == std::string::npos, compilation,
                   is_inline ? stem + ".source" : compilation.path, scratch.path(), inputs);
  if (current_key() != key) return compile(compilation, evaluation);  // edited meanwhile
  std::string object = object_for(headers);
  if (std::rename((scratch.path() + "/object").c_str(), object.c_str()) != 0)
    fail_at(compilation.where, "the compiler wrote no object",
            "leave -E, -S and -o out of the flags");
  replace_file(stem + ".headers", headers);
  return object;
}

}  // namespace omos::modules
