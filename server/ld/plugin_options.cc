// No plugin is loaded: the linker runs the compilers' own programs. This turns the options that a
// driver gives its plugin into theirs.
#include <algorithm>
#include <array>

#include "base/variables.h"
#include "server/ld/options.h"

namespace omos::ld {
namespace {

// What llvm-lto2 calls each. One that ends in `=` takes a value.
constexpr auto llvm_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"mcpu=", "-mcpu="},
    {"sample-profile=", "-lto-sample-profile-file="},
    {"cs-profile-generate", "-lto-cspgo-gen"},
    {"cs-profile-path=", "-lto-cspgo-profile-file="},
    {"new-pass-manager", "-use-new-pm"},
    {"legacy-pass-manager", "-use-new-pm=false"},
    {"debug-pass-manager", "-debug-pass-manager"},
    {"opt-remarks-filename=", "-pass-remarks-output="},
    {"opt-remarks-passes=", "-pass-remarks-filter="},
    {"opt-remarks-format=", "-pass-remarks-format="},
    {"opt-remarks-with-hotness", "-pass-remarks-with-hotness"},
    {"opt-remarks-hotness-threshold=", "-pass-remarks-hotness-threshold="},
    {"stats-file=", "-lto-stats-file="},
    {"cache-dir=", "-cache-dir="},
});

void gcc_option(LtoSettings& lto, Arg option) {
  // The linker writes the resolutions itself, and searches every library again afterwards.
  if (option.starts_with("-fresolution=") || option.starts_with("-pass-through=") ||
      option == "-linker-output-known" || option == "-linker-output-auto-nolto-rel")
    return;
  if (option == "-nop" || option == "-debug" || !option.starts_with('-'))
    fail("it is not supported");
  lto.gcc_wrapper_options.push_back(option);
}

void llvm_option(LdCommand& command, Arg option) {
  LtoSettings& lto = command.request.lto;
  // Each file says whether it is for ThinLTO, and the other two only save time.
  if (option == "thinlto" || option == "disable-verify" || option.starts_with("lto-partitions="))
    return;
  if (option.starts_with("dwo_dir=")) {  // which Clang adds for -gsplit-dwarf
    command.complaints.emplace_back(
        "llvm-lto2 cannot split debug information, so it stays in the output");
  } else if (option.starts_with("jobs=")) {
    lto.llvm_jobs = option.substr(5);
    if (lto.llvm_jobs != "all") number(lto.llvm_jobs, 10);
  } else if (option.size() == 2 && option[0] == 'O') {
    choice(option, "O0 O1 O2 O3");
    lto.llvm_level = option[1];
  } else if (option.starts_with('-')) {
    lto.llvm_options.push_back(option);
  } else {
    const size_t equals = option.find('=');
    const std::string name = option.substr(0, equals == std::string::npos ? equals : equals + 1);
    const auto* known =
        std::ranges::find(llvm_names, name, &decltype(llvm_names)::value_type::first);
    if (known == llvm_names.end()) fail("it is not supported");
    lto.llvm_options.push_back(std::string(known->second) + option.substr(name.size()));
  }
}

}  // namespace

void apply_plugin_option(Parser& parser, Arg option) {
  LtoSettings& lto = parser.request.lto;
  if (option.ends_with("/lto-wrapper")) {  // GCC's first option
    lto.gcc_wrapper = option;
    lto.gcc_driver = variable("COLLECT_GCC");
    lto.gcc_options = variable("COLLECT_GCC_OPTIONS");
    const size_t wish = lto.gcc_options->rfind("'-flto");
    const size_t refusal = lto.gcc_options->rfind("'-fno-lto'");
    lto.prefers_intermediate_code =
        wish != std::string::npos && (refusal == std::string::npos || refusal < wish);
  } else if (!lto.gcc_wrapper.empty()) {
    gcc_option(lto, option);
  } else {
    llvm_option(parser.command, option);
  }
}

}  // namespace omos::ld
