// Writes the format of proto/manifest.h.
#include "server/pipeline/manifest.h"

#include "proto/launch.h"
#include "server/image/refusal.h"
#include "server/passes/fragile_modules.h"
#include "server/pipeline/original_executable.h"

namespace omos {

std::string encode_manifest(const Program& program, const Capture& capture, const Layout& layout,
                            const std::vector<FileIdentity>& mapped_files) {
  const std::string started_as = program.name.empty() ? "" : program.executable;
  std::string strings = program.name + '\0' + started_as + '\0';
  for (const std::string& name : capture.unset_variables) strings += name + '\0';
  std::string files;
  for (const FileIdentity& file : mapped_files) {
    strings += '\0';  // ends the names of the variables
    files += record_text(launch::MappedFile{file.device, file.inode, strings.size()});
    strings += file.path + '\0';
  }
  strings.resize(align_up(strings.size(), 8));

  const auto count = [](const auto& items) { return static_cast<uint32_t>(items.size()); };
  uint32_t flags = (capture.executable_stack ? uint32_t{launch::executable_stack} : 0) |
                   (capture.unset_variables.empty() ? 0 : uint32_t{launch::assumes_unset});
  uint64_t native_size = 0;
  for (const ImageModule& module : capture.image.modules) {
    native_size += module.span.size() + module.split_data.size();
    if (may_lock_memory(*module.elf)) flags |= launch::may_lock_memory;
  }
  if (!capture.image.why_kernel_executes.empty()) flags |= launch::needs_kernel_exec;
  if (capture.image.opens_plugins) flags |= launch::opens_plugins;
  flags |= uint32_t{capture.floating_point_flags} << launch::floating_point_shift;
  const Range file_headers = original_program_headers(capture);
  std::string manifest(record_text(launch::Manifest{
      .flags = flags,
      .mapping_count = count(layout.mappings),
      .protection_count = count(layout.protections),
      .core_range_count = count(layout.core_ranges),
      .early_core_range_count = layout.early_core_range_count,
      .call_count = count(capture.calls),
      .file_count = count(mapped_files),
      .original_header_count = static_cast<uint32_t>(file_headers.size() / sizeof(Elf64_Phdr)),
      .strings_size = count(strings),
      .fixup_count = count(capture.image.fixups),
      .pointer_page_count = layout.pointer_page_count,
      .pointer_table_region = layout.pointer_table_region,
      .pointer_table_offset = layout.pointer_table_offset,
      .native_size = native_size,
      .machine = capture.machine,
      .slide_step = capture.image.slide_step,
      .slid_start = capture.image.slid.start.value,
      .slid_size = capture.image.slid.size(),
      .resume = capture.resume.value,
      .entry = capture.start.entry.value,
      .program_headers = capture.start.program_headers.value,
      .program_header_count = capture.start.program_header_count,
      .interpreter_base = capture.start.interpreter_base.value,
      .runtime_state = capture.image.runtime_state.value,
      .mangled_table = capture.mangled_table.start.value,
      .mangled_count = capture.mangled_table.size() / 8,
      .original_headers = file_headers.start.value}));
  for (const PlannedMapping& mapping : layout.mappings) {
    const uint8_t flags = (mapping.is_huge() ? launch::huge : 0) |
                          (mapping.backing == Backing::copy ? launch::copied : 0) |
                          (mapping.is_overlay ? launch::overlay : 0) |
                          (mapping.is_populated ? launch::populated : 0);
    manifest += record_text(launch::Mapping{mapping.range.start.value, mapping.range.size(),
                                            static_cast<uint32_t>(mapping.offset / page_size),
                                            mapping.region,
                                            static_cast<uint8_t>(mapping.protection), flags});
  }
  for (const launch::Protection& protection : layout.protections)
    manifest += record_text(protection);
  for (const launch::Protection& range : layout.core_ranges) manifest += record_text(range);
  for (const launch::Call& call : capture.calls) manifest += record_text(call);
  manifest += files + strings;
  for (const auto& [address, fixup] : capture.image.fixups) manifest += record_text(fixup);

  const uint64_t daemon_share =
      sizeof(launch::Reply) +
      2 * (capture.identities.size() + mapped_files.size()) * sizeof(launch::Fixup);
  if (manifest.size() + daemon_share > launch::max_reply_size)
    refuse(Reason::unsupported, "{} has too many modules for one message", program.executable);
  return manifest;
}

}  // namespace omos
