// Reads the part of the blueprint language that changes no behaviour: a name, inside any number of
// harmless `specialize` and `plugins` calls. All else, mistakes included, is left to the daemon.
#include "bootstrap-loader/blueprint.h"

#include <sys/mman.h>

#include <climits>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/names.h"
#include "proto/blueprint_lexer.h"
#include "proto/launcher.h"
#include "proto/passes.h"
#include "proto/script_line.h"

namespace omos::bare {
namespace {

// The kinds of `specialize` that change only how fast a program runs.
constexpr auto harmless_kinds = pass_switches_and("deep reorder");
constexpr int max_nested_files = 32;

// An interpreter of another name may still be this very file, through a link or as a copy.
bool is_foreign(const ScriptLine& line) {
  if (!line.is_present || line.names_loader()) return false;
  return !line.interpreter.starts_with('/') || line.interpreter.size() >= PATH_MAX ||
         !is_same_file(join({line.interpreter}), "/proc/self/exe");
}

// A word as it stands, or a string's value. Null for any other token, and for what is no path.
const char* name_in(const BlueprintToken& token) {
  // An escape has at most four bytes.
  if (token.text.size() > size_t{4} * PATH_MAX || token.text.find('\0') != Text::npos)
    return nullptr;
  char* const name = allocate(token.text.size() + 1);
  char* end = name;
  if (token.kind == TokenKind::word)
    end = append(name, token.text);
  else if (token.kind != TokenKind::string || read_string_literal(token.text, [&](char byte) {
                                                *end++ = byte;
                                              }).kind != StringFault::none)
    return nullptr;
  *end = 0;
  release_from(end + 1);
  // A lone \0 stays as it is written, but was probably meant as a zero byte.
  if (token.kind == TokenKind::string && token.text.find("\\0") != Text::npos &&
      token.text.find("\\\\0") == Text::npos)
    return nullptr;
  return end != name && end - name < PATH_MAX ? name : nullptr;
}

// Null unless the whole text is one name inside harmless calls.
const char* sole_name(Text text) {
  const ScriptLine line(text);
  // Neither another language's script nor `#!omos NAME` means what the text after it says.
  if (is_foreign(line) || !line.blueprint_name().empty()) return nullptr;
  BlueprintLexer lexer(from(text, text.starts_with(ScriptLine::byte_order_mark) ? 3 : 0));
  if (line.is_present) lexer.skip_line();

  size_t depth = 0;
  BlueprintToken token = lexer.next();
  for (; token.kind == TokenKind::open; token = lexer.next(), ++depth) {
    const Text operator_name = lexer.next().text;
    token = lexer.next();
    if (operator_name == "plugins" && token.kind == TokenKind::open) {
      do token = lexer.next();
      while (token.kind == TokenKind::word || token.kind == TokenKind::string);
      if (token.kind == TokenKind::close) continue;
    }
    if (operator_name != "specialize") return nullptr;
    const char* kind = name_in(token);
    if (token.kind != TokenKind::string || !kind || !is_listed(kind, harmless_kinds.data()))
      return nullptr;
    release_from(kind);
  }
  for (; depth > 0; --depth)
    if (lexer.next().kind != TokenKind::close) return nullptr;
  return lexer.next().kind == TokenKind::end ? name_in(token) : nullptr;
}

class FileContents {
 public:
  explicit FileContents(const File& file) {
    const struct stat status = status_of(file.number());
    if (!S_ISREG(status.st_mode)) return;
    const long address = sys(SYS_mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (address > 0) text_ = {reinterpret_cast<const char*>(address), size_t(status.st_size)};
  }
  FileContents(const FileContents&) = delete;
  FileContents& operator=(const FileContents&) = delete;
  ~FileContents() {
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
    const FileContents contents(opened);
    const auto trailer = launcher::read_trailer(contents.text());
    if (!trailer && is_linked_elf(contents.text())) return {file, name};
    // An upgrade may turn a wrapped program into a script.
    if (depth > 0 && is_foreign(ScriptLine(contents.text()))) return {file, name};
    // Only the daemon knows what to call a program whose wrapper is named through a link.
    if (depth > 0 && last_part(follow_links(file)) != last_part(file)) break;
    name = sole_name(trailer ? trailer->blueprint : contents.text());
    if (!name) break;
    file = resolve_name(process, name, file);
  }
  return {};
}

}  // namespace omos::bare
