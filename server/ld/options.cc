// What each option of the front end does.
#include "server/ld/options.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/files.h"
#include "base/text.h"
#include "server/link/target.h"

namespace omos::ld {
namespace {

void append(std::vector<std::string>& list, const std::vector<std::string>& more) {
  for (Arg item : more)
    if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

void build_id(Parser& p, Arg style) {
  LinkRequest& request = p.request;
  if (style.starts_with("0x") && style.size() > 2 && style.size() % 2 == 0) {
    request.build_id = BuildId::given;
    request.given_build_id.clear();
    for (size_t at = 2; at < style.size(); at += 2)
      request.given_build_id += static_cast<char>(number(style.substr(at, 2), 16));
    return;
  }
  if (style == "uuid") {
    std::random_device random;
    return build_id(
        p, fmt::format("0x{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random()));
  }
  constexpr std::array<size_t, 5> sizes{0, 20, 16, 32, 8};
  request.build_id_size = sizes[style.empty() ? 1 : choice(style, "none sha1 md5 sha256 fast")];
  request.build_id = style == "none" ? BuildId::none : BuildId::fast;
}

void define_symbol(Parser& p, Arg text) {
  const size_t equals = text.find('=');
  const std::vector<std::string> name = split(text.substr(0, equals), " \t\"");
  if (equals == std::string::npos || name.size() != 1)
    fail("expected SYMBOL=VALUE, found `{}`", text);
  p.request.defined.emplace_back(name[0], text.substr(equals + 1));
}

void start_section(Parser& p, Arg text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) fail("expected SECTION=ADDRESS, found `{}`", text);
  p.request.section_addresses[text.substr(0, equals)] = number(text.substr(equals + 1), 16);
}

// Kept byte for byte: CMake reserves room in it with empty entries, and later looks for them.
void run_path(Parser& p, Arg folders) {
  std::optional<std::string>& path = p.request.run_path;
  if (!path) {
    path = folders;
  } else if ((":" + *path + ":").find(":" + folders + ":") == std::string::npos) {
    *path += ":" + folders;
  }
}

// For the sake of other linkers, a folder means -rpath.
void just_symbols(Parser& p, Arg path) {
  if (!exists(path) || is_folder(path)) return run_path(p, path);
  p.add_input(path, false);
  p.inputs.back().input.only_symbols = true;
  p.inputs.back().input.is_raw_data = false;
}

void main_script(Parser& p, Arg path) {
  p.add_input(path, false);
  p.inputs.back().input.is_main_script = true;
  p.inputs.back().input.is_raw_data = false;
}

// One a line. A `#` starts a comment.
std::vector<std::string> names_in(Parser& p, Arg path) {
  p.command.read_files.push_back(path);
  const std::string text = read_file(path);
  if (text.find('\0') != std::string::npos)
    fail("{} is not text; if it is in UTF-16, save it as UTF-8", path);
  std::vector<std::string> names;
  for (const std::string& line : split(without_byte_order_mark(text), "\r\n"))
    for (std::string& name : split(line.substr(0, line.find('#')), " \t"))
      names.push_back(std::move(name));
  return names;
}

void without_pages(Parser& p, Paging paging) {
  p.request.paging = paging;
  p.mode.static_only = true;
}

void orphan_handling(Parser& p, Arg mode) {
  const size_t chosen = choice(mode, "place warn error discard");
  p.request.discard_orphans = chosen == 3;
  p.request.orphans = static_cast<Severity>(chosen % 3);
}

void threads(Parser& p, Arg count) {
  p.request.threads.reset();
  if (count.empty()) return;
  p.request.threads = number(count, 10);
  if (*p.request.threads == 0 || *p.request.threads > 1024) fail("there may be 1 to 1024 threads");
}

// Unlike a dynamic list, this leaves a library's other exports open to interposition.
void export_listed(Parser& p, Arg path) { p.request.dynamic_lists.push_back({path, {}, false}); }

void list_cxx_names(Parser& p, std::string_view patterns) {
  p.request.dynamic_lists.push_back({"", fmt::format("{{ {} }}", patterns)});
}

void spare_tags(Parser& p, Arg count) {
  p.request.spare_dynamic_tags = number(count);
  if (p.request.spare_dynamic_tags > 65536) fail("at most 65536 tags may be spare");
}

void unresolved_symbols(Parser& p, Arg method) {
  const size_t ignored =
      choice(method, "report-all ignore-in-object-files ignore-in-shared-libs ignore-all");
  p.request.allow_undefined = (ignored & 1) != 0;
  p.request.allow_library_undefined = (ignored & 2) != 0;
}

void hash_style(Parser& p, Arg style) {
  choice(style, "gnu sysv both");
  p.request.gnu_hash = style != "sysv";
  p.request.sysv_hash = style != "gnu";
}

void compress_debug(Parser& p, Arg method) {
  constexpr std::array methods{Compression::none, Compression::zlib, Compression::zlib,
                               Compression::zstd};
  p.request.debug_compression = methods[choice(method, "none zlib zlib-gabi zstd")];
}

void start_group(Parser& p, Arg) {
  if (p.in_group) fail("groups may not nest");
  p.in_group = true;
  ++p.mode.search_group;
}

void pop_state(Parser& p, Arg) {
  if (p.saved_modes.empty()) fail("no state was pushed");
  p.saved_modes.back().search_group = p.mode.search_group;
  p.mode = p.saved_modes.back();
  p.saved_modes.pop_back();
}

// For options that ask for what is done anyway, or that only tune another linker's effort or
// padding.
void already_so(Parser&, Arg) {}

constexpr Takes flag = Takes::nothing;
constexpr Takes value = Takes::value;

// clang-format off
constexpr auto table = std::to_array<LdOption>({
  {"o output", value, [](Parser& p, Arg v) { p.request.output = v; }},
  {"l library", value, [](Parser& p, Arg v) { p.add_input(v, true); }},
  {"L library-path", value, [](Parser& p, Arg v) { p.request.library_paths.push_back(v); }},
  {"T script", value, main_script},
  {"dT default-script", value, [](Parser& p, Arg v) { p.default_script = v; }},
  {"orphan-handling", value, orphan_handling},
  {"check-sections", flag, [](Parser& p, Arg) { p.request.check_overlaps = true; }},
  {"no-check-sections", flag, [](Parser& p, Arg) { p.request.check_overlaps = false; }},
  {"no-warn-mismatch", flag, [](Parser& p, Arg) { p.request.allow_foreign_data = true; }},
  {"nostdlib", flag, [](Parser& p, Arg) { p.system_folders = false; }},
  {"sysroot", value, [](Parser& p, Arg v) { p.request.sysroot = v == "/" ? "" : v; }},
  {"m", value, [](Parser&, Arg v) { choice(v, linker::target::emulation); }},
  {"b format", value, [](Parser& p, Arg v) { p.mode.is_raw_data = choice(v, fmt::format("binary default {}", linker::target::output_format)) == 0; }},
  {"oformat", value, [](Parser&, Arg v) { choice(v, linker::target::output_format); }},

  {"shared Bshareable", flag, [](Parser& p, Arg) { p.shared = true; p.pie = false; }},
  {"pie pic-executable", flag, [](Parser& p, Arg) { p.pie = true; p.shared = false; }},
  {"no-pie", flag, [](Parser& p, Arg) { p.pie = p.shared = false; }},
  {"N omagic", flag, [](Parser& p, Arg) { without_pages(p, Paging::writable); }},
  {"n nmagic", flag, [](Parser& p, Arg) { without_pages(p, Paging::none); }},
  {"no-omagic", flag, [](Parser& p, Arg) { p.request.paging = Paging::pages; }},
  {"d dc dp", flag, [](Parser& p, Arg) { p.allocates_commons = true; }},
  {"r i Ur relocatable", flag, [](Parser& p, Arg) { p.relocatable = true; }},
  {"static Bstatic dn non_shared", flag, [](Parser& p, Arg) { p.mode.static_only = true; }},
  {"Bdynamic dy call_shared", flag, [](Parser& p, Arg) { p.mode.static_only = false; }},
  {"as-needed", flag, [](Parser& p, Arg) { p.mode.as_needed = true; }},
  {"no-as-needed", flag, [](Parser& p, Arg) { p.mode.as_needed = false; }},
  {"whole-archive", flag, [](Parser& p, Arg) { p.mode.whole_archive = true; }},
  {"no-whole-archive", flag, [](Parser& p, Arg) { p.mode.whole_archive = false; }},
  {"copy-dt-needed-entries add-needed", flag, [](Parser& p, Arg) { p.mode.copies_dependencies = true; }},
  {"no-copy-dt-needed-entries no-add-needed", flag, [](Parser& p, Arg) { p.mode.copies_dependencies = false; }},
  {"start-group (", flag, start_group},
  {"end-group )", flag, [](Parser& p, Arg) { p.in_group = false; }},
  {"push-state", flag, [](Parser& p, Arg) { p.saved_modes.push_back(p.mode); }},
  {"pop-state", flag, pop_state},

  {"e entry", value, [](Parser& p, Arg v) { p.request.entry = v; }},
  {"I dynamic-linker", value, [](Parser& p, Arg v) { p.request.interpreter = v; }},
  {"no-dynamic-linker", flag, [](Parser& p, Arg) { p.request.interpreter.clear(); }},
  {"h soname", value, [](Parser& p, Arg v) { p.request.soname = v; }},
  {"rpath", value, run_path},
  {"R just-symbols", value, just_symbols},
  {"rpath-link", value, [](Parser& p, Arg v) { append(p.request.dependency_paths, split(v, ":")); }},
  {"enable-new-dtags", flag, [](Parser& p, Arg) { p.request.new_dtags = true; }},
  {"disable-new-dtags", flag, [](Parser& p, Arg) { p.request.new_dtags = false; }},
  {"init", value, [](Parser& p, Arg v) { p.request.init_function = v; }},
  {"fini", value, [](Parser& p, Arg v) { p.request.fini_function = v; }},
  {"Ttext-segment image-base", value, [](Parser& p, Arg v) { p.request.base_address = number(v, 16); }},
  {"Ttext", value, [](Parser& p, Arg v) { start_section(p, ".text=" + v); }},
  {"Tdata", value, [](Parser& p, Arg v) { start_section(p, ".data=" + v); }},
  {"Tbss", value, [](Parser& p, Arg v) { start_section(p, ".bss=" + v); }},
  {"section-start", value, start_section},
  {"f auxiliary", value, [](Parser& p, Arg v) { p.request.dynamic_names.emplace_back(DT_AUXILIARY, v); }},
  {"F filter", value, [](Parser& p, Arg v) { p.request.dynamic_names.emplace_back(DT_FILTER, v); }},
  {"audit", value, [](Parser& p, Arg v) { p.request.dynamic_names.emplace_back(DT_AUDIT, v); }},
  {"P depaudit", value, [](Parser& p, Arg v) { p.request.dynamic_names.emplace_back(DT_DEPAUDIT, v); }},
  {"spare-dynamic-tags", value, spare_tags},
  {"hash-style", value, hash_style},
  {"z", value, apply_keyword},

  {"E export-dynamic", flag, [](Parser& p, Arg) { p.request.export_all = true; }},
  {"no-export-dynamic", flag, [](Parser& p, Arg) { p.request.export_all = false; }},
  {"export-dynamic-symbol", value, [](Parser& p, Arg v) { p.request.exported.push_back(v); }},
  {"dynamic-list", value, [](Parser& p, Arg v) { p.request.dynamic_lists.push_back({v}); }},
  {"export-dynamic-symbol-list", value, export_listed},
  {"dynamic-list-data", flag, [](Parser& p, Arg) { p.request.list_variables = true; }},
  {"dynamic-list-cpp-new", flag, [](Parser& p, Arg) { list_cxx_names(p, "_Zn[wa]*; _Zd[la]*;"); }},
  {"dynamic-list-cpp-typeinfo", flag, [](Parser& p, Arg) { list_cxx_names(p, "_ZT[IS]*;"); }},
  {"default-symver", flag, [](Parser& p, Arg) { p.request.soname_as_version = true; }},
  {"version-script", value, [](Parser& p, Arg v) { p.request.version_scripts.push_back({v}); }},
  {"undefined-version", flag, [](Parser& p, Arg) { p.request.allow_undefined_version = true; }},
  {"no-undefined-version", flag, [](Parser& p, Arg) { p.request.allow_undefined_version = false; }},
  {"exclude-libs", value, [](Parser& p, Arg v) { append(p.request.excluded_archives, split(v, ",:")); }},
  {"Bsymbolic", flag, [](Parser& p, Arg) { p.request.symbolic = Symbolic::all; }},
  {"Bsymbolic-functions", flag, [](Parser& p, Arg) { p.request.symbolic = Symbolic::functions; }},
  {"Bgroup", flag, [](Parser& p, Arg) { p.request.dynamic_flags_1 |= DF_1_GROUP; p.request.allow_undefined = p.request.allow_library_undefined = false; }},
  {"Bno-symbolic", flag, [](Parser& p, Arg) { p.request.symbolic = Symbolic::none; }},

  {"u undefined", value, [](Parser& p, Arg v) { p.request.undefined.push_back(v); }},
  {"require-defined", value, [](Parser& p, Arg v) { p.request.required.push_back(v); }},
  {"wrap", value, [](Parser& p, Arg v) { p.request.wrapped.push_back(v); }},
  {"defsym", value, define_symbol},
  {"no-undefined", flag, [](Parser& p, Arg) { p.request.allow_undefined = false; }},
  {"allow-shlib-undefined", flag, [](Parser& p, Arg) { p.request.allow_library_undefined = true; }},
  {"no-allow-shlib-undefined", flag, [](Parser& p, Arg) { p.request.allow_library_undefined = false; }},
  {"unresolved-symbols", value, unresolved_symbols},
  {"warn-unresolved-symbols", flag, [](Parser& p, Arg) { p.request.unresolved = Severity::warning; }},
  {"error-unresolved-symbols", flag, [](Parser& p, Arg) { p.request.unresolved = Severity::error; }},
  {"ignore-unresolved-symbol", value, [](Parser& p, Arg v) { p.request.may_be_undefined.push_back(v); }},
  {"allow-multiple-definition", flag, [](Parser& p, Arg) { p.request.allow_duplicates = true; }},

  {"gc-sections", flag, [](Parser& p, Arg) { p.request.gc_sections = true; }},
  {"no-gc-sections", flag, [](Parser& p, Arg) { p.request.gc_sections = false; }},
  {"gc-keep-exported", flag, [](Parser& p, Arg) { p.request.keep_visible = true; }},
  {"icf", value, [](Parser& p, Arg v) { p.request.folding = static_cast<Folding>(choice(v, "none safe all")); }},
  {"sort-section", value, [](Parser& p, Arg v) { p.request.section_sort = static_cast<SectionSort>(choice(v, "name alignment") + 1); }},
  {"sort-common", Takes::optional_value, [](Parser& p, Arg v) { p.request.common_order = !v.empty() && choice(v, "descending ascending") == 1 ? 1 : -1; }},
  {"symbol-ordering-file", value, [](Parser& p, Arg v) { p.request.symbol_order = names_in(p, v); }},
  {"O", value, [](Parser& p, Arg v) { p.request.share_debug_tails = number(v) >= 2; }},
  {"q emit-relocs", flag, [](Parser& p, Arg) { p.request.emit_relocations = true; }},
  {"relax", flag, [](Parser& p, Arg) { p.request.relax = true; }},
  {"no-relax", flag, [](Parser& p, Arg) { p.request.relax = false; }},
  {"eh-frame-hdr", flag, [](Parser& p, Arg) { p.request.eh_frame_header = true; }},
  {"no-eh-frame-hdr", flag, [](Parser& p, Arg) { p.request.eh_frame_header = false; }},
  {"build-id", Takes::optional_value, build_id},
  {"package-metadata", value, [](Parser& p, Arg v) { p.request.package_metadata = v; }},
  {"s strip-all", flag, [](Parser& p, Arg) { p.request.strip = Strip::all; }},
  {"S strip-debug", flag, [](Parser& p, Arg) { p.request.strip = std::max(p.request.strip, Strip::debug); }},
  {"x discard-all", flag, [](Parser& p, Arg) { p.request.kept_locals = Locals::none; }},
  {"X discard-locals", flag, [](Parser& p, Arg) { p.request.kept_locals = Locals::named; }},
  {"discard-none", flag, [](Parser& p, Arg) { p.request.kept_locals = Locals::all; }},
  {"retain-symbols-file", value, [](Parser& p, Arg v) { std::ranges::sort(p.request.kept_symbols.emplace(names_in(p, v))); }},
  {"compress-debug-sections", value, compress_debug},

  {"plugin", value, already_so},
  {"plugin-opt", value, apply_plugin_option},
  {"threads", Takes::optional_value, threads},
  {"thread-count", value, threads},
  {"no-fork", flag, [](Parser& p, Arg) { p.command.leaves_child = false; }},
  {"no-threads", flag, [](Parser& p, Arg) { p.request.threads = 1; }},
  {"demangle EL g Qy strip-discarded no-ld-generated-unwind-info no-print-map-discarded", flag, already_so},
  {"no-keep-memory reduce-memory-overheads no-accept-unknown-input-arch", flag, already_so},
  {"warn-once no-warn-search-mismatch warn-multiple-gp", flag, already_so},
  {"hash-size max-cache-size", value, [](Parser&, Arg v) { number(v); }},
  {"fuse-ld flto-partition", value, already_so},
  {"flto", Takes::optional_value, already_so},

  {"Map", value, [](Parser& p, Arg v) { p.request.map_file = v; }},
  {"M print-map", flag, [](Parser& p, Arg) { p.request.map_file.assign(1, '-'); }},
  {"cref", flag, [](Parser& p, Arg) { p.request.cross_reference = true; }},
  {"print-memory-usage", flag, [](Parser& p, Arg) { p.request.print_memory_usage = true; }},
  {"dependency-file", value, [](Parser& p, Arg v) { p.command.dependency_file = v; }},
  {"t trace", flag, [](Parser& p, Arg) { p.command.trace = true; }},
  {"y trace-symbol", value, [](Parser& p, Arg v) { p.request.traced.push_back(v); }},
  {"print-gc-sections", flag, [](Parser& p, Arg) { p.request.list_removed_sections = true; }},
  {"no-print-gc-sections", flag, [](Parser& p, Arg) { p.request.list_removed_sections = false; }},
  {"print-icf-sections", flag, [](Parser& p, Arg) { p.request.list_folded_sections = true; }},
  {"no-warn-symbol-ordering", flag, [](Parser& p, Arg) { p.request.warn_of_symbol_order = false; }},
  {"warn-rwx-segments", flag, [](Parser& p, Arg) { p.request.warn_of_writable_code = true; }},
  {"no-warn-rwx-segments", flag, [](Parser& p, Arg) { p.request.warn_of_writable_code = false; }},
  {"warn-common", flag, [](Parser& p, Arg) { p.request.warn_of_common_symbols = true; }},
  {"warn-textrel warn-shared-textrel", flag, [](Parser& p, Arg) { p.request.warn_of_text_relocations = true; }},
  {"warn-execstack", flag, [](Parser& p, Arg) { p.request.warn_of_executable_stack = p.asks_about_stack = true; }},
  {"no-warn-execstack", flag, [](Parser& p, Arg) { p.request.warn_of_executable_stack = p.asks_about_stack = false; }},
  {"fatal-warnings", flag, [](Parser& p, Arg) { p.command.warnings = Severity::error; }},
  {"w no-warnings", flag, [](Parser& p, Arg) { p.command.warnings = Severity::none; }},
  {"no-fatal-warnings", flag, [](Parser& p, Arg) { p.command.warnings = Severity::warning; }},
  {"print-blueprint", flag, [](Parser& p, Arg) { p.command.print_blueprint = true; }},
  {"print-output-format", flag, [](Parser& p, Arg) { p.command.answer += fmt::format("{}\n", linker::target::output_format); }},
  {"print-sysroot", flag, [](Parser& p, Arg) { p.command.answer += p.request.sysroot + "\n"; }},
  {"verbose", flag, [](Parser& p, Arg) { p.command.version = p.command.trace = true; }},
  {"v V", flag, [](Parser& p, Arg) { p.command.version = true; }},
  {"version", flag, [](Parser& p, Arg) { p.command.version = p.command.version_only = true; }},
  {"help", flag, [](Parser& p, Arg) { p.command.help = true; }},
});
// clang-format on

}  // namespace

uint64_t number(Arg text, int base) {
  char* end = nullptr;
  errno = 0;
  const uint64_t value = std::strtoull(text.c_str(), &end, base);
  if (text.empty() || *end != '\0' || errno == ERANGE) fail("`{}` is not a number", text);
  return value;
}

size_t choice(Arg value, std::string_view choices) {
  const std::vector<std::string> all = split(choices, " ");
  const auto found = std::find(all.begin(), all.end(), value);
  if (found == all.end()) fail("`{}` is not supported; choose from: {}", value, join(all, ", "));
  return found - all.begin();
}

std::span<const LdOption> options() { return table; }

}  // namespace omos::ld
