// Runs the compiler on LTO objects, and keeps the result if nothing but they and the command made
// it.
#include "server/link/lto/compiler.h"

#include <unistd.h>

#include "base/digest.h"
#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"
#include "cache/derived.h"

namespace omos::linker {
namespace {

std::string with_folder(std::string_view text, std::string_view folder) {
  std::string full;
  for (const char byte : text) byte == LtoCommand::scratch_mark ? full += folder : full += byte;
  return full;
}

// The compiler's messages, and then the objects; each after its size.
void add_to_bundle(std::string& bundle, std::string_view item) {
  bundle.append(record_text(uint64_t{item.size()})).append(item);
}

std::string run_compiler(const Linker& linker, const LtoCommand& command,
                         const std::vector<LtoInput>& inputs, const std::string& scratch) {
  // Relative paths in options and in assembly count from the working folder, on which a logged
  // link must not depend.
  const bool is_logged = linker.request.log != nullptr;
  const std::string folder = is_logged ? "." : scratch;
  replace_file(scratch + "/notes",
               with_folder(command.notes, command.prints_outputs ? folder : response_word(folder)));
  const CapturedOutput printed;
  SpawnOptions options{.environment = own_variables(), .working_folder = is_logged ? scratch : ""};
  if (command.prints_outputs) options.descriptors = {{STDOUT_FILENO, printed.descriptor()}};
  for (const auto& [name, value] : command.variables) set_in(*options.environment, name, value);
  set_in(*options.environment, "TMPDIR", folder);
  if (is_logged)
    set_in(*options.environment, "PWD", "/proc/self/cwd");  // for the debug information
  std::vector<std::string> words = command.words;
  for (std::string& word : words) word = with_folder(word, folder);
  words.insert(words.end(), command.unkeyed_words.begin(), command.unkeyed_words.end());
  const Finished finished = run_process(words, options);
  if (finished.status != 0)
    fail(
        "cannot compile {}{}:\n{}  if it is from another compiler, rebuild it with this one or "
        "without -flto",
        inputs[0].file->name, inputs.size() > 1 ? " and the other LTO objects" : "",
        finished.output);
  std::string bundle;
  add_to_bundle(bundle, finished.output);
  for (const std::string& name :
       command.prints_outputs ? split(printed.text(), "\n") : list_folder(scratch)) {
    const std::string path = command.prints_outputs && !is_logged ? name : path_from(scratch, name);
    if (command.prints_outputs ? !exists(path) : !name.starts_with("out") || name.ends_with(".txt"))
      continue;
    if (const std::string object = read_file(path); !object.empty()) add_to_bundle(bundle, object);
  }
  return bundle;
}

cache::DerivedKey key_of(const Linker& linker, const LtoCommand& command,
                         const std::vector<LtoInput>& inputs) {
  cache::DerivedKey key("lto");
  for (const std::string& program : command.programs) {
    if (linker.request.log != nullptr) linker.request.log->note(InputKind::content, program);
    const FileStamp stamp = stamp_of(program);
    key.add(stamp.inode, stamp.size, stamp.changed_ns);
  }
  key.add(join(command.words, " "), command.notes, command.key);
  // The debug information names the working folder.
  if (linker.request.log == nullptr) key.add(real_path("."), variable("PWD"));
  for (const LtoInput& input : inputs) key.add(digest_of(input.file->bytes));
  return key;
}

// The store only saves time, so trouble with it is a warning.
std::string stored_or_compiled(Linker& linker, const LtoCommand& command,
                               const std::vector<LtoInput>& inputs) {
  const cache::DerivedFiles store(command.uses_other_files ? "" : linker.request.derived_folder());
  std::optional<cache::DerivedKey> key;
  if (!store.folder().empty()) key = key_of(linker, command, inputs);
  if (std::optional<std::string> stored = key ? store.find(*key) : std::nullopt)
    return std::move(*stored);
  // llvm-lto2 parts a resolution at its commas.
  const ScratchFolder scratch(temporary_folder().find(',') == std::string::npos ? temporary_folder()
                                                                                : "/tmp");
  for (size_t number = 0; number < inputs.size(); ++number)
    replace_file(with_folder(LtoCommand::input_path(number), scratch.path()),
                 text_of(inputs[number].file->bytes));
  for (const std::string& path :
       key ? included_files(linker, inputs, scratch.path()) : std::vector<std::string>()) {
    key.reset();
    if (linker.request.log == nullptr) break;
    if (!path.starts_with('/'))
      fail(
          "the assembly in {} reads a file whose absolute path is not known\n  name that file in "
          "full, or compile without -flto",
          inputs[0].file->name);
    linker.request.log->note(InputKind::content, path);
  }
  std::string bundle = run_compiler(linker, command, inputs, scratch.path());
  try {
    if (key) store.save(*key, bundle);
  } catch (const Error& error) {
    linker.result.warnings.push_back(fmt::format("LTO code is not cached: {}", error.what()));
  }
  return bundle;
}

}  // namespace

std::vector<Bytes> compile(Linker& linker, const LtoCommand& command,
                           const std::vector<LtoInput>& inputs) {
  Bytes bundle = bytes_of(linker.keep(stored_or_compiled(linker, command, inputs)));
  std::vector<Bytes> items;
  while (!bundle.empty()) {
    items.push_back(slice(bundle, 8, load<uint64_t>(bundle)));
    bundle = bundle.subspan(8 + items.back().size());
  }
  linker.result.compiler_messages += text_of(items.at(0));
  return {items.begin() + 1, items.end()};
}

}  // namespace omos::linker
