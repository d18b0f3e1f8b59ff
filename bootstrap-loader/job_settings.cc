// Finds and reads the job's two variables.
#include "bootstrap-loader/job_settings.h"

#include "bootstrap-loader/arena.h"

namespace omos::bare {

JobSettings::JobSettings(const Process& process) {
  const Text text = process.variable(job::settings_variable);
  if (!text.starts_with("1,")) return;
  for (const char** entry = process.environment; *entry; ++entry)
    if (job::is_own_audit_entry(*entry)) {
      audit_entry_ = *entry;
      text_ = text;
    }
}

const char* JobSettings::unescaped(Text spelled) {
  const auto digit = [&](size_t index) { return spelled[index] % 16 + (spelled[index] > '9') * 9; };
  char* const value = allocate(spelled.size() + 1);
  char* end = value;
  for (size_t index = 0; index < spelled.size(); ++index) {
    const bool is_escape = spelled[index] == '%' && index + 2 < spelled.size();
    *end++ =
        is_escape ? static_cast<char>(digit(index + 1) * 16 + digit(index + 2)) : spelled[index];
    if (is_escape) index += 2;
  }
  *end = 0;
  return value;
}

const char* JobSettings::beside_module(Text relative) const {
  const Text path = audit_entry_ + sizeof job::audit_variable;
  return join({before(path, path.rfind('$')), relative});
}

const launch::JobCopy* JobSettings::copy() const {
  if (text_.empty()) return nullptr;
  auto* const copy = reinterpret_cast<launch::JobCopy*>(allocate(sizeof(launch::JobCopy)));
  *copy = {join({audit_entry_}), join({text_.data() - sizeof job::settings_variable}),
           beside_module("libomos-audit.so"), beside_module("../../bin/omos"), changes_behaviour()};
  return copy;
}

}  // namespace omos::bare
