// Passes that users write: (pass FILE [ARGS] M).
//
// Operators change which definition a name is bound to, and nothing else. A plugin pass can change
// any byte of the relocated program. It is a shared library, written against omos-pass.h, and runs
// in a child of the build worker, so that it cannot damage the image except through checked calls.
//
// This file checks each library, runs it, and keeps the later passes from contradicting it.
#include <cstdlib>

#include "server/elf/library_search.h"
#include "server/passes/plugins/image_editor.h"
#include "server/passes/plugins/pass_process.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

// dlopen would say less about these faults, and would not tell which files it looked for.
void check_library(const std::string& library, ModuleFiles& files) {
  const ElfProbe probe = ElfModule::probe(library);
  constexpr std::string_view advice = "a pass is a shared library, or a C or C++ source file";
  if (probe.kind != ElfKind::module) fail("{}; {}", probe.problem, advice);
  const ElfModule elf(library);
  if (probe.type == ET_EXEC || (elf.dynamic_value(DT_FLAGS_1).value_or(0) & DF_1_PIE) != 0)
    fail("it is a program; {}", advice);
  InputLog looked_at;
  const std::vector<FoundLibrary> needed =
      find_dependencies(elf, {.library_path = variable("LD_LIBRARY_PATH")}, looked_at);
  for (const Input& input : looked_at.all()) files.note(input.kind, input.path);
  for (const FoundLibrary& found : needed)
    if (found.path.empty()) fail("it needs {}, which the daemon cannot find", found.name);
}

void switch_off(ImageModule& module, Pass pass, const std::string& reason) {
  if (module.passes.has(pass)) module.leave_out(pass, reason);
  module.passes.set(pass, false);
}

void protect_changes(Image& image, const ImageEditor& editor, const std::string& name) {
  const std::string reason = fmt::format("the pass {} changed ", name);
  for (ImageModule& module : image.modules) {
    // It finds instructions in the file, so it knows neither new code nor new jumps into old code.
    if (editor.changed_code().contains(&module))
      switch_off(module, Pass::direct_calls, reason + "its code");
    // It takes the functions that a routine calls, such as __cxa_finalize, to be unchanged.
    if (!editor.changed_code().empty()) switch_off(module, Pass::skip_empty, reason + "code");
    // Early constructors run in the captured processes, which do not have the changes.
    if (editor.has_written()) switch_off(module, Pass::preinit, reason + "the program");
  }
}

}  // namespace

void run_plugin_passes(const ImageStage& stage) {
  for (const PluginPass& pass : stage.program.plugin_passes) {
    stage.progress("running the pass " + pass.name);
    ImageEditor editor(stage.image, pass.modules);
    try {
      check_library(pass.library, stage.files);
      run_in_child(pass, editor, stage.files);
    } catch (const Error& error) {
      throw Error(error.status(),
                  fmt::format("{}: pass {}: {}", pass.place, pass.name, error.what()),
                  error.number());
    }
    protect_changes(stage.image, editor, pass.name);
  }
  if (!stage.program.plugin_passes.empty()) stage.progress("finishing the image");
}

}  // namespace omos
