// The job that this process is in, as its environment says (proto/job.h).
#pragma once

#include "bootstrap-loader/process.h"
#include "proto/job.h"
#include "proto/runtime_state.h"

namespace omos::bare {

class JobSettings {
 public:
  explicit JobSettings(const Process& process);

  explicit operator bool() const { return !text_.empty(); }
  Text text() const { return text_; }
  bool changes_behaviour() const { return text_.starts_with(job::mode_changed); }
  bool is_profile() const { return text_.starts_with(job::mode_profile); }
  // Empty if there is none.
  const char* value(Text name) const { return unescaped(job::setting(text_, name)); }
  static const char* unescaped(Text spelled);

  // `relative` as seen from the folder of the job's audit module.
  const char* beside_module(Text relative) const;
  // Null outside a job.
  const launch::JobCopy* copy() const;

 private:
  const char* audit_entry_ = nullptr;
  Text text_;
};

}  // namespace omos::bare
