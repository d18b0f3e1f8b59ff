// The pipeline: evaluate, survey, place, capture, transform, lay out, write.
#include "server/pipeline/build.h"

#include <algorithm>

#include "server/eval/context.h"
#include "server/image/refusal.h"
#include "server/passes/passes.h"
#include "server/passes/preinit/preinit.h"
#include "server/pipeline/eligibility.h"
#include "server/pipeline/manifest.h"
#include "server/pipeline/other_results.h"
#include "server/pipeline/regions.h"
#include "server/pipeline/report.h"
#include "server/pipeline/sharing.h"

namespace omos {
namespace {

std::vector<FileIdentity> identify(const Capture& capture, const Survey& survey,
                                   const std::string& working_folder) {
  std::vector<FileIdentity> identities;
  for (const IdentityWords& words : capture.identities) {
    const auto file = std::find_if(
        survey.modules.begin(), survey.modules.end(), [&](const ModuleFile* candidate) {
          return candidate->stamp.device == words.device && candidate->stamp.inode == words.inode;
        });
    if (file == survey.modules.end())
      refuse(Reason::unexplained, "ld.so keeps the identity of a file that it did not load");
    identities.push_back(
        {path_from(working_folder, (*file)->path), words.address, words.device, words.inode});
  }
  return identities;
}

BuiltImage build_program(const Program& program, const BuildRequest& request, ModuleFiles& files) {
  request.progress("finding libraries");
  const ModuleFile& executable = open_executable(program, files);
  const bool is_static = executable.elf->interpreter().empty();
  const CaptureSubject subject{&executable,
                               is_static ? nullptr : &open_interpreter(executable, files),
                               program.identity, request.variables, request.stack_limit};
  const Survey survey = is_static ? Survey{{&executable}} : survey_program(subject, files);
  for (const ModuleFile* module : survey.modules) refuse_sanitizer_runtime(*module);

  request.progress("capturing");
  Joining joining(program, survey, request.state_folder + "/derived");
  Placement placement;
  const auto place_and_capture = [&] {
    placement = place_modules(program, survey, subject.interpreter, joining,
                              request.state_folder + "/placement");
    return is_static ? capture_static_program({&executable, placement.bases.at(&executable)})
                     : capture_program(subject, files, survey, placement.bases, placement.joined);
  };
  Capture capture = joining.capture_or_abandon(files, request.output_folder, place_and_capture);
  Image& image = capture.image;
  image.binds_now = !modules::variable_of({.variables = request.variables}, "LD_BIND_NOW").empty();
  image.derived_folder = request.state_folder + "/derived";
  for (ImageModule& module : image.modules) {
    module.switches = switches_for(program, module.real_path);
    joining.describe(module);
  }
  choose_shared_code(image, program, placement);

  request.progress("binding and rewriting calls");
  if (!is_static) run_passes(image);
  if (!is_static) run_constructors_early(capture, files, request.variables);

  request.progress("writing regions");
  Layout layout = lay_out(capture, placement);
  share_relro(image, layout);
  std::vector<BuiltRegion> regions = write_regions(image, layout, request.output_folder);
  return {encode_manifest(program, capture, layout), std::move(regions),
          identify(capture, survey, request.working_folder), report_image(program, image, layout)};
}

void record_failure(BuildResult& result, const Error& error) {
  result.status = error.status();
  result.message = error.what();
  result.error_number = error.number();
  // Status::failed is trouble with this machine, which may pass; the rest lies with the input.
  result.reason = error.status() == Status::failed ? Reason::build_failed : Reason::unsupported;
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) result.reason = refusal->reason();
}

}  // namespace

BuildResult build_image(const BuildRequest& request) {
  BuildResult result;
  const std::string derived_folder = request.state_folder + "/derived";
  InputLog inputs(derived_folder);
  std::optional<ModuleFiles> files;
  try {
    request.progress("evaluating");
    make_folders(derived_folder);
    const Evaluation evaluation{request.working_folder, request.variables, derived_folder, &inputs};
    if (asks_for_loadable(evaluation)) {
      const Loadable loadable = evaluate_loadable(request.file, evaluation);
      result.warnings = loadable.warnings;
      result.image = loadable_image(loadable, request.output_folder);
    } else {
      const Program program = evaluate_program(request.file, evaluation);
      result.warnings = program.warnings;
      if (!program.changes_behaviour && !program.name.empty()) {
        result.fallback_executable = program.executable;
        result.fallback_name = program.name;
      }
      files.emplace(program.views, request.working_folder, inputs);
      result.image = build_program(program, request, *files);
    }
  } catch (const SeveralPrograms& several) {
    if (!several.is_expected) result.warnings = {several.what()};
    result.image = menu_image(several.names);
  } catch (const Error& error) {
    record_failure(result, error);
  } catch (const std::exception& error) {
    record_failure(result, Error(Status::failed, error.what()));
  }
  result.inputs = inputs.all();
  result.depends_on_working_folder = (files && files->used_working_folder()) ||
                                     modules::has_relative_root({.variables = request.variables});
  return result;
}

}  // namespace omos
