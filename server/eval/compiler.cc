// A compilation's key covers its compiler, flags and source. The file KEY.headers lists the state
// of each file that it read or would have read and of each program that it ran, and the object is
// named by both.
#include "server/eval/compiler.h"

#include <cstdio>
#include <ctime>

#include "base/digest.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "server/eval/compiler_inputs.h"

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

constexpr std::string_view program_mark = "program:";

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

// Each input costs every launch a statx. So one input stands for all that is absent from a folder
// of the system's, which seldom changes, and one for all that is absent under a missing folder.
std::string witness_of(std::string path) {
  if (exists(path)) return path;
  while (!exists(folder_of(path))) path = folder_of(path);
  return path.starts_with("/usr/") ? folder_of(path) : path;
}

std::string header_line(const std::string& path, InputLog& inputs) {
  inputs.note(InputKind::content, witness_of(path));
  if (!exists(path) || is_folder(path)) return fmt::format("absent {}\n", path);
  inputs.note(InputKind::content, path);
  return fmt::format("{} {}\n", digest_of_file(path), path);
}

// A compiler's back end is too large to be read at every build.
std::string program_line(const std::string& path, InputLog& inputs) {
  const FileStamp stamp = inputs.note(InputKind::content, path).stamp;
  return fmt::format("{}{}-{}-{} {}\n", program_mark, stamp.inode, stamp.size, stamp.changed_ns,
                     path);
}

// The same files, as they are now.
std::string current_list(const std::string& list, InputLog& inputs) {
  std::string current;
  for (const std::string& line : split(list, "\n")) {
    const std::string path = line.substr(line.find(' ') + 1);
    current +=
        line.starts_with(program_mark) ? program_line(path, inputs) : header_line(path, inputs);
  }
  return current;
}

int64_t file_clock() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Leaves the object in `scratch`. Only GNU as tells what .include and .incbin read.
CompilerTrace trace_compiler(std::vector<std::string> command, bool uses_gnu_as,
                             const Compilation& compilation, const std::string& source,
                             const std::string& scratch) {
  if (language_of(compilation).preprocessed)
    command.insert(command.end(), {"-MD", "-MT", "object", "-MF", scratch + "/rule"});
  if (uses_gnu_as)
    command.insert(command.end(),
                   {"-Xassembler", "--MD", "-Xassembler", scratch + "/assembler-rule"});
  command.insert(command.end(), {source, "-o", scratch + "/object", "-v"});
  const Finished finished = run_process(command);
  if (finished.status != 0) {
    command.pop_back();  // for the diagnostics alone
    const Finished plain = run_process(command);
    fail_at(compilation.where, "this source does not compile", plain.output.substr(0, 3000),
            plain.status == 0 || plain.status > 128 ? Status::failed : Status::unbuildable);
  }
  CompilerTrace trace{.source = source, .verbose_output = finished.output};
  for (const char* rule : {"/rule", "/assembler-rule"})
    if (exists(scratch + rule)) trace.rules.push_back(read_file(scratch + rule));
  return trace;
}

// Leaves the object in `scratch`, and returns the list for KEY.headers.
std::string run_compiler(std::vector<std::string> command, bool uses_gnu_as,
                         const Compilation& compilation, const std::string& source,
                         const std::string& scratch, InputLog& inputs) {
  for (int attempts_left = 3;; --attempts_left) {
    const int64_t start = file_clock();
    const CompilerInputs found =
        inputs_of(compilation, trace_compiler(command, uses_gnu_as, compilation, source, scratch));
    if (found.includes_in_assembly && !uses_gnu_as) {
      command.emplace_back("-fno-integrated-as");
      return run_compiler(command, true, compilation, source, scratch, inputs);
    }
    std::string list;
    bool is_steady = true;
    for (const std::string& path : found.files) {
      list += header_line(path, inputs);
      is_steady &= is_folder(path) || stamp_of(path).changed_ns < start;
    }
    for (const std::string& path : found.programs) {
      list += program_line(path, inputs);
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
      "/usr/bin/env", "-C",    compilation.folder,  "LC_ALL=C", compiler,          "-c",
      "-O2",          "-fPIC", "-Wa,--noexecstack", "-iquote",  compilation.folder};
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
    const std::string headers = current_list(read_file(stem + ".headers"), inputs);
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
