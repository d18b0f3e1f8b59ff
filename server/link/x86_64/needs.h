// What the relocations of one object ask of the link.
#pragma once

#include "server/link/target.h"

namespace omos::linker::target {

enum class Need : uint8_t {
  import,  // only an entry in .dynsym
  got,
  thread_offset,
  tls_pair,
  tls_descriptor,
  tls_module,
  plt,
  plt_as_address,
  copy,
  warning,  // these two only keep a complaint from being repeated
  error,
};

struct FileNeeds {
  struct Complaint {
    Symbol* symbol;  // null for a local one
    Severity severity;
    std::string text;
  };
  std::vector<std::pair<uint32_t, Need>> entries;  // with a symbol's index; each once
  std::vector<Complaint> complaints;
  std::string text_relocation;  // describes the first
  bool got_base = false;
};

// Also fills the file's lists of relocations for ld.so.
FileNeeds find_needs(Linker& linker, ObjectFile& file);

}  // namespace omos::linker::target
