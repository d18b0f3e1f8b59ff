// Tells which option an argument is, as GNU ld's use of getopt_long_only does.
#include <algorithm>

#include "server/ld/options.h"

namespace omos::ld {
namespace {

// GNU ld's other long options. They must be known, or -unique would be read as -u nique.
constexpr std::string_view unsupported_options =
    "accept-unknown-input-arch architecture assert ctf-share-types ctf-variables "
    "default-imported-symver disable-multiple-abs-defs embedded-relocs "
    "enable-non-contiguous-regions enable-non-contiguous-regions-warnings error-handling-script "
    "force-exe-suffix force-group-allocation gpsize ld-generated-unwind-info map-whole-files "
    "mri-script no-ctf-variables no-define-common no-demangle no-map-whole-files "
    "no-strip-discarded noinhibit-exec out-implib print-map-discarded qmagic split-by-file "
    "split-by-reloc stats target-help task-link Tldata-segment traditional-format "
    "Trodata-segment unique version-exports-section warn-alternate-em warn-constructors "
    "warn-section-align";

template <typename Visit>
void for_each_word(std::string_view words, const Visit& visit) {
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    visit(word);
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
}

}  // namespace

OptionMatcher::OptionMatcher() {
  for (const LdOption& option : options())
    for_each_word(option.names, [&](std::string_view name) { names_.emplace_back(name, &option); });
  for_each_word(unsupported_options,
                [&](std::string_view name) { names_.emplace_back(name, nullptr); });
  std::ranges::sort(names_);
}

// A long option takes one dash or two, may be cut short while no other begins alike, and has its
// value after `=`. A letter's value may follow at once.
OptionMatcher::Match OptionMatcher::match(const std::string& argument) const {
  const bool two_dashes = argument.starts_with("--");
  const std::string_view body = std::string_view(argument).substr(two_dashes ? 2 : 1);
  const std::string_view name = body.substr(0, body.find('='));
  const auto first_from = [&](std::string_view start) {
    return std::ranges::lower_bound(names_, start, {}, &Named::first);
  };
  // -output is `-o utput`, and -lib is a library.
  const bool may_be_long =
      name.size() > 1 &&
      (two_dashes || (name[0] != 'l' && !name.starts_with("output") &&
                      !name.starts_with("oformat") && !name.starts_with("omagic")));
  const auto first = first_from(name);
  if (may_be_long && first != names_.end() && first->first.starts_with(name)) {
    for (auto other = first;
         first->first != name && other != names_.end() && other->first.starts_with(name); ++other)
      if (other->second != first->second)
        fail("option {} is ambiguous\n  it may be --{} or --{}", argument, first->first,
             other->first);
    if (first->second == nullptr)
      fail("option {} is not supported\n  see `ld --help` for the options that are", argument);
    return {first->second, name.size() < body.size()
                               ? std::optional(std::string(body.substr(name.size() + 1)))
                               : std::nullopt};
  }
  if (const auto letter = first_from(body.substr(0, 1));
      !two_dashes && letter != names_.end() && letter->first == body.substr(0, 1)) {
    if (body.size() == 1) return {letter->second};
    // A compiler's flag such as -fPIC, or another linker's -export-all, is no -f or -e.
    const bool is_stray = body[0] == 'f' || (body[0] == 'e' && name.find('-') != std::string::npos);
    if (letter->second->takes == Takes::value && !is_stray)
      return {letter->second, std::string(body.substr(1))};
  }
  fail("unknown option {}\n  see `ld --help` for the options that are supported", argument);
}

}  // namespace omos::ld
