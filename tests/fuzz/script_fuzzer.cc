// The libFuzzer target for linker scripts: reads the input as one, and links an object by it.
#include <sys/mman.h>

#include "base/files.h"
#include "linking.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace omos;
  const Fd file(::memfd_create("script", MFD_CLOEXEC));
  write_all(file.get(), text_of({data, size}), "script");
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  LinkRequest request{.inputs = {{std::getenv("FUZZ_OBJECT")}},
                      .output = std::getenv("FUZZ_OUTPUT")};
  request.allow_undefined = request.allow_text_relocations = true;
  request.gc_sections = request.pack_relative_relocations = size % 2 == 0;
  request.entry = "main";
  request.threads = 1;
  try {
    // The files that it names are left out of the link.
    expand_script({.path = path, .is_main_script = size % 3 != 0}, {.system_folders = false},
                  &request);
  } catch (const Error&) {
    return 0;  // a refusal is a right answer
  }
  link_as_each_kind(request);
  return 0;
}
