// Searches ld.so's bytes first, and decodes only the few functions that this turns up.
#include "server/passes/dlopen/hook_sites.h"

#include <algorithm>

#include "server/arch/branches.h"
#include "server/arch/detour.h"

namespace omos {
namespace {

using namespace std::string_view_literals;

// What it prints under LD_DEBUG=reloc, in every version of glibc.
constexpr std::string_view relocator_message = "\nrelocation processing: %s%s\n\0"sv;

Bytes code_of(const ElfModule& module, FunctionRange function) {
  return module.bytes_at(function.start, function.end - function.start);
}

uint64_t address_of_text(const ElfModule& module, std::string_view text) {
  for (const Elf64_Phdr& segment : module.segments())
    if (segment.p_type == PT_LOAD)
      if (const size_t at = text_of(module.bytes_at(segment.p_vaddr, segment.p_filesz)).find(text);
          at != std::string_view::npos)
        return segment.p_vaddr + at;
  return 0;
}

// A compiler may have moved the message into a part of the function that is only jumped to.
bool is_called(const ElfModule& module, const std::vector<FunctionRange>& functions,
               uint64_t address) {
  return std::ranges::any_of(functions, [&](FunctionRange caller) {
    return arch::may_call(code_of(module, caller), {caller.start}, {address});
  });
}

}  // namespace

std::vector<SystemCallSite> find_system_calls(const ElfModule& interpreter,
                                              const std::set<uint64_t>& numbers,
                                              arch::Decoder& decoder) {
  std::vector<SystemCallSite> sites;
  for (const FunctionRange function : function_ranges(interpreter))
    for (const auto [offset, number] :
         arch::system_calls_in(code_of(interpreter, function), decoder))
      if (numbers.contains(number)) sites.push_back({function, function.start + offset, number});
  return sites;
}

FunctionRange find_relocator(const ElfModule& interpreter) {
  const std::vector<FunctionRange> functions = function_ranges(interpreter);
  std::vector<FunctionRange> found;
  if (const uint64_t message = address_of_text(interpreter, relocator_message))
    std::ranges::copy_if(functions, std::back_inserter(found), [&](FunctionRange function) {
      return arch::may_take_address(code_of(interpreter, function), {function.start}, {message});
    });
  if (found.size() != 1 || !is_called(interpreter, functions, found[0].start))
    fail("its function that relocates a library cannot be found");
  return found[0];
}

}  // namespace omos
