// One log holds the inputs of all evaluations and links so far, and says which have changed.
#include "server/emit/linked_program.h"

#include <algorithm>

#include "server/emit/emitter.h"
#include "server/emit/stored_link.h"
#include "server/eval/context.h"

// script_identity.c, as an object.
extern "C" const char script_identity[];
extern "C" const unsigned long script_identity_size;

namespace omos {
namespace {

using namespace modules;

constexpr int max_rounds = 40;  // while inputs keep changing
constexpr uint64_t max_copied_bytes = 64 << 20;

// After the archives, which must still be searched for the functions that it defines.
void add_script_identity(LinkRequest& request, const std::string& blueprint,
                         const cache::DerivedFiles& store) {
  std::string object(script_identity, script_identity_size);
  object.replace(object.find("@blueprint@"), blueprint.size() + 1, blueprint + '\0');
  request.inputs.insert(std::ranges::find_if(request.inputs, ends_the_link),
                        {.path = store.add(object, "o")});
}

// ld.so knows where the file really lies, and script_identity.c needs libc's dlsym.
bool can_pass_for_its_blueprint(PatchableLink& link) {
  return !link.may_use_origin() && (link.request().is_static || !link.defines("dlsym"));
}

}  // namespace

LinkedProgram::LinkedProgram(std::string blueprint, Evaluation evaluation,
                             const std::string& folder)
    : blueprint_(std::move(blueprint)),
      inputs_(evaluation.derived_folder),
      evaluation_(std::move(evaluation)),
      files_(folder, name_of(blueprint_)) {
  evaluation_.inputs = &inputs_;
  evaluation_.memo = &compilations_;
}

bool LinkedProgram::note_changes() {
  const std::vector<std::string> changed = inputs_.refresh();
  needs_evaluation_ |= compilations_.forget(changed);
  for (const std::string& path : changed) {
    const bool is_linked = link_ && link_->has_read(path);
    if (is_linked) pending_.insert(path);
    edited_.insert(path);
    needs_evaluation_ |= !is_linked || !only_merges_;
  }
  return !changed.empty();
}

// What was made from a file that changed meanwhile may hold half of each version. So may an error.
Relink LinkedProgram::update(bool may_overwrite) {
  may_overwrite_ = may_overwrite;
  result_ = {};
  note_changes();
  for (int round = 0; round < max_rounds; ++round) {
    const std::set<std::string> read = pending_;
    const auto is_as_noted = [&](const std::string& path) {
      return stamp_of(path) == inputs_.note(InputKind::content, path).stamp;
    };
    bool has_evaluated = false;
    try {
      has_evaluated = bring_up_to_date();
    } catch (const Error&) {
      if (note_changes()) continue;
      throw;
    }
    const bool is_settled = !has_evaluated && std::ranges::all_of(read, is_as_noted);
    if (!is_settled && note_changes()) continue;
    if (result_.kind <= Relink::Kind::linked && !can_pass_for_its_blueprint(*link_))
      result_.kind = Relink::Kind::needs_image;
    result_.file = files_.latest();
    return result_;
  }
  throw Error(Status::failed, "the inputs of " + blueprint_ + " keep changing");
}

// Returns whether that took an evaluation.
bool LinkedProgram::bring_up_to_date() {
  if (!files_.is_intact() || (link_ && !link_->is_usable())) {
    link_.reset();
    needs_evaluation_ = true;
  }
  if (result_.kind > Relink::Kind::linked) result_ = {};
  has_tried_patch_ = false;
  if (!needs_evaluation_ && try_patch({})) return false;
  needs_evaluation_ = true;
  evaluate_and_link();
  needs_evaluation_ = result_.kind > Relink::Kind::linked;
  return true;
}

void LinkedProgram::evaluate_and_link() {
  const Relink::Kind kind = std::exchange(result_.kind, Relink::Kind::always_needs_image);
  const NodePtr graph = graph_of(blueprint_, evaluation_);
  if (!suits_linked_file(*graph, evaluation_)) return;
  only_merges_ = only_merges(*graph);
  Evaluator evaluator(evaluation_);
  Module module = evaluator.evaluate(*graph);
  evaluator.store().add_needed(module);
  Emitter emitter(std::move(module), *graph, evaluator);
  if (!emitter.makes_one_file()) return;
  result_.kind = kind;
  result_.compiler_warnings = evaluator.compiler_warnings();
  try {
    emitter.link_program([&](LinkRequest request) {
      if (!request.is_static)
        add_script_identity(request, real_path(blueprint_),
                            cache::DerivedFiles(evaluation_.derived_folder));
      std::vector<std::string> paths;
      paths.reserve(request.inputs.size());
      for (const LinkInput& input : request.inputs) paths.push_back(input.path);
      if (!try_patch_for(request)) link_afresh(std::move(request));
      linked_paths_ = std::move(paths);
    });
  } catch (const LayoutError&) {
    result_.kind = Relink::Kind::needs_image;
  }
}

// Apart from the objects that were compiled for it, and from whether it came out as a PIE.
bool LinkedProgram::is_same_link(LinkRequest request) const {
  const LinkRequest& last = link_->request();
  if (request.inputs.size() != last.inputs.size()) return false;
  const cache::DerivedFiles store(evaluation_.derived_folder);
  for (size_t at = 0; at < last.inputs.size(); ++at) {
    const std::string& path = last.inputs[at].path;
    if (request.inputs[at].path == linked_paths_[at] ||
        (store.holds(path) && store.holds(request.inputs[at].path) &&
         std::ranges::count(last.inputs, path, &LinkInput::path) == 1))
      request.inputs[at].path = path;
    else
      return false;
  }
  request.kind = last.kind;
  return key_of(request, "").file_name() == key_of(last, "").file_name();
}

bool LinkedProgram::try_patch_for(const LinkRequest& request) {
  if (has_tried_patch_) return false;
  if (!link_ || !is_same_link(request)) {
    result_.cause = link_ ? "its modules have changed" : "there was no link to patch";
    return false;
  }
  std::map<std::string, std::string> recompiled;
  for (size_t at = 0; at < request.inputs.size(); ++at)
    if (const std::string& path = request.inputs[at].path; path != linked_paths_[at])
      recompiled[link_->request().inputs[at].path] = path;
  return try_patch(recompiled);
}

void LinkedProgram::link_afresh(LinkRequest request) {
  if (evaluation_.progress) evaluation_.progress("linking");
  request.output = files_.next_path();
  request.log = &inputs_;
  request.derived_folder = [this] { return evaluation_.derived_folder; };
  request.copies_input = [this](const std::string& path, uint64_t size) {
    return is_worth_copying(path, size);
  };
  copied_bytes_ = 0;
  replaced_link_ = std::exchange(link_, std::make_unique<PatchableLink>(std::move(request)));
  files_.note_link(link_->request().output);
  pending_.clear();
  is_link_new_ = true;
  result_.kind = Relink::Kind::linked;
}

// A patch needs the object as it was, so an input that is overwritten while it is only mapped
// takes a new link. From then on it is copied.
bool LinkedProgram::is_worth_copying(const std::string& path, uint64_t size) {
  if (edited_.contains(path) || folder_of(path) == evaluation_.derived_folder) return true;
  if (path.starts_with("/usr/") || path.starts_with("/lib/") ||
      copied_bytes_ + size > max_copied_bytes)
    return false;
  copied_bytes_ += size;
  return true;
}

// `paths` says where some of the link's inputs are to be found now.
bool LinkedProgram::try_patch(const std::map<std::string, std::string>& paths) {
  has_tried_patch_ = true;
  std::vector<MappedFile> files;
  std::vector<ChangedInput> changes;
  try {
    for (const std::string& path : pending_)
      changes.push_back({path, files.emplace_back(path).bytes()});
    for (const auto& [path, now] : paths)
      changes.push_back({path, files.emplace_back(now).bytes()});
  } catch (const Error& error) {
    result_.cause = error.what();
    return false;
  }
  if (changes.empty()) return true;
  std::vector<FileExtent> written;
  try {
    written = link_->patch(changes, files_.latest(),
                           [&] { return files_.open_for_patch(may_overwrite_); });
  } catch (const CannotPatch& refusal) {
    result_.cause = refusal.what();
    return false;
  }
  pending_.clear();
  if (written.empty()) return true;
  files_.note_patch(written);
  result_.kind = std::max(result_.kind, Relink::Kind::patched);
  return true;
}

void LinkedProgram::tidy() {
  if (std::exchange(is_link_new_, false) && link_ && pending_.empty()) link_->prepare();
  replaced_link_.reset();
  if (may_overwrite_) files_.tidy();
}

}  // namespace omos
