// Checks each pass's library, runs it, and keeps the later passes from contradicting it.
#include "server/passes/plugins/plugins.h"

#include <cstdlib>

#include "server/elf/library_search.h"
#include "server/passes/plugins/image_editor.h"
#include "server/passes/plugins/pass_process.h"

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
  const char* library_path = std::getenv("LD_LIBRARY_PATH");
  InputLog looked_at;
  const std::vector<FoundLibrary> needed = find_dependencies(
      elf, {.library_path = library_path != nullptr ? library_path : ""}, looked_at);
  for (const Input& input : looked_at.all()) files.note(input.kind, input.path);
  for (const FoundLibrary& found : needed)
    if (found.path.empty()) fail("it needs {}, which the daemon cannot find", found.name);
}

void switch_off(ImageModule& module, const std::string& pass, const std::string& reason) {
  if (module.switches.insert("no-" + pass).second) module.left_out[pass] = reason;
}

void protect_changes(Image& image, const ImageEditor& editor, const std::string& name) {
  const std::string reason = fmt::format("the pass {} changed ", name);
  for (ImageModule& module : image.modules) {
    // It finds instructions in the file, so it knows neither new code nor new jumps into old code.
    if (editor.changed_code().contains(&module))
      switch_off(module, "direct-calls", reason + "its code");
    // It takes the functions that a routine calls, such as __cxa_finalize, to be unchanged.
    if (!editor.changed_code().empty()) switch_off(module, "skip-empty", reason + "code");
    // Early constructors run in the captured processes, which do not have the changes.
    if (editor.has_written() && module.switches.erase("preinit") != 0)
      module.left_out["preinit"] = reason + "the program";
  }
}

}  // namespace

void run_plugin_passes(Image& image, const Program& program,
                       const std::function<void(std::string_view stage)>& progress,
                       ModuleFiles& files) {
  for (const PluginPass& pass : program.plugin_passes) {
    progress("running the pass " + pass.name);
    ImageEditor editor(image, pass.modules);
    try {
      check_library(pass.library, files);
      run_in_child(pass, editor, files);
    } catch (const Error& error) {
      throw Error(error.status(),
                  fmt::format("{}: pass {}: {}", pass.place, pass.name, error.what()),
                  error.number());
    }
    protect_changes(image, editor, pass.name);
  }
  if (!program.plugin_passes.empty()) progress("finishing the image");
}

}  // namespace omos
