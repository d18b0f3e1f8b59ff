// The libFuzzer target for the object and archive readers: lists the input, and links it.
#include <sys/mman.h>

#include "base/files.h"
#include "linking.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace omos;
  const Bytes bytes(data, size);
  // The rest would name other files, or start a compiler.
  const FileKind kind = file_kind(bytes);
  if (kind == FileKind::linker_script || text_of(bytes).starts_with("!<thin>")) return 0;
  const bool may_compile = text_of(bytes).find("BC\xc0\xde") != std::string_view::npos ||
                           text_of(bytes).find("\xde\xc0\x17\x0b") != std::string_view::npos ||
                           text_of(bytes).find("__gnu_lto_slim") != std::string_view::npos;
  const Fd file(::memfd_create("input", MFD_CLOEXEC));
  write_all(file.get(), text_of(bytes), "input");
  LinkRequest request{.inputs = {{fmt::format("/proc/self/fd/{}", file.get())}}, .entry = "0"};
  request.output = std::getenv("FUZZ_OUTPUT");
  request.allow_undefined = request.allow_duplicates = request.allow_text_relocations = true;
  request.gc_sections = size % 2 == 0;
  request.pack_relative_relocations = request.inputs[0].whole_archive = size % 3 == 0;
  try {
    for (const ListedSymbol& symbol : list_symbols(request.inputs[0].path))
      request.undefined.push_back(symbol.name);
  } catch (const Error&) {
    request.undefined = {"main"};
  }
  if (may_compile) return 0;
  link_as_each_kind(request);
  return 0;
}
