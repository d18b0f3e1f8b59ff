// A link's key is its request, in which the operands' values are spelled out. What the linker then
// reads counts by identity, since hashing a large archive would cost as much as linking it.
#include "server/emit/stored_link.h"

#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

void add_inputs(cache::DerivedKey& key, const std::vector<LinkInput>& inputs) {
  std::map<const RoutineOrder*, size_t> orders{{nullptr, 0}};  // most inputs share one
  for (const LinkInput& input : inputs) {
    const auto [order, is_new] = orders.emplace(input.routine_order.get(), orders.size());
    if (is_new)
      for (const auto& [routine, rank] : *input.routine_order) key.add("rank", routine, rank);
    // A shared library goes by the path through which a blueprint first met it, which varies.
    const std::string path = input.needed_name.empty() ? input.path : real_path(input.path);
    key.add("input", path, input.whole_archive, input.as_needed, input.needed_name,
            input.initializer_group.value_or(SIZE_MAX), input.monitored, order->second);
    if (input.renaming) dynamic_cast<const PartNames&>(*input.renaming).add_to(key);
  }
}

cache::ReadKind read_kind_of(InputKind kind) {
  if (kind == InputKind::content) return cache::ReadKind::identity;
  return kind == InputKind::presence ? cache::ReadKind::presence : cache::ReadKind::location;
}

struct LinkRun {
  std::vector<std::string> warnings;
  std::vector<cache::Read> reads;  // outside the store
};

// Links again if an input changed meanwhile, since the linker maps its files and may have seen both
// versions of it.
LinkRun run_linker(LinkRequest request, const Evaluation& evaluation, int runs_left = 40) {
  const cache::DerivedFiles store(evaluation.derived_folder);
  InputLog log(store.folder());
  request.log = &log;
  request.derived_folder = [&] { return store.folder(); };
  LinkRun run;
  std::string changed;
  const auto note_reads = [&] {
    for (const Input& input : log.all()) {
      if (store.holds(input.path)) continue;
      evaluation.inputs->note(input.kind, input.path);
      run.reads.push_back({read_kind_of(input.kind), input.path});
      if (input.kind == InputKind::content && stamp_of(input.path) != input.stamp)
        changed = input.path;
    }
  };
  if (evaluation.progress) evaluation.progress("linking");
  try {
    run.warnings = link(request).warnings;
  } catch (const Error&) {
    note_reads();  // the failure holds as long as they do
    throw;
  }
  note_reads();
  if (changed.empty()) return run;
  if (runs_left == 1) throw Error(Status::failed, changed + " keeps changing while it is linked");
  return run_linker(std::move(request), evaluation, runs_left - 1);
}

}  // namespace

std::vector<VisibleName> PartNames::definition(std::string_view name) const {
  const auto visible = [&](const std::string& shown) {
    return VisibleName{.name = shown, .hidden = !exports_private_names_ && is_private(shown)};
  };
  const auto changed = bindings_.find(name);
  if (changed == bindings_.end()) return {visible(std::string(name))};
  std::vector<VisibleName> names;
  names.reserve(changed->second.names.size());
  for (const Alias& alias : changed->second.names) names.push_back(visible(alias.name));
  return names;
}

std::string PartNames::reference(std::string_view name) const {
  const auto changed = bindings_.find(name);
  return changed == bindings_.end() ? std::string(name) : changed->second.reference;
}

void PartNames::add_to(cache::DerivedKey& key) const {
  key.add("names", exports_private_names_, bindings_.size());
  for (const auto& [symbol, binding] : bindings_) {
    key.add(symbol, binding.reference, binding.names.size());
    for (const Alias& alias : binding.names) key.add(alias.name);
  }
}

// Holds each field that this folder ever sets. The others have their defaults.
cache::DerivedKey key_of(const LinkRequest& request, std::string_view suffix) {
  cache::DerivedKey key("link");
  key.add(suffix, static_cast<int>(request.kind), request.is_static, request.gc_sections,
          request.export_all, static_cast<int>(request.symbolic), request.interpreter,
          request.entry, request.allow_undefined.has_value(),
          request.allow_undefined.value_or(false), request.copy_relocations, request.soname,
          request.soname_as_version, request.base_address.value_or(UINT64_MAX),
          request.data_address.value_or(UINT64_MAX), request.bind_now, request.bounds_visibility);
  add_inputs(key, request.inputs);
  for (const InitializerGroup& group : request.initializer_groups) key.add("group", group.name);
  for (const std::string& name : request.undefined) key.add("undefined", name);
  for (const auto& [name, value] : request.defined) key.add("defined", name, value);
  return key;
}

std::vector<std::string> link_to_file(LinkRequest request, const Evaluation& evaluation) {
  return run_linker(std::move(request), evaluation).warnings;
}

cache::DerivedResult link_to_store(LinkRequest request, std::string_view suffix,
                                   const Evaluation& evaluation) {
  const cache::DerivedFiles store(evaluation.derived_folder);
  cache::Derivation derivation(store, key_of(request, suffix), *evaluation.inputs);
  if (std::optional<cache::DerivedResult> known = derivation.find()) return std::move(*known);

  const ScratchFolder scratch = store.scratch();
  const std::string output = request.output = path_from(scratch.path(), "linked");
  derivation.begin();
  LinkRun run = run_linker(std::move(request), evaluation);
  // The build id is a hash of the whole output.
  cache::DerivedResult result{store.move_in(output, ElfModule(output).build_id(), suffix),
                              std::move(run.warnings)};
  derivation.save(run.reads, result);
  return result;
}

}  // namespace omos::modules
