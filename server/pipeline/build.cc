// The pipeline, which turns a blueprint into an image. ProgramBuild::run lists its stages in order.
// Which passes run at each of them is up to the table in proto/passes.h.
#include "server/pipeline/build.h"
#include "cache/derived.h"

#include <algorithm>

#include "proto/pseudo_variables.h"
#include "server/eval/context.h"
#include "server/passes/pass_table.h"
#include "server/passes/split/split.h"
#include "server/pipeline/core_ranges.h"
#include "server/pipeline/eligibility.h"
#include "server/pipeline/layout.h"
#include "server/pipeline/manifest.h"
#include "server/pipeline/original_executable.h"
#include "server/pipeline/other_results.h"
#include "server/pipeline/placement.h"
#include "server/pipeline/plugin_set.h"
#include "server/pipeline/quick_image.h"
#include "server/pipeline/regions.h"
#include "server/pipeline/report.h"
#include "server/pipeline/sliding.h"

namespace omos {
namespace {

class ProgramBuild {
 public:
  ProgramBuild(const Program& program, const BuildRequest& request, ModuleFiles& files)
      : program_(program), request_(request), files_(files) {}

  BuiltImage run() {
    request_.progress("finding libraries");
    Plan plan(program_, find_files());
    state_.plan = &plan;
    choose_tier(plan);
    finish_step("files");

    request_.progress("capturing");
    const FilesStage files_stage{program_, plan, files_, derived_folder_, request_.output_folder};
    run_stage(files_stage);
    Capture capture = capture_split_or_whole(files_stage);
    Image& image = capture.image;
    carry_over(plan, image);
    if (quick_) quick_->choose_files(plan, files_, image);
    fill_original_debug_entry(image);
    state_.image = &image;
    finish_step("capture");

    request_.progress("binding and rewriting calls");
    run_stage(ImageStage{program_, image, capture, files_, request_.variables, request_.progress});

    request_.progress("writing regions");
    Layout layout = map_segments(capture);
    if (quick_) quick_->map_files(layout);
    state_.layout = &layout;
    finish_step("segments");
    run_stage(RegionsStage{plan, capture, layout});
    make_bss_anonymous(image, layout);
    simplify_layout(image, layout);
    finish_step("simplify");
    run_stage(MappingsStage{image, layout});
    return write_image(plan, capture, layout);
  }

 private:
  bool is_static() const { return subject_.interpreter == nullptr; }

  void finish_step(std::string_view name) const {
    if (request_.after_step) request_.after_step(name, state_);
  }

  template <typename Stage>
  void run_stage(const Stage& stage) const {
    run_passes(stage, is_static(), [&](const PassRow& row) { finish_step(row.name); });
  }

  BuiltImage write_image(const Plan& plan, const Capture& capture, Layout& layout) const {
    const Image& image = capture.image;
    const Sliding sliding(image, layout);
    BuiltImage built{.is_quick = quick_.has_value(),
                     .has_fixed_addresses = keeps_fixed_addresses(program_),
                     .plugin_key = image.plugin_key};
    built.regions = write_regions(image, layout, sliding.pointer_table(), request_.output_folder);
    built.identities = number_mapped_files(plan, built.regions.size(), layout);
    const auto manifest_for = [&](Layout& arranged) {
      if (!is_static()) choose_core_ranges(capture, arranged);
      return encode_manifest(program_, capture, arranged, built.identities);
    };
    Layout usual = sliding.layout_without_copy(layout);
    built.manifest = manifest_for(usual);
    if (sliding.has_copy() && built.regions.size() < launch::max_regions) {
      usual = sliding.layout_with_copy(layout, built.regions.size());
      records::CopyPlan copy_plan = sliding.copy_plan(layout);
      copy_plan.set_manifest(manifest_for(usual));
      built.copy_plan = copy_plan.SerializeAsString();
    }
    std::ranges::copy(identities_in(capture, plan), std::back_inserter(built.identities));
    built.report = report_image(program_, image, as_protected(usual));
    return built;
  }

  void choose_tier(Plan& plan) {
    const bool is_plain = !needs_full_image(program_);
    if (is_plain && is_small_program(plan)) return;
    if (is_plain && request_.may_be_quick)
      quick_.emplace(plan);
    else
      request_.before_long_work();
  }

  LoadedFiles find_files() {
    const ModuleFile& executable = open_executable(program_, files_);
    subject_ = {&executable, nullptr, program_.identity, request_.variables, request_.stack_limit};
    if (executable.elf->interpreter().empty()) return {&executable};
    subject_.interpreter = &open_interpreter(executable, files_);
    LoadedFiles loaded = list_loaded_files(subject_, files_);
    for (const ModuleFile* library : loaded.libraries) refuse_sanitizer_runtime(*library);
    return loaded;
  }

  Capture place_and_capture(Plan& plan) {
    make_blocks(program_, plan);
    finish_step("blocks");
    run_stage(PlacementStage{plan});
    const bool slides = !keeps_fixed_addresses(program_);
    const Bases bases = place_blocks(plan, placement_file(request_.state_folder));
    if (is_static())
      return capture_static_program({subject_.executable, bases.begin()->second}, slides);
    return capture_program(subject_, files_, plan.files.heap_size, bases, plan.split_area(),
                           slides);
  }

  // An unknown ld.so, or an IFUNC resolver that measures its library, may fail on split libraries.
  Capture capture_split_or_whole(const FilesStage& stage) {
    try {
      return place_and_capture(stage.plan);
    } catch (const SplitLoadFailure& failure) {
      undo_split(stage, failure.what());
    }
    return place_and_capture(stage.plan);
  }

  // Hands the image what was decided and recorded before it existed.
  void carry_over(const Plan& plan, Image& image) const {
    image.derived_folder = derived_folder_;
    std::map<std::string_view, ImageModule*> by_real_path;
    for (ImageModule& module : image.modules) by_real_path[module.real_path] = &module;
    for (const PlannedModule& planned : plan.modules) {
      const auto found = by_real_path.find(planned.file->real_path);
      if (found == by_real_path.end()) continue;
      ImageModule& module = *found->second;
      module.passes = planned.passes;
      module.counts = planned.counts;
      module.left_out = planned.left_out;
      module.why_mapped_from_file = planned.why_mapped_from_file;
      module.has_header_from_file = planned.has_header_from_file;
      if (const auto block = std::ranges::find(plan.blocks, &planned, &PlannedBlock::module);
          block != plan.blocks.end())
        module.huge_code = block->huge_code;
      if (!is_static()) note_switched_off(module);
    }
  }

  // Lists the original files that mappings use, and gives those mappings their index.
  std::vector<FileIdentity> number_mapped_files(const Plan& plan, size_t region_count,
                                                Layout& layout) const {
    std::vector<FileIdentity> files;
    for (const PlannedModule& module : plan.modules) {
      bool is_used = false;
      for (PlannedMapping& mapping : layout.mappings) {
        if (mapping.backing != Backing::file || mapping.module->real_path != module.file->real_path)
          continue;
        mapping.region = region_count + files.size();
        is_used = true;
      }
      if (is_used)
        files.push_back({path_from(request_.working_folder, module.file->path),
                         {files.size() * sizeof(launch::MappedFile)},
                         module.file->stamp.device,
                         module.file->stamp.inode});
    }
    return files;
  }

  std::vector<FileIdentity> identities_in(const Capture& capture, const Plan& plan) const {
    std::vector<FileIdentity> identities;
    for (const IdentityWords& words : capture.identities) {
      const auto module = std::ranges::find_if(plan.modules, [&](const PlannedModule& candidate) {
        const FileStamp& stamp = candidate.file->stamp;
        return stamp.device == words.device && stamp.inode == words.inode;
      });
      if (module == plan.modules.end())
        refuse(Reason::unexplained, "ld.so keeps the identity of a file that it did not load");
      identities.push_back({path_from(request_.working_folder, module->file->path), words.address,
                            words.device, words.inode});
    }
    return identities;
  }

  const Program& program_;
  const BuildRequest& request_;
  ModuleFiles& files_;
  std::string derived_folder_ = cache::DerivedFiles::folder_in(request_.state_folder);
  CaptureSubject subject_;
  BuildState state_;
  std::optional<QuickImage> quick_;
};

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
  const std::string derived_folder = cache::DerivedFiles::folder_in(request.state_folder);
  InputLog inputs(derived_folder);
  std::optional<ModuleFiles> files;
  try {
    request.progress("evaluating");
    make_folders(derived_folder);
    const Evaluation evaluation{request.working_folder, request.variables, derived_folder, &inputs,
                                request.progress};
    if (const std::string set = evaluation.variable(launch::plugin_set_variable); !set.empty()) {
      files.emplace(std::map<std::string, std::string>(), request.working_folder, inputs);
      result.image = build_plugin_set(set, request, *files, inputs);
    } else if (const std::string view = evaluation.variable(launch::plugin_view_variable);
               !view.empty()) {
      result.image = plugin_view_image(view, request.file, evaluation);
    } else if (asks_for_loadable(evaluation)) {
      const Loadable loadable = evaluate_loadable(request.file, evaluation);
      result.warnings = loadable.warnings;
      result.image = loadable_image(loadable, request.output_folder);
    } else {
      const Program program = evaluate_program(request.file, evaluation);
      result.warnings = program.warnings;
      result.compiler_warnings = program.compiler_warnings;
      result.is_relinkable = program.is_relinkable;
      if (!program.changes_behaviour && !program.name.empty()) {
        result.fallback_executable = program.executable;
        result.fallback_name = program.name;
      }
      files.emplace(program.views, request.working_folder, inputs);
      result.image = ProgramBuild(program, request, *files).run();
    }
  } catch (const SeveralPrograms& several) {
    if (!several.is_expected) result.warnings = {several.what()};
    result.image = program_list_image(several.names);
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
