// Keys, and the stored form of an entry.
#include "cache/entry.h"

#include "base/bytes.h"
#include "base/variables.h"
#include "proto/pseudo_variables.h"
#include "proto/records.pb.h"

namespace omos::cache {
namespace {

void encode(const Dependency& dependency, records::Dependency& record) {
  record.set_kind(static_cast<uint32_t>(dependency.kind));
  record.set_path(dependency.path);
  record.set_device(dependency.stamp.device);
  record.set_inode(dependency.stamp.inode);
  record.set_size(dependency.stamp.size);
  record.set_modified_ns(dependency.stamp.modified_ns);
  record.set_changed_ns(dependency.stamp.changed_ns);
  record.set_mode(dependency.stamp.mode);
  record.set_fingerprint(dependency.fingerprint);
  record.set_settled(dependency.settled);
  record.set_role(static_cast<uint32_t>(dependency.role));
  record.set_needs_open(dependency.traits.needs_open);
  record.set_is_readable(dependency.traits.is_readable);
  record.set_is_executable(dependency.traits.is_executable);
  record.set_hides_writes(dependency.traits.hides_writes);
  record.set_mount(dependency.traits.mount);
  record.set_is_noexec(dependency.traits.is_noexec);
}

Dependency decode(const records::Dependency& record) {
  return {static_cast<Dependency::Kind>(record.kind()),
          record.path(),
          {record.device(), record.inode(), record.size(), record.modified_ns(),
           record.changed_ns(), record.mode()},
          record.fingerprint(),
          record.settled(),
          static_cast<Dependency::Role>(record.role()),
          {record.needs_open(), record.is_readable(), record.is_executable(), record.hides_writes(),
           record.mount(), record.is_noexec()}};
}

void encode(const RecordedRefusal& refusal, records::Refusal& record) {
  record.set_reason(static_cast<uint32_t>(refusal.reason));
  record.set_status(static_cast<uint32_t>(refusal.status));
  record.set_message(refusal.message);
  record.set_fallback_executable(refusal.fallback_executable);
  record.set_fallback_name(refusal.fallback_name);
}

RecordedRefusal decode(const records::Refusal& record) {
  return {static_cast<Reason>(record.reason()), static_cast<Status>(record.status()),
          record.message(), record.fallback_executable(), record.fallback_name()};
}

}  // namespace

// Each string ends in a NUL, which none can hold, and its first byte says what it is.
std::string key_of(const LaunchSettings& launch, KeyScope scope) {
  std::string key(record_text(launch.stack_limit));
  const auto add = [&](char tag, const std::string& text) {
    key.append(1, tag).append(text).push_back('\0');
  };
  add('f', launch.file);
  for (const std::string& variable : launch.variables) add('v', variable);
  if (scope == KeyScope::this_folder) add('w', launch.working_folder);
  return key;
}

EntryKind kind_of(const LaunchSettings& launch) {
  if (value_in(launch.variables, launch::plugin_set_variable)) return EntryKind::plugin_set;
  return value_in(launch.variables, launch::plugin_view_variable) ? EntryKind::plugin_view
                                                                  : EntryKind::image;
}

std::string Entry::key() const {
  return key_of(launch, depends_on_working_folder ? KeyScope::this_folder : KeyScope::any_folder);
}

std::string tidy_path(std::string_view path) {
  std::string tidy;
  tidy.reserve(path.size());
  for (size_t at = 0; at < path.size();) {
    const std::string_view rest = path.substr(at);
    if (rest.starts_with("//"))
      at += 1;
    else if (rest.starts_with("/./"))
      at += 2;
    else
      tidy.push_back(path[at++]);
  }
  return tidy;
}

std::string encode_entry(const Entry& entry) {
  records::Entry record;
  record.set_file(entry.launch.file);
  record.set_working_folder(entry.launch.working_folder);
  for (const std::string& variable : entry.launch.variables) record.add_variables(variable);
  record.set_stack_limit(entry.launch.stack_limit);
  record.set_depends_on_working_folder(entry.depends_on_working_folder);
  for (const Dependency& dependency : entry.dependencies)
    encode(dependency, *record.add_dependencies());
  record.set_manifest(entry.manifest);
  for (const RegionName& region : entry.regions) {
    records::Region& added = *record.add_regions();
    added.set_digest(region.digest);
    added.set_size(region.size);
    added.set_huge(region.huge);
  }
  for (const RecordedIdentity& identity : entry.identities) {
    records::Identity& added = *record.add_identities();
    added.set_path(identity.path);
    added.set_address(identity.address);
    added.set_device(identity.device);
    added.set_inode(identity.inode);
  }
  record.set_has_fixed_addresses(entry.has_fixed_addresses);
  record.set_copy_plan(entry.copy_plan);
  record.set_plugin_key(entry.plugin_key);
  if (entry.refusal) encode(*entry.refusal, *record.mutable_refusal());
  for (const std::string& warning : entry.warnings) record.add_warnings(warning);
  for (const std::string& file : entry.derived_files) record.add_derived_files(file);
  record.set_built_ns(entry.built_ns);
  record.set_build_seconds(entry.build_seconds);
  record.set_saving_ns(entry.saving_ns);
  record.set_saving_in_job_ns(entry.saving_in_job_ns);
  record.set_rebuilt_for(entry.rebuilt_for);
  record.set_is_quick(entry.is_quick);
  record.set_is_relinkable(entry.is_relinkable);
  for (const auto& [object, text] : entry.compiler_warnings) {
    records::CompilerWarning& added = *record.add_compiler_warnings();
    added.set_object(object);
    added.set_text(text);
  }
  return record.SerializeAsString();
}

std::optional<Entry> decode_entry(const std::string& bytes) {
  records::Entry record;
  if (!record.ParseFromString(bytes)) return std::nullopt;
  Entry entry;
  entry.launch = {record.file(), record.working_folder(), {}, record.stack_limit()};
  for (const std::string& variable : record.variables()) entry.launch.variables.push_back(variable);
  entry.depends_on_working_folder = record.depends_on_working_folder();
  entry.dependencies.reserve(record.dependencies_size());
  for (const auto& dependency : record.dependencies())
    entry.dependencies.push_back(decode(dependency));
  entry.manifest = record.manifest();
  for (const auto& region : record.regions())
    entry.regions.push_back({region.digest(), region.size(), region.huge()});
  for (const auto& identity : record.identities())
    entry.identities.push_back(
        {identity.path(), identity.address(), identity.device(), identity.inode()});
  entry.has_fixed_addresses = record.has_fixed_addresses();
  entry.copy_plan = record.copy_plan();
  entry.plugin_key = record.plugin_key();
  if (record.has_refusal()) entry.refusal = decode(record.refusal());
  for (const std::string& warning : record.warnings()) entry.warnings.push_back(warning);
  for (const std::string& file : record.derived_files()) entry.derived_files.push_back(file);
  entry.built_ns = record.built_ns();
  entry.build_seconds = record.build_seconds();
  entry.saving_ns = record.saving_ns();
  entry.saving_in_job_ns = record.saving_in_job_ns();
  entry.rebuilt_for = record.rebuilt_for();
  entry.is_quick = record.is_quick();
  entry.is_relinkable = record.is_relinkable();
  for (const auto& warning : record.compiler_warnings())
    entry.compiler_warnings.emplace_back(warning.object(), warning.text());
  return entry;
}

}  // namespace omos::cache
