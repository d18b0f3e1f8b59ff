// Follows the link specs of gcc's driver.
#include "server/eval/runtime_libraries.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace omos::modules {
namespace {

struct RuntimeSwitch {
  std::string_view name;  // of -fNAME, -fNAME=VALUE and -fno-NAME
  std::string_view library;
};

constexpr RuntimeSwitch runtime_switches[] = {
    {"profile-arcs", "gcov"}, {"profile-generate", "gcov"},       {"openmp", "gomp"},
    {"openacc", "gomp"},      {"tree-parallelize-loops", "gomp"}, {"gnu-tm", "itm"}};

// The checks that -fsanitize=NAME stands for. "undefined" leaves out three of its kind.
std::vector<std::string> checks_named(const std::string& name) {
  if (name == "shift") return {"shift-base", "shift-exponent"};
  if (name != "undefined") return {name};
  return split(
      "shift-base shift-exponent integer-divide-by-zero unreachable vla-bound null return "
      "signed-integer-overflow bounds alignment object-size nonnull-attribute "
      "returns-nonnull-attribute bool enum vptr pointer-overflow builtin",
      " ");
}

// Applies -fPREFIX=NAME,... or -fno-PREFIX=NAME,... to `checks`, if the flag is one of them.
void apply_check_flag(const std::string& flag, std::string_view prefix,
                      std::set<std::string>& checks) {
  const bool adds = flag.starts_with(fmt::format("-f{}=", prefix));
  if (!adds && !flag.starts_with(fmt::format("-fno-{}=", prefix))) return;
  for (const std::string& name : split(flag.substr(flag.find('=') + 1), ",")) {
    if (name == "all" && !adds) checks.clear();
    for (const std::string& check : checks_named(name))
      if (adds)
        checks.insert(check);
      else
        checks.erase(check);
  }
}

void add_sanitizers(const std::vector<std::string>& flags, std::set<std::string>& libraries) {
  std::set<std::string> checks;
  std::set<std::string> trapping;  // these execute a trap instead of calling the library
  bool traps_all = false;
  for (const std::string& flag : flags) {
    apply_check_flag(flag, "sanitize", checks);
    apply_check_flag(flag, "sanitize-trap", trapping);
    if (flag.ends_with("sanitize-undefined-trap-on-error") || flag.ends_with("sanitize-trap") ||
        flag.ends_with("sanitize-trap=all"))
      traps_all = !flag.starts_with("-fno-");
  }
  const bool has_leak = checks.erase("leak") != 0;
  if (checks.erase("address") != 0)
    libraries.insert("asan");
  else if (checks.erase("thread") != 0)
    libraries.insert("tsan");
  else if (has_leak)
    libraries.insert("lsan");
  if (checks.erase("hwaddress") != 0) libraries.insert("hwasan");
  for (const char* without_library : {"kernel-address", "kernel-hwaddress", "pointer-compare",
                                      "pointer-subtract", "shadow-call-stack"})
    checks.erase(without_library);
  if (!traps_all && !std::ranges::includes(trapping, checks)) libraries.insert("ubsan");
}

bool is_sanitizer(const std::string& library) { return library.ends_with("san"); }

bool starts_a_program(const Module& module) {
  return module.executable() == nullptr && std::ranges::any_of(module.parts, [](const Part& part) {
           return part.unit->is_object() && part.binding("_start").shows("_start");
         });
}

bool has_static_c_library(const Module& module) {
  return std::ranges::any_of(module.parts,
                             [](const Part& part) { return name_of(part.unit->path) == "libc.a"; });
}

Module open_runtime(const std::string& library, const Module& user, const Node& origin,
                    UnitStore& store, InputLog& inputs) {
  const LibrarySearch search{.static_only = has_static_c_library(user), .log = &inputs};
  if (search.static_only && is_sanitizer(library))
    fail_at(origin.where, "a sanitizer needs the shared C library",
            "write /lib/libc instead of /lib/libc-static");
  const auto path = find_library(library, search);
  if (!path)
    fail_at(origin.where, fmt::format("these flags need lib{}, which is not installed", library),
            "install it with gcc's other development files, or take the flag out",
            Status::not_found);
  Module runtime = store.open(*path, origin);
  // Its .preinit_array starts the sanitizer before any constructor. Only an executable has one.
  if (is_sanitizer(library) && starts_a_program(user))
    if (const auto start = find_library(fmt::format(":lib{}_preinit.o", library), search))
      merge_into(runtime, store.open(*start, origin), origin);
  store.add_needed(runtime);
  std::erase_if(runtime.parts, [&](const Part& part) { return user.find(*part.unit) != nullptr; });
  return runtime;
}

}  // namespace

std::set<std::string> runtime_libraries_for(const std::vector<std::string>& flags) {
  std::set<std::string> libraries;
  for (const auto& [name, library] : runtime_switches) {
    const std::string on = fmt::format("-f{}", name);
    const std::string off = fmt::format("-fno-{}", name);
    bool is_on = false;
    for (const std::string& flag : flags)
      if (const std::string_view key = variable_name(flag); key == on || key == off)
        is_on = key == on;
    if (is_on) libraries.emplace(library);
  }
  for (const std::string& flag : flags) {
    if (flag == "--coverage" || flag == "-coverage") libraries.insert("gcov");
    if (flag == "-pthread") libraries.insert("pthread");
  }
  add_sanitizers(flags, libraries);
  return libraries;
}

void add_runtime_libraries(Module& module, UnitStore& store, InputLog& inputs) {
  std::map<std::string, const Node*> wanted;
  for (const Part& part : module.parts)
    for (const std::string& library : part.unit->runtime_libraries)
      wanted.emplace(library, part.origin);
  if (wanted.contains("asan") && wanted.contains("tsan"))
    fail_at(wanted["tsan"]->where, "-fsanitize=thread cannot be combined with -fsanitize=address",
            "give all sources the same one");
  if (wanted.contains("asan") || wanted.contains("tsan")) wanted.erase("lsan");

  // A sanitizer goes before the C library, whose functions it intercepts.
  std::ptrdiff_t sanitizer_count = 0;
  for (const auto& [library, origin] : wanted) {
    Module runtime = open_runtime(library, module, *origin, store, inputs);
    if (is_sanitizer(library) && !runtime.parts.empty() && runtime.parts[0].named &&
        module.executable() == nullptr) {
      module.parts.insert(module.parts.begin() + sanitizer_count++, std::move(runtime.parts[0]));
      runtime.parts.erase(runtime.parts.begin());
    }
    merge_into(module, std::move(runtime), *origin);
  }
}

}  // namespace omos::modules
