// Learns ld.so's order by letting it call markers in place of the initializers.
#include "server/passes/preinit/initializers.h"

#include <sys/mman.h>

#include "server/arch/tracked_value.h"
#include "server/image/routines.h"

namespace omos {
namespace {

// Nothing is ever mapped on the first pages: a call to marker + N faults, and names module N.
constexpr uint64_t end_marker = 8;
constexpr uint64_t marker = 16;

// The address of the value of the entry that ld.so uses for `tag`.
std::optional<Address> dynamic_slot(const ImageModule& module, int64_t tag) {
  const Address entry = dynamic_entry_of(module, tag);
  return entry == Address{} ? std::nullopt : std::optional(entry + offsetof(Elf64_Dyn, d_un));
}

void call_only(Tracee& process, const ImageModule& module, uint64_t target) {
  uint64_t array_size = 0;
  if (const auto init = dynamic_slot(module, DT_INIT)) {
    process.write(*init, record_text(target - module.base.value));
  } else {
    process.write(module.base + *module.elf->dynamic_value(DT_INIT_ARRAY), record_text(target));
    array_size = 8;
  }
  if (const auto size = dynamic_slot(module, DT_INIT_ARRAYSZ))
    process.write(*size, record_text(array_size));
}

}  // namespace

std::vector<Address> initializers_of(const Image& image, const ImageModule& module) {
  std::vector<Address> functions = routines_of(image, module, DT_INIT);
  for (const Address function : routines_of(image, module, DT_INIT_ARRAY))
    functions.push_back(function);
  return functions;
}

std::vector<ImageModule*> initialization_order(Capture& capture) {
  LoaderRun& run = *capture.runs[0];
  const std::unique_ptr<Tracee> process = run.tracee().fork(run.syscall_site());
  Tracee& copy = *process;
  // The capture left the arguments guarded, but ld.so reads them.
  copy.protect(run.syscall_site(), run.initial_stack().arguments(), PROT_READ | PROT_WRITE);
  std::vector<ImageModule>& modules = capture.image.modules;
  for (size_t index = 0; index < modules.size(); ++index)
    if (&modules[index] != &capture.image.executable() &&
        !initializers_of(capture.image, modules[index]).empty())
      call_only(copy, modules[index], marker + index);
  copy.write(capture.resume,
             text_of(capture.image.bytes(capture.resume, LoaderRun::code_at_resume().size())));
  copy.jump(capture.resume, run.initial_stack().stack_pointer());
  copy.set_result(end_marker);  // of _dl_start, in place of the program's entry point

  std::vector<ImageModule*> order;
  while (copy.resume_until_stop() == SIGSEGV) {
    const uint64_t target = copy.registers().next_instruction().value;
    if (target == end_marker) return order;
    if (target - marker >= modules.size()) break;
    order.push_back(&modules[target - marker]);
    copy.return_value(0);
  }
  arch::disqualify("are not all that ld.so runs after loading");
}

}  // namespace omos
