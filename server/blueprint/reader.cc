// Builds s-expressions from the lexer's tokens, and words the messages about mistakes in them.
#include "server/blueprint/reader.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "proto/blueprint_lexer.h"
#include "proto/script_line.h"

namespace omos {
namespace {

constexpr std::string_view byte_order_mark = ScriptLine::byte_order_mark;

bool is_control(char c) { return static_cast<uint8_t>(c) < ' ' || c == '\x7f'; }
bool starts_character(char c) { return (static_cast<uint8_t>(c) & 0xc0) != 0x80; }

size_t line_start(const Location& where) {
  const std::string_view before = std::string_view(where.source->text).substr(0, where.offset);
  return before.rfind('\n') + 1;
}

// Without a byte-order mark, and with every line ended by \n alone.
std::string normalized(std::string_view text) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::string result;
  result.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "\r\n") continue;
    result += text[i] == '\r' ? '\n' : text[i];
  }
  return result;
}

class FormReader {
 public:
  explicit FormReader(std::shared_ptr<const SourceText> source)
      : source_(std::move(source)), lexer_(source_->text) {}

  std::vector<Form> read_all() {
    if (source_->text.starts_with("#!")) lexer_.skip_line();
    std::vector<Form> forms;
    while (advance()) {
      if (token_.kind == TokenKind::close)
        fail_at(here(), "this ) closes nothing", "remove it, or add its (");
      if (token_.text.starts_with("#!"))
        fail_at(here(), "#! is not at the very start of the file",
                "remove all that comes before it");
      forms.push_back(read_form(0));
    }
    return forms;
  }

 private:
  // Whether there was another token.
  bool advance() {
    token_ = lexer_.next();
    return token_.kind != TokenKind::end;
  }

  Location here(size_t offset_in_token = 0) const {
    return {source_, token_.text.data() - source_->text.data() + offset_in_token};
  }

  Form read_form(size_t depth) {
    if (++form_count_ > max_nodes)
      fail_at(here(), "more than a million expressions", "name a folder or an archive instead");
    if (token_.kind == TokenKind::open) return read_list(depth + 1);
    return token_.kind == TokenKind::word ? read_atom() : read_string();
  }

  Form read_list(size_t depth) {
    Form list{.kind = Form::Kind::list, .where = here()};
    if (depth > max_nesting)
      fail_at(list.where, "more than 1000 levels of nesting", "merge takes any number of operands");
    while (advance()) {
      if (token_.kind == TokenKind::close) return list;
      list.items.push_back(read_form(depth));
    }
    fail_at(list.where, "this ( is never closed", "add the missing )");
  }

  Form read_string() const {
    Form string{.kind = Form::Kind::string, .where = here()};
    const StringFault fault = read_string_literal(token_.text, [&](char c) { string.text += c; });
    if (fault.kind == StringFault::unknown_escape)
      fail_at(here(fault.offset), "unknown escape in a string", "write \\\\ for a backslash");
    if (fault.kind == StringFault::zero_byte)
      fail_at(here(fault.offset), "a string cannot hold a zero byte", "remove it");
    if (token_.kind == TokenKind::unclosed_string)
      fail_at(string.where, "this string is never closed", "add the missing \"");
    return string;
  }

  Form read_atom() const {
    Form atom{.kind = Form::Kind::word, .text = std::string(token_.text), .where = here()};
    if (atom.text.starts_with("“") || atom.text.starts_with("”"))
      fail_at(here(), "a typographic quotation mark", "write strings between plain \" marks");
    if (const auto bad = std::ranges::find_if(atom.text, is_control); bad != atom.text.end())
      fail_at(here(bad - atom.text.begin()),
              fmt::format("unexpected byte {:#04x}", static_cast<int>(*bad)),
              "a blueprint is UTF-8 text");
    const bool is_hex = atom.text.starts_with("0x") || atom.text.starts_with("0X");
    const std::string_view digits = std::string_view(atom.text).substr(is_hex ? 2 : 0);
    const auto [end, error] =
        std::from_chars(digits.begin(), digits.end(), atom.number, is_hex ? 16 : 10);
    if (digits.empty() || end != digits.end()) return atom;
    if (error != std::errc())
      fail_at(atom.where, "this number does not fit in 64 bits",
              "if it is a name, put it in quotes");
    atom.kind = Form::Kind::integer;
    return atom;
  }

  std::shared_ptr<const SourceText> source_;
  BlueprintLexer lexer_;
  BlueprintToken token_{};
  size_t form_count_ = 0;
};

}  // namespace

SourceText::SourceText(std::string path, std::string text)
    : path(std::move(path)), text(std::move(text)), positions_(1) {
  for (size_t offset = stride; offset <= this->text.size(); offset += stride)
    positions_.push_back(position_of(offset));
}

SourceText::Position SourceText::position_of(size_t offset) const {
  const size_t known = std::min(offset / stride, positions_.size() - 1);
  Position position = positions_[known];
  for (size_t at = known * stride; at < offset; ++at) {
    position.column += starts_character(text[at]) ? 1 : 0;
    if (text[at] == '\n') position = {position.line + 1, 1};
  }
  return position;
}

std::string Location::describe() const {
  const auto [line, column] = source->position_of(offset);
  return fmt::format("{}:{}:{}", source->path, line, column);
}

std::string message_at(const Location& where, std::string_view cause, std::string_view remedy) {
  if (!where.source) return std::string(cause);
  constexpr size_t context = 100;  // bytes of a long line that are shown on each side of the caret
  const std::string& text = where.source->text;
  size_t start = std::max(line_start(where), where.offset - std::min(where.offset, context));
  size_t end = std::min({text.find('\n', where.offset), where.offset + context, text.size()});
  while (start < where.offset && !starts_character(text[start])) ++start;
  while (end > where.offset && !starts_character(text[end])) --end;

  std::string line = text.substr(start, end - start);
  std::replace_if(line.begin(), line.end(), is_control, ' ');
  const std::string indent(std::count_if(&text[start], &text[where.offset], starts_character), ' ');
  return fmt::format("{}: {}\n  {}\n  {}^{}{}", where.describe(), cause, line, indent,
                     remedy.empty() ? "" : "\n  ", remedy);
}

void fail_at(const Location& where, std::string_view cause, std::string_view remedy,
             Status status) {
  throw Error(status, message_at(where, cause, remedy));
}

std::vector<Form> read_forms(std::string path, std::string_view text) {
  if (text.size() > max_blueprint_size)
    fail("{}: neither an ELF file nor a blueprint, which holds at most 16 MiB of text", path);
  if (is_utf16(text)) fail("{}: this is UTF-16 text; save the blueprint as UTF-8", path);
  if (text.substr(0, 512).find('\0') != std::string_view::npos)
    fail("{}: neither an ELF file nor a blueprint, which is UTF-8 text", path);
  return FormReader(std::make_shared<SourceText>(std::move(path), normalized(text))).read_all();
}

std::string string_literal(std::string_view text) {
  std::string literal;
  write_string_literal(text, [&](char c) { literal += c; });
  return literal;
}

}  // namespace omos
