// The kernel takes `#!` only as a file's first two bytes, reads the line up to its LF, and passes
// all that follows the interpreter as one argument.
#include "server/tools/script_check.h"

#include "base/files.h"
#include "proto/script_line.h"

namespace omos::tools {
namespace {

constexpr size_t max_line_size = 255;  // the kernel's BINPRM_BUF_SIZE, less one

std::string saving_fault(std::string_view text, const ScriptLine& line) {
  const size_t end = std::min(text.find_first_of("\r\n"), text.size());
  const std::string_view ending = text.substr(end, 2);
  // The loader cuts a CR off NAME, and env -S takes it for a space.
  const bool survives_cr = !line.blueprint_name().empty() ||
                           (line.uses_env() && line.argument.starts_with('-') && ending == "\r\n");
  const bool has_cr = ending.starts_with('\r') && !survives_cr;
  if (text.starts_with(ScriptLine::byte_order_mark))
    return fmt::format("a byte-order mark (BOM) comes before #!; save it as UTF-8 without one{}",
                       has_cr ? ", and with LF line ends instead of CRLF" : "");
  if (has_cr)
    return "the kernel takes the carriage return (CR) that ends the #! line for part of the "
           "command; save it with LF line ends instead of CRLF";
  if (end > max_line_size)
    return "the kernel reads only 255 bytes of the #! line; write #!/usr/bin/env omos";
  return {};
}

std::string argument_fault(const ScriptLine& line) {
  if (line.argument.find_first_of(" \t") == std::string_view::npos) return {};
  if (line.uses_env() ? line.argument.starts_with('-') : !line.blueprint_name().empty()) return {};
  return fmt::format("the kernel passes \"{}\" as one word; begin the line with #!/usr/bin/env -S",
                     line.argument);
}

std::string interpreter_fault(const std::string& interpreter) {
  constexpr std::string_view remedy = "write the loader's full path, or #!/usr/bin/env omos";
  if (!interpreter.starts_with('/'))
    return fmt::format("the kernel seeks {} in the working folder, not on PATH; {}", interpreter,
                       remedy);
  if (::access(interpreter.c_str(), X_OK) != 0 || is_folder(interpreter))
    return fmt::format("there is no program {}; {}", interpreter, remedy);
  return {};
}

}  // namespace

std::string script_line_fault(const std::string& blueprint) {
  const MappedFile file(blueprint);
  const std::string_view text = text_of(file.bytes());
  const ScriptLine line(text);
  if (!line.is_present) return {};
  if (std::string fault = saving_fault(text, line); !fault.empty()) return fault;
  if (std::string fault = argument_fault(line); !fault.empty()) return fault;
  // A blueprint that is not executable may be on its way to another machine.
  if (::access(blueprint.c_str(), X_OK) != 0) return {};
  return interpreter_fault(std::string(line.interpreter));
}

}  // namespace omos::tools
