// A link that stays in memory, so that a changed object costs only its own work. Its output behaves
// as that of link() does, but has room to grow, and its bytes depend on the patches that it has
// had.
#pragma once

#include "base/fd.h"
#include "server/link/link.h"

namespace omos {

// The changes need a new link. The message reads well after "since".
struct CannotPatch : std::runtime_error {
  using runtime_error::runtime_error;
};

struct ChangedInput {
  std::string path;  // by which the link has read it
  Bytes contents;    // need last only for the call
};

struct FileExtent {
  uint64_t start = 0;
  uint64_t end = 0;
};

class PatchableLink {
 public:
  // Links an executable without a script, versions or --wrap. Throws as link() does.
  explicit PatchableLink(LinkRequest request);
  ~PatchableLink();

  const LinkRequest& request() const;
  bool has_read(const std::string& path) const;
  bool defines(std::string_view name) const;
  // Whether the program may ask ld.so about its own folder, as by dlopen("$ORIGIN/x.so").
  bool may_use_origin();
  // Makes the indices that the first patch would otherwise make.
  void prepare();

  // Brings the file `output`, which is as this link last left it, up to date. It reads that file,
  // and then writes to the one that `open_target` gives: the same, or a copy. Returns where it
  // wrote. After CannotPatch, nothing has been written.
  std::vector<FileExtent> patch(const std::vector<ChangedInput>& changes, const std::string& output,
                                const std::function<Fd()>& open_target);
  // False once a patch has been given up half way, or an input that is mapped has changed. Changes
  // that a new link would refuse, such as a call of an undefined function, leave it true.
  bool is_usable() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace omos
