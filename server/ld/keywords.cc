// What each keyword of -z does.
#include <elf.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/text.h"
#include "server/ld/options.h"
#include "server/link/target.h"

namespace omos::ld {
namespace {

constexpr auto dynamic_flags = std::to_array<std::pair<std::string_view, uint64_t>>({
    {"origin", DF_1_ORIGIN},
    {"nodelete", DF_1_NODELETE},
    {"nodlopen", DF_1_NOOPEN},
    {"initfirst", DF_1_INITFIRST},
    {"interpose", DF_1_INTERPOSE},
    {"nodump", DF_1_NODUMP},
    {"nodefaultlib", DF_1_NODEFLIB},
    {"global", DF_1_GLOBAL},
    {"globalaudit", DF_1_GLOBAUDIT},
    {"loadfltr", DF_1_LOADFLTR},
});

// GNU ld's keywords that ask for what is done anyway, or only tune ld.so's effort; and its others.
constexpr std::string_view keywords_already_so =
    "combreloc nocombreloc nocommon nounique nounique-symbol noextern-protected-data "
    "noindirect-extern-access";
constexpr std::string_view unsupported_keywords =
    "call-nop common indirect-extern-access lam-report lam-u48 lam-u48-report lam-u57 "
    "lam-u57-report noreloc-overflow report-relative-reloc unique unique-symbol";

bool is_among(std::string_view words, Arg word) {
  return std::ranges::count(split(words, " "), word) != 0;
}

uint64_t page_size_from(Arg text) {
  const uint64_t size = number(text);
  if (!std::has_single_bit(size) || size < page_size || size > (1U << 30))
    fail("a page size must be a power of two, from 4096 to 1 GiB");
  return size;
}

bool set_switch(LinkRequest& request, Arg word) {
  const auto toggle = [&](std::string_view on, std::string_view off, auto& setting) {
    if (word == on || word == off) setting = word == on;
    return word == on || word == off;
  };
  return toggle("now", "lazy", request.bind_now) || toggle("relro", "norelro", request.relro) ||
         toggle("execstack", "noexecstack", request.executable_stack) ||
         toggle("undefs", "defs", request.allow_undefined) ||
         toggle("notext", "text", request.allow_text_relocations) ||
         toggle("textoff", "text", request.allow_text_relocations) ||
         toggle("muldefs", "nomuldefs", request.allow_duplicates) ||
         toggle("copyreloc", "nocopyreloc", request.copy_relocations) ||
         toggle("separate-code", "noseparate-code", request.separate_code) ||
         toggle("nostart-stop-gc", "start-stop-gc", request.bounds_keep_sections) ||
         toggle("dynamic-undefined-weak", "nodynamic-undefined-weak",
                request.dynamic_undefined_weak) ||
         toggle("pack-relative-relocs", "nopack-relative-relocs",
                request.pack_relative_relocations);
}

}  // namespace

void apply_keyword(Parser& parser, Arg word) {
  LinkRequest& request = parser.request;
  for (const auto& [name, flag] : dynamic_flags) {
    if (word != name) continue;
    request.dynamic_flags_1 |= flag;
    return;
  }
  if (set_switch(request, word)) return;
  const std::string value = word.substr(word.find('=') + 1);
  if (word.starts_with("max-page-size=")) {
    request.max_page_size = page_size_from(value);
  } else if (word.starts_with("common-page-size=")) {
    request.common_page_size = page_size_from(value);
  } else if (word.starts_with("stack-size=")) {
    request.stack_size = number(value);
  } else if (word.starts_with("start-stop-visibility=")) {
    request.bounds_visibility = choice(value, "default internal hidden protected");
  } else if (word.starts_with("cet-report=")) {
    request.missing_protection = static_cast<Severity>(choice(value, "none warning error"));
  } else if (is_among(linker::target::isa_levels, word)) {
    request.needed_isa_levels |= 1U << choice(word, linker::target::isa_levels);
  } else if (word == "shstk") {
    request.shadow_stack = true;
  } else if (word == "ibt" || word == "ibtplt") {
    request.tracked_plt = true;
    request.branch_tracking |= word == "ibt";
  } else if (is_among(unsupported_keywords, word.substr(0, word.find('=')))) {
    fail("it is not supported");
  } else if (!is_among(keywords_already_so, word)) {
    parser.command.complaints.push_back(fmt::format("-z {} ignored", word));
  }
}

}  // namespace omos::ld
