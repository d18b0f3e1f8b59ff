// Has the system's compiler turn LTO objects into machine code, and caches the result.
//
// GCC's lto-wrapper and LLVM's llvm-lto2 are told how each symbol was resolved, which lets them
// inline across files and drop what nothing else uses. Neither runs a linker.
#include "server/link/lto.h"

#include <algorithm>
#include <cstdlib>

#include "base/digest.h"
#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"
#include "cache/derived.h"
#include "server/link/exports.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

struct LtoResolution {
  bool prevails = false;
  bool used_outside = false;  // by machine code, the request or ld.so
  bool is_final = false;      // ld.so cannot bind it elsewhere
  bool redefined = false;     // by --wrap or --defsym
  bool in_lto = false;        // the prevailing definition is intermediate code
  bool in_library = false;
  bool defined = false;
};

struct LtoInput {
  const LtoFile* file;
  std::vector<LtoResolution> resolutions;
};

std::optional<std::string> find_program(const Linker& linker, const std::string& name) {
  for (const std::string& folder : split(variable("PATH", "/usr/bin:/bin"), ":")) {
    if (!folder.starts_with('/')) continue;
    std::string program = path_from(folder, name);
    if (linker.request.log != nullptr) linker.request.log->note(InputKind::content, program);
    if (::access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

// The tool of the LLVM release that wrote the bitcode is preferred.
std::optional<std::string> find_llvm_tool(const Linker& linker, const std::string& name,
                                          const std::vector<LtoInput>& inputs) {
  int newest = 0;
  for (const LtoInput& input : inputs)
    newest = std::max(newest, std::atoi(bitcode_major_version(input.file->bytes).c_str()));
  for (const std::string& candidate : {fmt::format("{}-{}", name, newest), name})
    if (auto found = find_program(linker, candidate)) return found;
  for (int release = 30; release > newest; --release)
    if (auto found = find_program(linker, fmt::format("{}-{}", name, release))) return found;
  return std::nullopt;
}

std::string_view gcc_resolution(const LtoSymbol& symbol, const LtoResolution& resolution) {
  if (resolution.prevails)
    return resolution.used_outside ? "PREVAILING_DEF" : "PREVAILING_DEF_IRONLY";
  if (symbol.defined) return resolution.in_lto ? "PREEMPTED_IR" : "PREEMPTED_REG";
  if (!resolution.defined) return "UNDEF";
  if (resolution.redefined || resolution.in_library) return "RESOLVED_DYN";
  return resolution.in_lto ? "RESOLVED_IR" : "RESOLVED_EXEC";
}

// A command to run in a folder that holds the inputs as 0.in, 1.in and so on, and `notes`.
struct LtoCommand {
  std::string tool;
  std::vector<std::string> words;
  std::string notes;
  std::map<std::string, std::string> variables;
  bool prints_outputs = false;  // otherwise they are the files named out*
};

std::string input_name(size_t number) { return fmt::format("{}.in", number); }

LtoCommand gcc_command(const Linker& linker, const std::vector<LtoInput>& inputs, bool partial) {
  const std::optional<std::string> on_path = find_program(linker, "gcc");
  const std::string gcc =
      linker.request.lto.gcc_driver.empty() ? on_path.value_or("") : linker.request.lto.gcc_driver;
  if (gcc.empty()) fail("{} needs GCC to be compiled\n  install gcc", inputs[0].file->name);
  LtoCommand command{linker.request.lto.gcc_wrapper};
  if (command.tool.empty())
    command.tool = split(run_process({gcc, "-print-prog-name=lto-wrapper"}).output, "\n").at(0);
  std::string_view kind = linker.request.kind == OutputKind::pie ? "pie" : "exec";
  if (linker.shared()) kind = "dyn";
  if (partial) kind = "nolto-rel";  // weak definitions stay weak
  command.variables = {{"COLLECT_GCC", gcc},
                       {"COLLECT_GCC_OPTIONS", "'-flto-partition=one' '-frandom-seed=0'"}};
  command.words = {command.tool, "-fresolution=notes", fmt::format("-flinker-output={}", kind)};
  command.prints_outputs = true;
  command.notes = fmt::format("{}\n", inputs.size());
  for (size_t number = 0; number < inputs.size(); ++number) {
    const std::vector<LtoSymbol>& symbols = inputs[number].file->listed;
    command.words.push_back(input_name(number));
    command.notes += fmt::format("{} {}\n", input_name(number), symbols.size());
    for (size_t at = 0; at < symbols.size(); ++at)
      command.notes += fmt::format("{} {} {} {}\n", symbols[at].slot, symbols[at].table_id,
                                   gcc_resolution(symbols[at], inputs[number].resolutions[at]),
                                   symbols[at].name);
  }
  return command;
}

LtoCommand llvm_command(const Linker& linker, const std::vector<LtoInput>& inputs) {
  const std::optional<std::string> tool = find_llvm_tool(linker, "llvm-lto2", inputs);
  if (!tool) fail("{} needs llvm-lto2 to be compiled\n  install llvm", inputs[0].file->name);
  LtoCommand command{*tool, {*tool, "run", "-O2", "-relocation-model=pic", "-o", "out", "@notes"}};
  if (linker.request.gc_sections) command.notes = "-function-sections\n-data-sections\n";
  for (size_t number = 0; number < inputs.size(); ++number) {
    command.notes += input_name(number) + "\n";
    for (size_t at = 0; at < inputs[number].resolutions.size(); ++at) {
      const LtoResolution& resolution = inputs[number].resolutions[at];
      command.notes += fmt::format("-r={},", input_name(number));
      for (const char byte : inputs[number].file->listed[at].name) {
        if (std::string_view(" \t\"'\\").find(byte) != std::string_view::npos)
          command.notes += '\\';
        command.notes += byte;
      }
      command.notes +=
          fmt::format(",{}{}{}{}\n", resolution.prevails ? "p" : "", resolution.is_final ? "l" : "",
                      resolution.used_outside ? "x" : "", resolution.redefined ? "r" : "");
    }
  }
  return command;
}

LtoCommand clang_command(const Linker& linker, const std::vector<LtoInput>& inputs) {
  const std::optional<std::string> tool = find_llvm_tool(linker, "clang", inputs);
  if (!tool) fail("{} needs Clang to be compiled\n  install clang", inputs[0].file->name);
  return {*tool, {*tool, "-c", "-O2", "-fPIC", "-w", "-x", "ir", input_name(0), "-o", "out"}};
}

// The objects, each after its size.
std::string run_compiler(const LtoCommand& command, const std::vector<LtoInput>& inputs) {
  const ScratchFolder scratch;
  const std::string& folder = scratch.path();
  for (size_t number = 0; number < inputs.size(); ++number)
    replace_file(path_from(folder, input_name(number)), text_of(inputs[number].file->bytes));
  replace_file(folder + "/notes", command.notes);
  SpawnOptions options{.environment = own_variables(), .working_folder = folder};
  for (const auto& [name, value] : command.variables) set_in(*options.environment, name, value);
  set_in(*options.environment, "TMPDIR", ".");
  // This keeps the scratch folder's name out of the debug information.
  set_in(*options.environment, "PWD", "/proc/self/cwd");
  const Finished finished = run_process(command.words, options);
  if (finished.status != 0)
    fail("cannot compile {}{}:\n{}  rebuild it with this system's compiler, or without -flto",
         inputs[0].file->name, inputs.size() > 1 ? " and the other LTO objects" : "",
         finished.output);
  std::string bundle;
  for (const std::string& name :
       command.prints_outputs ? split(finished.output, "\n") : list_folder(folder)) {
    const std::string path = path_from(folder, name);
    if (command.prints_outputs ? !exists(path) : !name.starts_with("out") || name.ends_with(".txt"))
      continue;
    const std::string object = read_file(path);
    if (!object.empty()) bundle.append(record_text(uint64_t{object.size()})).append(object);
  }
  return bundle;
}

cache::DerivedKey key_of(const Linker& linker, const LtoCommand& command,
                         const std::vector<LtoInput>& inputs) {
  if (linker.request.log != nullptr) linker.request.log->note(InputKind::content, command.tool);
  const FileStamp tool = stamp_of(command.tool);
  cache::DerivedKey key("lto");
  key.add(tool.inode, tool.size, tool.changed_ns, join(command.words, " "), command.notes);
  for (const auto& [name, value] : command.variables) key.add(name, value);
  for (const LtoInput& input : inputs) key.add(digest_of(input.file->bytes));
  return key;
}

// The store only saves time, so trouble with it is a warning.
std::string stored_or_compiled(Linker& linker, const LtoCommand& command,
                               const std::vector<LtoInput>& inputs) {
  const cache::DerivedFiles store(linker.request.derived_folder());
  if (store.folder().empty()) return run_compiler(command, inputs);
  const cache::DerivedKey key = key_of(linker, command, inputs);
  if (std::optional<std::string> stored = store.find(key)) return std::move(*stored);
  std::string bundle = run_compiler(command, inputs);
  try {
    store.save(key, bundle);
  } catch (const Error& error) {
    linker.result.warnings.push_back(fmt::format("LTO code is not cached: {}", error.what()));
  }
  return bundle;
}

std::vector<Bytes> compile(Linker& linker, const LtoCommand& command,
                           const std::vector<LtoInput>& inputs) {
  Bytes bundle = bytes_of(linker.keep(stored_or_compiled(linker, command, inputs)));
  std::vector<Bytes> objects;
  while (!bundle.empty()) {
    objects.push_back(slice(bundle, 8, load<uint64_t>(bundle)));
    bundle = bundle.subspan(8 + objects.back().size());
  }
  return objects;
}

// What the link knows so far of the symbols that intermediate code mentions.
class LtoResolver {
 public:
  explicit LtoResolver(Linker& linker) : linker_(linker), rules_(linker) {
    for (const auto& library : linker.libraries) {
      for (const auto& reference : library->references) needed_.emplace(reference.symbol, false);
      for (const auto& offer : library->definitions) needed_.emplace(offer.symbol, false);
    }
    for (const Symbol* symbol : linker.roots)
      needed_[symbol] |= symbol->defined() && symbol->file == nullptr;
    for (const auto& [from, to] : linker.redirections) needed_[from] = needed_[to] = true;
  }

  LtoResolution resolve(const LtoFile& file, size_t index) const {
    const Symbol& symbol = *file.symbols[index];
    const auto needed = needed_.find(&symbol);
    const bool exported =
        !symbol.hidden() && rules_.versioned.match(symbol.name()) != VER_NDX_LOCAL &&
        (linker_.shared() || linker_.request.export_all || rules_.listed.match(symbol.name()));
    const bool in_lto =
        symbol.defined_here() && symbol.file != nullptr && symbol.file->elf_symbols.empty();
    return {.prevails = symbol.file == &file && symbol.index == index,
            .used_outside = symbol.in_object || exported || needed != needed_.end() ||
                            linker_.relocatable() || symbol.has_version_suffix,
            .is_final = in_lto && !linker_.relocatable() && (!linker_.shared() || symbol.hidden()),
            .redefined = needed != needed_.end() && needed->second,
            .in_lto = in_lto,
            .in_library = symbol.from_library(),
            .defined = symbol.defined()};
  }

 private:
  const Linker& linker_;
  ExportRules rules_;
  std::unordered_map<const Symbol*, bool> needed_;  // whether it is also redefined
};

}  // namespace

void add_lto_file(Linker& linker, LtoFile& file) {
  for (const LtoSymbol& listed : file.listed) {
    const VersionedName split(listed.name);
    const uint32_t index = file.symbols.size();
    Symbol& symbol = *file.symbols.emplace_back(&versioned_symbol(linker, split.name, split));
    restrict_visibility(symbol, listed.visibility);
    if (listed.defined) {
      define(
          linker, symbol,
          {&file, nullptr, 0, index, listed.weak || listed.common ? Rank::lto_weak : Rank::strong});
    } else if (!listed.weak) {
      want(linker, redirect(linker, symbol));
    }
  }
}

std::vector<Bytes> compile_together(Linker& linker, const std::vector<LtoFile*>& files) {
  const LtoResolver resolver(linker);
  std::vector<LtoInput> inputs;
  for (const LtoFile* file : files) {
    LtoInput& input = inputs.emplace_back(LtoInput{file});
    for (size_t index = 0; index < file->symbols.size(); ++index)
      input.resolutions.push_back(resolver.resolve(*file, index));
  }
  const bool gcc = files[0]->kind == FileKind::gcc_lto_object;
  return compile(
      linker,
      gcc ? gcc_command(linker, inputs, linker.relocatable()) : llvm_command(linker, inputs),
      inputs);
}

std::vector<Bytes> compile_alone(Linker& linker, LtoFile& file) {
  std::vector<LtoInput> inputs{{&file}};
  if (file.kind == FileKind::llvm_bitcode)
    return compile(linker, clang_command(linker, inputs), inputs);
  for (const LtoSymbol& symbol : file.listed)
    inputs[0].resolutions.push_back({.prevails = symbol.defined, .used_outside = true});
  return compile(linker, gcc_command(linker, inputs, true), inputs);
}

}  // namespace omos::linker
