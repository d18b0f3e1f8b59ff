// Lets the real ld.so load a program, and takes the result as an image.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "server/capture/difference.h"
#include "server/capture/loader_run.h"
#include "server/image/image.h"

namespace omos {

// Around ld.so lie: annex code | ld.so | annex data | ld.so's heap.
constexpr uint64_t annex_code_size = 64 << 10;
constexpr uint64_t annex_data_size = page_size;

// What a first run finds out.
struct Survey {
  std::vector<const ModuleFile*> modules;  // the executable, ld.so, the libraries
  uint64_t heap_size = 0;                  // enough for ld.so's allocations
};

// Where the parts of the split libraries lie; all empty if there are none.
struct JoinedArea {
  Range code;
  Range data;
  Range room;  // in the data, for parted_maps.h
};

struct Capture {
  Image image;
  ProgramStart start;
  Address resume;
  std::vector<launch::Call> calls;
  bool executable_stack = false;
  Address heap_end;    // the annex data and the heap lie between ld.so's span and this
  Address heap_limit;  // how far that heap may grow
  std::vector<IdentityWords> identities;
  bool has_early_heap = false;            // constructors have allocated there
  Range mangled_table;                    // the addresses of pointers that the loader mangles
  std::set<std::string> unset_variables;  // that the image takes to be unset
  std::array<std::shared_ptr<LoaderRun>, 2> runs;  // stopped at the capture point
};

using Bases = std::map<const ModuleFile*, Address>;

Survey survey_program(const CaptureSubject& subject, ModuleFiles& files);

// The capture keeps its stopped processes, so `subject` and `files` must outlive
// it.
Capture capture_program(const CaptureSubject& subject, ModuleFiles& files, const Survey& survey,
                        const Bases& bases, const JoinedArea& joined);

// A program without an interpreter needs no ld.so: its image is its segments.
Capture capture_static_program(const LoadedModule& executable);

}  // namespace omos
