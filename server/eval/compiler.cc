// A compilation is remembered by its command and source, and by the state of each file that it read
// or would have read and of each program that it ran.
#include "server/eval/compiler.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "cache/derivation.h"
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

// For a source or header that is edited while the compiler runs.
constexpr int max_runs = 4;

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
  SpawnOptions options{.environment = own_variables(), .working_folder = compilation.folder};
  set_in(*options.environment, "LC_ALL", "C");
  const Finished finished = run_process(command, options);
  if (finished.status != 0) {
    command.pop_back();  // for the diagnostics alone
    const Finished plain = run_process(command, options);
    fail_at(compilation.where, "this source does not compile", plain.output.substr(0, 3000),
            plain.status == 0 || plain.status > 128 ? Status::failed : Status::unbuildable);
  }
  CompilerTrace trace{.source = source, .verbose_output = finished.output};
  for (const char* rule : {"/rule", "/assembler-rule"})
    if (exists(scratch + rule)) trace.rules.push_back(read_file(scratch + rule));
  return trace;
}

// Leaves the object in `scratch`, and returns what was read.
std::vector<cache::Read> run_compiler(std::vector<std::string> command, bool uses_gnu_as,
                                      const Compilation& compilation, const std::string& source,
                                      const std::string& scratch) {
  const CompilerInputs found =
      inputs_of(compilation, trace_compiler(command, uses_gnu_as, compilation, source, scratch));
  if (found.includes_in_assembly && !uses_gnu_as) {
    command.emplace_back("-fno-integrated-as");
    return run_compiler(command, true, compilation, source, scratch);
  }
  std::vector<cache::Read> reads;
  reads.reserve(found.files.size() + found.programs.size());
  for (const std::string& path : found.files) reads.push_back({cache::ReadKind::bytes, path});
  for (const std::string& path : found.programs) reads.push_back({cache::ReadKind::identity, path});
  return reads;
}

}  // namespace

std::string compile(const Compilation& compilation, const Evaluation& evaluation) {
  InputLog& inputs = *evaluation.inputs;
  const Language& language = language_of(compilation);
  const std::string compiler = find_compiler(language.compiler, compilation.where, inputs);
  std::vector<std::string> command{
      compiler, "-c", "-O2", "-fPIC", "-Wa,--noexecstack", "-iquote", compilation.folder};
  command.insert(command.end(), compilation.flags.begin(), compilation.flags.end());
  command.insert(command.end(), {"-x", std::string(language.dialect)});

  const cache::DerivedFiles store(evaluation.derived_folder);
  cache::DerivedKey key("compile");
  for (const std::string& word : command) key.add(word);
  // The driver finds `as` on PATH. The daemon has dropped every other variable that it would read.
  key.add(variable("PATH"), compilation.path, compilation.path.empty() ? compilation.text : "");
  cache::Derivation derivation(store, key, inputs);
  if (const auto stored = derivation.find()) return stored->file;

  const ScratchFolder scratch = store.scratch();
  const std::string source =
      compilation.path.empty() ? store.add(compilation.text + '\n', "source") : compilation.path;
  const bool uses_gnu_as = real_path(compiler).find("clang") == std::string::npos;
  std::vector<cache::Read> known{{cache::ReadKind::identity, compiler}};
  if (!compilation.path.empty()) known.push_back({cache::ReadKind::bytes, compilation.path});
  for (int run = 1;; ++run) {
    derivation.begin(known);
    std::vector<cache::Read> reads =
        run_compiler(command, uses_gnu_as, compilation, source, scratch.path());
    reads.insert(reads.end(), known.begin(), known.end());
    const std::string made = scratch.path() + "/object";
    if (!exists(made))
      fail_at(compilation.where, "the compiler wrote no object",
              "leave -E, -S and -o out of the flags");
    std::string object = store.move_in(made, digest_of_file(made), "o");
    if (derivation.save(reads, {object}) || run == max_runs) return object;
  }
}

}  // namespace omos::modules
