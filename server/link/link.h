// The linker as its callers see it: a request in, an ELF file out. Every failure throws Error.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/inputs.h"
#include "server/arch/machine.h"

namespace omos {

namespace linker {
struct LinkScript;
}

// One name under which a definition can be reached.
struct VisibleName {
  std::string name;
  bool hidden = false;  // binds within this link, and is not exported from its output
  bool yields = false;  // gives way to any other definition, even a weak or a shared one
};

// What an input's global symbols are called in a link. Names come without versions. A renaming also
// applies to each member pulled from an archive. It is called from the linking thread only.
class SymbolRenaming {
 public:
  virtual ~SymbolRenaming() = default;
  // None removes the definition.
  virtual std::vector<VisibleName> definition(std::string_view name) const = 0;
  // The name that a reference asks for. An object's uses of its own global definitions count too.
  virtual std::string reference(std::string_view name) const = 0;
};

// Ranks by name. That of a local routine is followed by a tab and its object's file name.
using RoutineOrder = std::unordered_map<std::string, size_t>;

struct LinkInput {
  // An object, archive, shared library, LTO object or linker script. The files that a script names
  // inherit the fields below.
  std::string path;
  std::shared_ptr<const SymbolRenaming> renaming;
  bool whole_archive = false;
  bool as_needed = false;       // a shared library is recorded only if it defines something used
  bool static_only = false;     // -lNAME in a script finds archives only
  bool is_raw_data = false;     // any file, as by --format=binary
  bool is_main_script = false;  // as by -T, so that its SECTIONS replace the default layout
  bool only_symbols = false;    // their addresses in a linked file, as by --just-symbols
  bool copies_dependencies = false;  // what a shared library needs may define symbols too
  // Recorded as DT_NEEDED. By default the library's soname, or else `path`.
  std::string needed_name;
  // An index into LinkRequest::initializer_groups.
  std::optional<size_t> initializer_group;
  // Neighbours with one number are searched as by --start-group. An archive of an earlier group
  // supplies only what nothing after it defines.
  size_t search_group = 0;
  bool prefer_soname = false;  // `needed_name` serves only if the library has no soname
  bool monitored = false;      // calls of its routines are counted, if the link has a recorder
  std::shared_ptr<const RoutineOrder> routine_order;
};

// Constructors and destructors of the inputs in a group run only through `void NAME_init(void)`
// and `void NAME_fini(void)`, which the linker defines, under `renaming` if there is one.
struct InitializerGroup {
  std::string name;
  std::shared_ptr<const SymbolRenaming> renaming;
};

enum class OutputKind { executable, pie, shared, relocatable };
enum class BuildId { none, fast, given };  // `fast` is a hash of the output
enum class Symbolic { none, functions, all };
enum class Strip { none, debug, all };
enum class Compression { none, zlib, zstd };
enum class Severity { none, warning, error };
// With no pages, segments are not aligned and share their permissions, as by -n and -N.
enum class Paging { pages, none, writable };
enum class SectionSort { none, name, alignment, priority };
enum class Folding { none, safe, all };  // of identical functions
enum class Locals { none, named, all };  // `named` leaves out the assembler's .L labels

// A version script or dynamic list.
struct ExportScript {
  std::string path;
  std::optional<std::string> text;  // by default the file's
  bool binds_others = true;  // a shared library binds to itself what its dynamic list leaves out
  size_t first_line = 1;     // of `text` in the file
};

// How intermediate code is compiled.
struct LtoSettings {
  std::string gcc_driver;   // by default the gcc on PATH
  std::string gcc_wrapper;  // by default the driver's lto-wrapper
  // The driver's own options for this link, as COLLECT_GCC_OPTIONS holds them.
  std::optional<std::string> gcc_options;
  std::vector<std::string> gcc_wrapper_options;
  std::vector<std::string> llvm_options;  // of llvm-lto2
  char llvm_level = '2';
  std::string llvm_jobs;                   // for ThinLTO; by default one for each core
  bool prefers_intermediate_code = false;  // of an object that also holds machine code
};

struct LinkRequest {
  // Archives are searched whatever their position; of two that define a name, the first wins.
  std::vector<LinkInput> inputs;
  std::vector<InitializerGroup> initializer_groups;
  std::string output;  // replaced as a whole, and left alone if the link fails
  OutputKind kind = OutputKind::pie;
  // No interpreter and no shared libraries. A static PIE starts with rcrt1.o.
  bool is_static = false;
  std::optional<uint64_t> base_address;  // by default 0, unless the kind is `executable`
  std::optional<uint64_t> data_address;  // of the writable segment; by default after the code
  std::map<std::string, uint64_t, std::less<>> section_addresses;
  std::shared_ptr<linker::LinkScript> script;  // which expand_script fills
  bool discard_orphans = false;                // the sections that it does not mention
  Severity orphans = Severity::none;
  bool check_overlaps = true;
  std::string entry;  // by default the script's, or else _start
  std::string script_entry;
  std::string interpreter{arch::machine.interpreter_path};
  std::string soname;
  std::optional<std::string> run_path;
  std::vector<std::pair<int64_t, std::string>> dynamic_names;  // such as DT_FILTER and DT_AUDIT
  uint64_t spare_dynamic_tags = 0;
  std::vector<std::string> library_paths;      // for -lNAME in scripts, before the system's folders
  std::vector<std::string> dependency_paths;   // where to seek what shared libraries need
  std::vector<std::string> environment_paths;  // likewise, but after the run path
  std::string sysroot;
  bool allow_foreign_data = false;  // objects for other machines, if they have no relocations

  bool export_all = false;            // --export-dynamic; implied by `shared`
  bool exports_data_bounds = false;   // _edata, __bss_start and _end, even if nothing uses them
  std::vector<std::string> exported;  // glob patterns of further exports
  std::vector<ExportScript> version_scripts;
  std::vector<ExportScript> dynamic_lists;
  bool list_variables = false;                 // as if a dynamic list named them all
  bool soname_as_version = false;              // for exports that have no other
  std::vector<std::string> excluded_archives;  // file names, or ALL: not exported from
  bool allow_undefined_version = true;         // a version script may name what nothing defines
  Symbolic symbolic = Symbolic::none;

  // Whether undefined symbols are left to ld.so. By default only in a shared library.
  std::optional<bool> allow_undefined;
  // Whether the shared libraries among the inputs may have references that nothing defines.
  bool allow_library_undefined = true;
  Severity unresolved = Severity::error;  // of those that are not allowed
  std::vector<std::string> may_be_undefined;
  // Whether ld.so may still find them a definition. By default an executable asks it only for
  // those that it reaches through the GOT or the PLT.
  std::optional<bool> dynamic_undefined_weak;
  bool allow_duplicates = false;
  std::vector<std::string> undefined;  // pulled from archives and kept, if anything defines them
  std::vector<std::string> required;   // likewise, and an error if nothing does
  std::vector<std::string> wrapped;    // --wrap
  std::vector<std::pair<std::string, std::string>> defined;  // each NAME, and a script's expression

  bool gc_sections = false;
  bool keep_visible = false;         // and not only what is exported
  bool bounds_keep_sections = true;  // __start_NAME and __stop_NAME do
  uint8_t bounds_visibility = 3;     // STV_PROTECTED
  Folding folding = Folding::none;
  SectionSort section_sort = SectionSort::none;
  int common_order = 0;                   // by alignment: 1 for rising, and -1 for falling
  std::vector<std::string> symbol_order;  // the sections of these come first
  bool share_debug_tails = false;         // of strings, as is always done for those that are loaded
  bool emit_relocations = false;
  Paging paging = Paging::pages;
  bool separate_code = true;     // from headers and constants
  bool shadow_stack = false;     // claimed, whatever the objects say
  bool branch_tracking = false;  // likewise
  bool tracked_plt = false;      // its entries suit branch tracking, even if nothing claims that
  uint32_t needed_isa_levels = 0;
  bool relax = true;
  bool relro = true;
  bool bind_now = false;
  bool eh_frame_header = true;
  bool gnu_hash = true;
  bool sysv_hash = false;
  bool new_dtags = true;  // DT_RUNPATH instead of DT_RPATH
  bool copy_relocations = true;
  bool pack_relative_relocations = false;
  bool allow_text_relocations = false;
  Locals kept_locals = Locals::named;
  std::optional<std::vector<std::string>> kept_symbols;  // sorted; all others are stripped
  std::optional<bool> executable_stack;                  // by default, if an object asks for one
  bool warn_of_executable_stack = true;                  // unless `executable_stack` is given
  uint64_t stack_size = 0;
  uint64_t max_page_size = page_size;
  uint64_t common_page_size = page_size;  // only for scripts to read
  uint64_t dynamic_flags_1 = 0;           // further DF_1_* bits
  std::string init_function = "_init";
  std::string fini_function = "_fini";
  Strip strip = Strip::none;
  Compression debug_compression = Compression::none;
  BuildId build_id = BuildId::fast;
  size_t build_id_size = 20;
  std::string given_build_id;  // its bytes, for BuildId::given
  std::string package_metadata;

  std::string map_file;             // where to write a link map, if anywhere
  std::vector<std::string> traced;  // symbols whose every mention gets a note
  bool cross_reference = false;     // in the map, or else printed
  bool print_memory_usage = false;
  bool list_removed_sections = false;
  bool list_folded_sections = false;
  bool warn_of_symbol_order = true;
  bool warn_of_writable_code = false;
  bool warn_of_common_symbols = false;
  bool warn_of_text_relocations = false;
  Severity missing_protection = Severity::none;  // of an object built without -fcf-protection

  // Asked for only under LTO: the folder for its code. If empty, nothing is cached.
  std::function<std::string()> derived_folder = [] { return ""; };
  LtoSettings lto;
  InputLog* log = nullptr;  // told of every file read or looked for
  // What the caller itself has read and will write: the link fails if any output is an input.
  std::vector<std::string> callers_inputs;
  std::vector<std::string> callers_outputs;
  // For a PatchableLink. The first is asked of each input: one that is not copied stays mapped.
  std::function<bool(const std::string& path, uint64_t size)> copies_input;
  bool leaves_room = false;
  // For a process that exits next: memory and mappings are left to the kernel.
  bool skip_cleanup = false;
  std::optional<uint64_t> threads;  // at least 1; by default as many as the inputs are worth
  std::string make_flags;           // MAKEFLAGS, if the link is one of make's jobs
};

struct LinkResult {
  std::vector<std::string> files;  // every input read, scripts expanded
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
  std::string compiler_messages;
  std::string printed;  // for standard output
};

// The inputs were read and resolved, but do not make an output of the kind or at the addresses that
// were asked for. Another request may succeed, as for code that is not position-independent.
class LayoutError : public Error {
 public:
  explicit LayoutError(const std::string& message) : Error(Status::unbuildable, message) {}
};

// Its threads have ended when this returns, and their number does not change the output.
LinkResult link(const LinkRequest& request);

enum class FileKind {
  unknown,
  object,
  archive,  // thin or not
  shared_library,
  executable,  // also a PIE
  llvm_bitcode,
  gcc_lto_object,
  linker_script,  // text that opens with a command such as GROUP, INPUT or OUTPUT_FORMAT
};

// Judges by the first bytes and headers; it does not throw on damage.
FileKind file_kind(Bytes contents);

struct ListedSymbol {
  std::string name;
  std::string version;  // empty if it has none
  std::string member;   // within an archive
  bool defined = false;
  bool weak = false;
  bool common = false;
  bool hidden = false;          // hidden or internal visibility
  bool relocated = false;       // an object refers to it; LTO code is taken to. See Uses
  bool default_version = true;  // false for NAME@VERSION, true for NAME@@VERSION
  uint8_t type = 0;             // STT_*
};

enum class Uses { ignore, find };  // whether to read the relocations, for ListedSymbol::relocated

// The global definitions and references of an object, LTO object, archive, or (from its dynamic
// symbols) shared library or executable.
std::vector<ListedSymbol> list_symbols(const std::string& path, InputLog* log = nullptr,
                                       Uses uses = Uses::ignore);

struct LibrarySearch {
  std::vector<std::string> folders;
  bool system_folders = true;  // search the system's and GCC's library folders after `folders`
  bool static_only = false;
  std::string sysroot;
  InputLog* log = nullptr;
  std::vector<std::string>* nested_scripts = nullptr;  // gets the scripts that scripts name
};

// A path that opens with `=` or `$SYSROOT`, with the sysroot in their place; any other as it is.
std::string under_sysroot(const std::string& path, const std::string& sysroot);

// What -lNAME finds. ":FILE" looks for exactly that file name, which also finds crt1.o, crtbegin.o
// and the like.
std::optional<std::string> find_library(std::string_view name, const LibrarySearch& search);

// The inputs that a linker script stands for, nested scripts expanded; any other input as it is.
// Commands that name no files, such as ENTRY, go into `settings`, and are errors without it.
std::vector<LinkInput> expand_script(const LinkInput& input, const LibrarySearch& search,
                                     LinkRequest* settings = nullptr);

}  // namespace omos
