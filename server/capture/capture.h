// The capture stage. Loading a program means searching for libraries, relocating them and setting
// up ld.so's own state, and only ld.so knows exactly how. So OMOS does not imitate it: the real
// ld.so loads the program under ptrace, and is stopped before the first constructor. Its memory
// then is the image. It runs twice, at two slides. The words that differ by the slide are pointers,
// and the others become fixups, which each launch fills in.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "server/capture/difference.h"
#include "server/capture/loader_run.h"
#include "server/image/image.h"
#include "server/image/refusal.h"

namespace omos {

// Around ld.so lie: patch code | ld.so | patch data | ld.so's heap.
constexpr uint64_t patch_code_size = 64 << 10;
constexpr uint64_t patch_data_size = page_size;

// The files that make up a process.
struct LoadedFiles {
  const ModuleFile* executable = nullptr;
  const ModuleFile* interpreter = nullptr;   // ld.so; null for a static program
  std::vector<const ModuleFile*> libraries;  // in the order in which ld.so maps them
  uint64_t heap_size = 0;                    // enough for ld.so's allocations
};

// Where the parts of the split libraries lie; all empty if there are none.
struct SplitArea {
  Range code;
  Range relro;
  Range data;
  Range table;  // in front of their RELRO: room for the table that correct_link_maps writes

  Range relocated() const { return {relro.start, data.end}; }
};

// ld.so loaded the whole libraries, but not the split ones, so the build can succeed without those.
class SplitLoadFailure : public Refusal {
 public:
  explicit SplitLoadFailure(const Refusal& cause) : Refusal(cause) {}
};

struct Capture {
  Image image;
  ProgramStart start;
  Address resume;
  std::vector<launch::Call> calls;
  bool executable_stack = false;
  Address heap_end;    // the patch data and the heap lie between ld.so's span and this
  Address heap_limit;  // how far that heap may grow
  std::vector<IdentityWords> identities;
  bool has_early_heap = false;            // constructors have allocated there
  uint8_t floating_point_flags = 0;       // that they have raised
  Range mangled_table;                    // the addresses of pointers that the loader mangles
  std::set<std::string> unset_variables;  // that the image takes to be unset
  uint64_t machine = 0;                   // for Manifest::machine
  std::array<std::shared_ptr<LoaderRun>, 2> runs;  // stopped at the capture point
  uint64_t slide = 0;                              // of the second
};

using Bases = std::map<const ModuleFile*, Address>;

// Runs ld.so once, at throwaway addresses, to learn which libraries it loads.
LoadedFiles list_loaded_files(const CaptureSubject& subject, ModuleFiles& files);

// The capture keeps its stopped processes, so `subject` and `files` must outlive it.
Capture capture_program(const CaptureSubject& subject, ModuleFiles& files, uint64_t heap_size,
                        const Bases& bases, const SplitArea& split, bool slides);

// A program without an interpreter needs no ld.so: its image is its segments.
Capture capture_static_program(const LoadedModule& executable, bool slides);

}  // namespace omos
