// The languages, and the options through which a compiler tells what it read.
#include "server/eval/compiler_command.h"

#include <algorithm>

#include "base/digest.h"
#include "base/files.h"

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

const Language& language_of(const Compilation& compilation) {
  for (const Language& language : languages)
    if (language.name == compilation.language) return language;
  fail_at(compilation.where, fmt::format("unknown language \"{}\"", compilation.language),
          R"(the languages are "c", "c++", "asm" and "llvm")");
}

// A file of flags may hold any.
bool may_ask_for_coverage(const std::string& flag) {
  return flag == "--coverage" || flag == "-coverage" || flag == "-fprofile-arcs" ||
         flag == "-ftest-coverage" || flag.starts_with("-fprofile-generate") ||
         flag.starts_with('@');
}

}  // namespace

// PATH is no part of an image's key, and may lead to a wrapper that waits for this very build.
std::vector<cache::Read> find_build_tool(std::string_view name, const Location& where,
                                         cache::ReadStates& states, InputLog& inputs) {
  std::vector<std::string> paths{path_from("/usr/bin", name), path_from("/usr/local/bin", name)};
  for (int version = 25; version >= 11 && name == "clang"; --version)
    paths.push_back(fmt::format("/usr/bin/clang-{}", version));
  std::vector<cache::Read> reads;
  for (const std::string& path : paths) {
    reads.push_back({cache::ReadKind::identity, path});
    if (states.known(reads.back(), inputs).stamp.present()) return reads;
  }
  fail_at(where, fmt::format("there is no {} in /usr/bin or /usr/local/bin", name),
          name == "pkg-config" ? "install it, or name the libraries and flags yourself"
                               : "install a compiler, or name an object instead of its source");
}

std::string_view compiler_name(const Compilation& compilation) {
  return language_of(compilation).compiler;
}

std::string coverage_stem(const Compilation& compilation) {
  const std::string& path = compilation.path;
  if (path.empty())
    return path_from(compilation.folder, "text-" + digest_of(compilation.text).substr(0, 8));
  const size_t dot = path.rfind('.');
  return dot != std::string::npos && dot > path.rfind('/') + 1 ? path.substr(0, dot) : path;
}

CompilerCommand::CompilerCommand(const Compilation& compilation, const std::string& compiler)
    : words{compiler, "-c", "-O2", "-fPIC", "-Wa,--noexecstack", "-iquote", compilation.folder},
      compilation_(compilation) {
  words.insert(words.end(), compilation.flags.begin(), compilation.flags.end());
  words.insert(words.end(), {"-x", std::string(language_of(compilation).dialect)});
}

bool CompilerCommand::is_gcc() const {
  return real_path(words[0]).find("clang") == std::string::npos;
}

bool CompilerCommand::switch_to_gnu_as() {
  if (asks_for_gnu_as_ || is_gcc()) return false;
  words.emplace_back("-fno-integrated-as");
  return asks_for_gnu_as_ = true;
}

std::vector<std::string> CompilerCommand::to_compile(const std::string& source,
                                                     const std::string& stem) const {
  std::vector<std::string> command = words;
  const bool runs_gcc = is_gcc();
  if (language_of(compilation_).preprocessed)
    command.insert(command.end(), {"-Wp,-v", "-MD", "-MT", "object", "-MF", stem + ".d"});
  if (runs_gcc || asks_for_gnu_as_)
    command.insert(command.end(), {"-Xassembler", "--MD", "-Xassembler", stem + ".as.d"});
  // The object names its counts after -dumpbase. The notes go to the store first, as the object.
  if (runs_gcc && std::ranges::any_of(compilation_.flags, may_ask_for_coverage))
    command.insert(command.end(), {"-dumpbase", coverage_stem(compilation_) + ".c", "-dumpbase-ext",
                                   ".c", fmt::format("-fprofile-note={}.gcno", stem)});
  command.insert(command.end(), {source, "-o", stem + ".o"});
  return command;
}

std::vector<std::string> CompilerCommand::to_list_programs(const std::string& source) const {
  std::vector<std::string> command = words;
  command.insert(command.end(), {source, "-o", "object.o", "-###"});
  return command;
}

std::vector<std::string> CompilerCommand::to_list_headers(const std::string& source,
                                                          const std::string& stem) const {
  std::vector<std::string> command = words;
  command.insert(command.end(), {"-M", "-MG", "-MT", "object", "-MF", stem + ".d", source});
  return command;
}

SpawnOptions CompilerCommand::spawn_options() const {
  SpawnOptions options{.environment = own_variables(), .working_folder = compilation_.folder};
  set_in(*options.environment, "LC_ALL", "C");
  return options;
}

}  // namespace omos::modules
