// The one table of passes. The blueprint language's switches, --fastest, the list that `omosctl
// show` prints and the calls that the pipeline makes all follow from it. Freestanding.
//
// A new pass is a file in server/passes that defines its entry function, a line in meson.build
// there, and a row here.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

// The columns:
//   id        its enumerator in Pass
//   name      what reports and dumps call it
//   switch    (specialize SWITCH M) inverts the default for the modules of M; "" if the pass cannot
//             be switched. A switch must not change what a program does, because the loader ignores
//             it when it falls back to the original program.
//   default   whether it is on for a module that no switch names
//   fastest   whether --fastest turns it on
//   static    whether it also runs for a static program, which has no ld.so
//   stages    when it runs; the passes of one stage run in the order of their rows
//   entry     its function, with one overload for each of those stages; see server/passes/stages.h
//   help      one line
// clang-format off
#define OMOS_PASSES(X)                                                                             \
  /* id           name            switch             default fastest static */                     \
  X(identity,     "identity",     "",                true,   false,  false,                        \
    on_image | on_mappings, serve_identity,                                                        \
    "Makes /proc/self/exe name the program, not the loader")                                       \
  X(bind,         "bind",         "",                true,   false,  false,                        \
    on_image, bind_image,                                                                          \
    "Checks every symbol that ld.so bound, and binds the lazy ones")                               \
  X(share_code,   "share-code",   "",                true,   false,  true,                         \
    on_image | on_regions, share_code,                                                             \
    "Keeps a large or constrained library's code in a region that images share")                   \
  X(plugins,      "plugins",      "",                true,   false,  true,                         \
    on_image, run_plugin_passes,                                                                   \
    "Runs the passes that the blueprint names with (pass FILE M)")                                 \
  X(skip_empty,   "skip-empty",   "no-skip-empty",   true,   false,  false,                        \
    on_image, skip_empty_routines,                                                                 \
    "Skips the constructors and destructors that do nothing")                                      \
  X(direct_calls, "direct-calls", "no-direct-calls", true,   false,  false,                        \
    on_image, make_calls_direct,                                                                   \
    "Sends calls straight to their functions, past the PLT and the GOT")                           \
  X(own_files,    "own-files",    "",                true,   false,  false,                        \
    on_files | on_mappings, map_own_files,                                                         \
    "Maps modules from their own files, for code that looks for them in /proc/self/maps")          \
  X(split,        "split",        "split",           false,  true,   true,                         \
    on_files | on_regions, split_libraries,                                                        \
    "Packs the code of small libraries into one mapping, and their data into another")             \
  X(proven_init,  "proven-init",  "no-preinit",      true,   false,  false,                        \
    on_image, run_proven_constructors,                                                             \
    "Runs the first libraries' constructors when the image is built, where that is proved exact")  \
  X(preinit,      "preinit",      "preinit",         false,  true,   false,                        \
    on_image | on_regions, run_constructors_early,                                                 \
    "Runs libraries' constructors once, when the image is built")                                  \
  X(dlopen,       "dlopen",       "no-plugins",      true,   false,  false,                        \
    on_image | on_mappings, hook_dlopen,                                                           \
    "Prelinks the libraries that the program opens with dlopen")                                   \
  X(concatenate,  "concatenate",  "no-concatenate",  true,   false,  true,                         \
    on_mappings, concatenate_segments,                                                             \
    "Joins a module's read-only segments into one mapping")                                        \
  X(hugepages,    "hugepages",    "no-hugepages",    true,   false,  true,                         \
    on_placement | on_regions, use_huge_pages,                                                     \
    "Puts large code on 2 MiB pages")                                                              \
  X(share_relro,  "share-relro",  "",                true,   false,  true,                         \
    on_mappings, share_relro,                                                                      \
    "Maps a large library's RELRO from a copy that images share")
// clang-format on

namespace omos {

// The points of a build at which passes run, in order. They are bits, since a pass may have
// several.
enum PassStage : unsigned {
  on_files = 1,      // the program's files are known, and none has an address
  on_placement = 2,  // each has a block, which the placer is about to give an address
  on_image = 4,      // ld.so has loaded and relocated them
  on_regions = 8,    // the image's pages are being sorted into region files
  on_mappings = 16,  // the list of mappings is complete
};

enum class Pass : unsigned {
#define OMOS_PASS_ENUMERATOR(id, ...) id,
  OMOS_PASSES(OMOS_PASS_ENUMERATOR)
#undef OMOS_PASS_ENUMERATOR
};

struct PassRow {
  Pass id;
  std::string_view name;
  std::string_view switch_name;
  bool is_on_by_default;
  bool is_in_fastest;
  bool runs_on_static_programs;
  unsigned stages;
  std::string_view help;
};

// It holds pointers, so a program without relocations may use it only in constant expressions.
inline constexpr std::array pass_rows{
#define OMOS_PASS_ROW(id, name, switch_name, on, fastest, statics, stages, entry, help) \
  PassRow{Pass::id, name, switch_name, on, fastest, statics, stages, help},
    OMOS_PASSES(OMOS_PASS_ROW)
#undef OMOS_PASS_ROW
};

constexpr const PassRow& row_of(Pass pass) { return pass_rows[static_cast<size_t>(pass)]; }

// Every switch and then `more`, separated by single spaces and ended by a NUL. The result holds no
// pointers: `constexpr auto kinds = pass_switches_and("deep reorder");` is a plain array of chars.
template <size_t more_size>
consteval auto pass_switches_and(const char (&more)[more_size]) {
  constexpr size_t switches_size = [] {
    size_t size = 0;
    for (const PassRow& row : pass_rows)
      if (!row.switch_name.empty()) size += row.switch_name.size() + 1;
    return size;
  }();
  std::array<char, switches_size + more_size> text{};
  size_t next = 0;
  for (const PassRow& row : pass_rows) {
    for (const char letter : row.switch_name) text[next++] = letter;
    if (!row.switch_name.empty()) text[next++] = ' ';
  }
  for (const char letter : more) text[next++] = letter;
  return text;
}

}  // namespace omos
