// What a relinker's process does: it brings its linked file up to date for each order.
#include <malloc.h>

#include <csignal>

#include "cache/derived.h"
#include "proto/records.pb.h"
#include "server/daemon/worker.h"
#include "server/emit/linked_program.h"

namespace omos::daemon {
namespace {

records::Relink::Kind recorded_kind(Relink::Kind kind) {
  switch (kind) {
    case Relink::Kind::unchanged:
      return records::Relink::UNCHANGED;
    case Relink::Kind::patched:
      return records::Relink::PATCHED;
    case Relink::Kind::linked:
      return records::Relink::LINKED;
    case Relink::Kind::needs_image:
      return records::Relink::NEEDS_IMAGE;
    default:
      return records::Relink::LEAVES;
  }
}

void carry_out(const records::RelinkOrder& order, LinkedProgram& program,
               records::Relink& answer) try {
  const Relink relink = program.update(!order.is_reserved());
  answer.set_kind(recorded_kind(relink.kind));
  answer.set_file(relink.file);
  answer.set_message(answer.kind() == records::Relink::LEAVES ? "it needs an image" : relink.cause);
  if (!relink.compiler_warnings) return;
  answer.set_has_evaluated(true);
  for (const auto& [object, text] : *relink.compiler_warnings) {
    records::CompilerWarning& warning = *answer.add_compiler_warnings();
    warning.set_object(object);
    warning.set_text(text);
  }
} catch (const Error& error) {
  // A full build has the remedies for trouble with the cache or the machine.
  const bool lies_with_input = error.status() != Status::failed && error.number() == 0;
  answer.set_kind(lies_with_input ? records::Relink::FAILED : records::Relink::NEEDS_IMAGE);
  answer.set_status(static_cast<uint32_t>(error.status()));
  answer.set_message(error.what());
}

}  // namespace

int run_relinker() {
  FrameReader reader;
  const auto [task, entry] = begin_task(reader);
  std::signal(SIGIO, [](int) {});  // sent if somebody opens a file in the instant of its lease
  const LaunchSettings& launch = entry.launch;
  const std::string derived_folder = cache::DerivedFiles::folder_in(task.state_folder());
  make_folders(derived_folder);
  LinkedProgram program(launch.file,
                        {.working_folder = launch.working_folder,
                         .variables = launch.variables,
                         .derived_folder = derived_folder,
                         .progress = report_stage},
                        task.work_folder());
  while (const std::optional<std::string> frame = reader.read(worker_channel_fd)) {
    records::RelinkOrder order;
    records::WorkerEvent event;
    if (!order.ParseFromString(*frame)) return 1;
    carry_out(order, program, *event.mutable_relink());
    event.mutable_relink()->set_has_coverage_notes(program.has_coverage_notes());
    if (!send_frame(worker_channel_fd, event.SerializeAsString())) return 1;
    program.tidy();
    if (event.relink().kind() > records::Relink::PATCHED) ::malloc_trim(0);
  }
  return 0;
}

}  // namespace omos::daemon
