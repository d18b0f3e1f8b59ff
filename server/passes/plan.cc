// Reads a blueprint's switches into the passes that are on for each module.
#include "server/passes/plan.h"

#include <algorithm>

namespace omos {

bool is_specialized(const Program& program, std::string_view kind, const std::string& real_path) {
  return std::ranges::any_of(program.specializations, [&](const Specialization& each) {
    return each.kind == kind && (each.modules.empty() || each.modules.contains(real_path));
  });
}

bool asks_to_share(const Program& program, const std::string& real_path) {
  return is_specialized(program, "lib-constrained", real_path) ||
         is_specialized(program, "multiplex", real_path) || program.constraints.contains(real_path);
}

PassSet passes_for(const Program& program, const std::string& real_path) {
  PassSet passes;
  for (const PassRow& row : pass_rows)
    if (!row.switch_name.empty() && is_specialized(program, row.switch_name, real_path))
      passes.set(row.id, !row.is_on_by_default);
  return passes;
}

Plan::Plan(const Program& program, const LoadedFiles& files) : files(files) {
  const auto add = [&](const ModuleFile* file) {
    modules.push_back({file, passes_for(program, file->real_path)});
  };
  if (files.executable != nullptr) add(files.executable);  // a set of plugins has none
  if (files.interpreter != nullptr) add(files.interpreter);
  for (const ModuleFile* library : files.libraries) add(library);
}

const PlannedBlock* Plan::split_block() const {
  return !blocks.empty() && blocks.back().module == nullptr ? &blocks.back() : nullptr;
}

SplitArea Plan::split_area() const {
  const PlannedBlock* block = split_block();
  if (block == nullptr) return {};
  const Address relro = block->start + split.code_size;
  const Address data = relro + split.relro_size;
  return {{block->start, relro},
          {relro, data},
          {data, block->start + split.size},
          {relro, relro + split.table_size}};
}

}  // namespace omos
