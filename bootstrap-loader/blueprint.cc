// Reads the part of the blueprint language that changes no behaviour: a name, inside any number of
// harmless `specialize` calls. All else, mistakes included, is left to the daemon.
#include "bootstrap-loader/blueprint.h"

#include <sys/mman.h>

#include <climits>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/names.h"
#include "proto/launcher.h"
#include "proto/script_line.h"

namespace omos::bare {
namespace {

constexpr char harmless_kinds[] =
    "no-direct-calls no-concatenate no-hugepages no-skip-empty split preinit deep reorder";
constexpr int max_nested_files = 32;

// An interpreter of another name may still be this very file, through a link or as a copy.
bool is_foreign(const ScriptLine& line) {
  if (!line.is_present || line.names_loader()) return false;
  return !line.interpreter.starts_with('/') || line.interpreter.size() >= PATH_MAX ||
         !same_file(status_of(join({line.interpreter})), status_of("/proc/self/exe"));
}

class Reader {
 public:
  explicit Reader(Text text) : rest_(text) {
    const ScriptLine line(text);
    if (rest_.starts_with(ScriptLine::byte_order_mark)) rest_.remove_prefix(3);
    if (line.is_present) skip_line();
    // Neither another language's script nor `#!omos NAME` means what the text after it says.
    if (is_foreign(line) || !line.blueprint_name().empty()) rest_ = "";
  }

  // Empty unless the whole text has the harmless form.
  Text sole_name() {
    size_t depth = 0;
    for (; take('('); ++depth)
      if (bare_word() != "specialize" || !is_listed(quoted_string(), harmless_kinds)) return {};
    skip_space();
    const Text name = rest_.starts_with('"') ? quoted_string() : bare_word();
    for (; depth > 0; --depth)
      if (!take(')')) return {};
    skip_space();
    return rest_.empty() && name.find('\0') == Text::npos ? name : Text();
  }

 private:
  void skip_line() { rest_ = from(rest_, rest_.find_first_of("\r\n")); }

  void skip_space() {
    while ((rest_ = from(rest_, rest_.find_first_not_of(" \t\r\n\f\v"))).starts_with(';'))
      skip_line();
  }

  bool take(char wanted) {
    skip_space();
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  Text bare_word() {
    skip_space();
    const Text word = before(rest_, rest_.find_first_of(" \t\r\n\f\v();\""));
    rest_.remove_prefix(word.size());
    return word.size() < PATH_MAX ? word : Text();
  }

  // Valid until the next call.
  Text quoted_string() {
    if (!take('"')) return {};
    for (size_t size = 0; size < sizeof string_ && !rest_.empty(); ++size) {
      const char next = rest_.front();
      rest_.remove_prefix(1);
      if (next == '"') return {string_, size};
      string_[size] = next == '\\' ? escaped() : next;
    }
    return {};
  }

  // NUL, which no name holds, for an escape that is not known.
  char escaped() {
    if (rest_.empty()) return 0;
    if (const size_t index = Text("\\\"'?abfnrtv").find(rest_.front()); index != Text::npos) {
      rest_.remove_prefix(1);
      return "\\\"'?\a\b\f\n\r\t\v"[index];
    }
    const bool is_hexadecimal = rest_.front() == 'x';
    if (is_hexadecimal) rest_.remove_prefix(1);
    const Text digits = before("0123456789abcdef", is_hexadecimal ? 16 : 8);
    size_t value = 0;
    for (int count = is_hexadecimal ? 2 : 3; count > 0 && !rest_.empty(); --count) {
      const char next = rest_.front();
      const size_t digit = digits.find(next >= 'A' ? static_cast<char>(next | 0x20) : next);
      if (digit == Text::npos) break;
      value = value * digits.size() + digit;
      rest_.remove_prefix(1);
    }
    return value <= UCHAR_MAX ? static_cast<char>(value) : '\0';
  }

  Text rest_;
  char string_[PATH_MAX];
};

class Contents {
 public:
  explicit Contents(const File& file) {
    const struct stat status = status_of(file.number());
    if (!S_ISREG(status.st_mode)) return;
    const long address = sys(SYS_mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (address > 0) text_ = {reinterpret_cast<const char*>(address), size_t(status.st_size)};
  }
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents() {
    if (!text_.empty()) sys(SYS_munmap, text_.data(), text_.size());
  }
  Text text() const { return text_; }

 private:
  Text text_;
};

// An object is ELF too, but has to be linked.
bool is_linked_elf(Text file) {
  return file.size() >= sizeof(Elf32_Ehdr) && file.starts_with(ELFMAG) &&
         file[offsetof(Elf64_Ehdr, e_type)] != ET_REL;
}

}  // namespace

Original find_original(const Process& process, const char* file) {
  const char* name = file;
  for (int depth = 0; depth < max_nested_files; ++depth) {
    const File opened(file);
    // A program may be executable without being readable.
    if (opened.number() == -EACCES) return {file, name};
    if (!opened) return {nullptr, nullptr, file, opened.number()};
    const Contents contents(opened);
    const auto trailer = launcher::read_trailer(contents.text());
    if (!trailer && is_linked_elf(contents.text())) return {file, name};
    // An upgrade may turn a wrapped program into a script.
    if (depth > 0 && is_foreign(ScriptLine(contents.text()))) return {file, name};
    // Only the daemon knows what to call a program whose wrapper is named through a link.
    if (depth > 0 && last_part(follow_links(file)) != last_part(file)) break;
    Reader reader(trailer ? trailer->blueprint : contents.text());
    const Text inner = reader.sole_name();
    if (inner.empty()) break;
    name = join({inner});
    file = resolve_name(process, inner, file);
  }
  return {};
}

}  // namespace omos::bare
