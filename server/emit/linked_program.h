// A program of objects that is being edited. Building its image takes many times as long as linking
// it, so it runs from an ordinary file, which this keeps up to date with as little work as is
// exact: none, a patch of the changed objects, or a new evaluation and then a patch or a new link.
#pragma once

#include <set>

#include "cache/watched_inputs.h"
#include "server/emit/linked_files.h"
#include "server/emit/program.h"
#include "server/eval/compilation_memo.h"
#include "server/link/patchable_link.h"

namespace omos {

struct Relink {
  enum class Kind {
    unchanged,
    patched,
    linked,
    needs_image,         // for now; building that also reports what is wrong with the link
    always_needs_image,  // as long as its blueprint is like this
  };
  Kind kind = Kind::unchanged;
  std::string file;
  std::string cause;  // why it was not patched; reads well after "since"
  std::optional<CompilerWarnings> compiler_warnings;  // unless they are as before
};

class LinkedProgram {
 public:
  // `evaluation` is given a log of its own. The files go into `folder`.
  LinkedProgram(std::string blueprint, Evaluation evaluation, const std::string& folder);

  // The result holds every change that was made before the call. Unless `may_overwrite`, a launch
  // may be about to execute an earlier result. After an Error, the next call is as fast as ever.
  Relink update(bool may_overwrite);
  // Does what could wait until the result was passed on.
  void tidy();
  bool has_coverage_notes() const { return compilations_.has_coverage_notes(); }

 private:
  bool note_changes();
  bool bring_up_to_date();
  void evaluate_and_link();
  bool try_patch_for(const LinkRequest& request);
  void link_afresh(LinkRequest request);
  bool is_same_link(LinkRequest request) const;
  bool try_patch(const std::map<std::string, std::string>& paths);
  bool is_worth_copying(const std::string& path, uint64_t size);

  std::string blueprint_;
  cache::WatchedInputs inputs_;
  CompilationMemo compilations_;
  Evaluation evaluation_;
  LinkedFiles files_;
  bool may_overwrite_ = false;
  Relink result_;  // of the update under way

  std::unique_ptr<PatchableLink> link_;
  std::unique_ptr<PatchableLink> replaced_link_;  // until tidy(), since freeing it takes time
  bool is_link_new_ = false;
  // Of the last request's inputs. A compiled one gets another with each edit.
  std::vector<std::string> linked_paths_;
  uint64_t copied_bytes_ = 0;

  bool needs_evaluation_ = true;
  bool has_tried_patch_ = false;   // for the changes that are known
  bool only_merges_ = false;       // so its evaluation does not look into objects
  std::set<std::string> pending_;  // inputs of the link that have changed since it read them
  std::set<std::string> edited_;   // all that ever have
};

}  // namespace omos
