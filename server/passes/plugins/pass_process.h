// The child process in which a plugin pass runs, and what it tells the build worker.
//
// The child has a copy of the image. It carries out each change on that copy, so that the pass can
// read back what it wrote, and sends it to the worker, which checks it again and applies it. A
// stray pointer, a thread, a signal handler or a chdir in the pass therefore ends with the child.
#pragma once

#include "server/capture/module_file.h"
#include "server/emit/program.h"
#include "server/passes/plugins/image_editor.h"

namespace omos {

// The start of each frame from the child. The rest of the frame is its text.
struct PassMessage {
  enum class Kind : uint64_t {
    write,          // the text, at the address `subject`
    allocate_code,  // `amount` bytes
    allocate_data,
    count,      // `amount` more of what the text names, for the module `subject`
    depend_on,  // the text is a path; the child waits for an empty frame in reply
    failed,     // the text says why
    finished,
  };
  Kind kind = Kind::failed;
  uint64_t subject = 0;
  uint64_t amount = 0;
};

// The worker's side. Throws Error unless the pass returns from its entry point.
void run_in_child(const PluginPass& pass, ImageEditor& editor, ModuleFiles& files);

// The child's side: loads the library and calls it.
[[noreturn]] void host_pass(const PluginPass& pass, ImageEditor& editor, int channel) noexcept;

}  // namespace omos
