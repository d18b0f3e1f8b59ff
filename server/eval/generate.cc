// Writes the code behind stubs and initializers.
#include "server/eval/generate.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "server/eval/pattern.h"
#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

// Stubs of stubs can double their number, and the length of their names, at every level.
constexpr size_t max_stubs = 250'000;
constexpr size_t max_stub_name = 64 << 10;
constexpr size_t max_stubs_text = 256 << 20;

void refuse_too_many_stubs(const Node& stubs, const std::set<std::string>& functions) {
  const std::string& text = stubs.text_at(1);
  size_t marks = 0;
  for (size_t at = 0; (at = text.find("\\0", at)) != std::string::npos; at += 2) ++marks;
  size_t size = 0;
  for (const std::string& name : functions) {
    if (name.size() > max_stub_name)
      fail_at(stubs.where, fmt::format("the name {}... has more than 64 KiB", name.substr(0, 40)),
              "leave it out of the pattern");
    size += text.size() + marks * name.size();
  }
  if (functions.size() > max_stubs || size > max_stubs_text)
    fail_at(stubs.where, "this makes more than 250,000 stubs, or 256 MiB of assembly",
            "narrow the pattern, or shorten the template");
}

bool is_identifier(std::string_view name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.';
  };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::all_of(name.begin(), name.end(), is_allowed);
}

// Collects the declarations of a C file, which reaches private names through asm labels.
class Calls {
 public:
  const std::string& declarations() const { return declarations_; }

  std::string function(const std::string& symbol) {
    declarations_ += fmt::format("extern routine r{} __asm__(\"{}\");\n", ++count_, symbol);
    return fmt::format("  r{}(0, environ, environ);\n", count_);
  }

  std::string tag(const Part& part, int64_t tag) {
    const ElfModule& elf = part.unit->elf();
    if (!elf.dynamic_value(tag)) return "";
    if (tag == DT_INIT || tag == DT_FINI) return function(initializer_symbol(part, tag));
    declarations_ += fmt::format("extern routine* r{}[] __asm__(\"{}\");\n", ++count_,
                                 initializer_symbol(part, tag));
    const bool forward = tag == DT_INIT_ARRAY;
    const uint64_t size =
        elf.dynamic_value(forward ? DT_INIT_ARRAYSZ : DT_FINI_ARRAYSZ).value_or(0) / 8;
    return fmt::format("  for (int i = 0; i < {}; i++) r{}[{}](0, environ, environ);\n", size,
                       count_, forward ? "i" : fmt::format("{} - i", size - 1));
  }

 private:
  std::string declarations_;
  size_t count_ = 0;
};

// Each library after those that it needs.
void add_in_dependency_order(const Part& part, const std::vector<const Part*>& libraries,
                             std::set<const Part*>& seen, std::vector<const Part*>& order) {
  if (!seen.insert(&part).second) return;
  for (const auto& [name, path] : part.unit->needs)
    for (const Part* other : libraries)
      if (other->unit->real_path == path) add_in_dependency_order(*other, libraries, seen, order);
  order.push_back(&part);
}

}  // namespace

std::string generate_stubs(const Node& stubs, const Module& module) {
  const Pattern pattern(*stubs.operands[0]);
  std::set<std::string> functions;
  for (const Part& part : module.parts)
    for (const auto& [symbol, facts] : part.unit->symbols())
      for (const Alias& alias : part.binding(symbol).names)
        if (facts.function && facts.exported && !is_private(alias.name) &&
            is_identifier(alias.name) && pattern.matches(alias.name))
          functions.insert(alias.name);
  refuse_too_many_stubs(stubs, functions);

  std::string assembly;
  for (const std::string& name : functions) {
    std::string_view rest = stubs.text_at(1);
    for (size_t mark = 0; (mark = rest.find("\\0")) != std::string_view::npos;
         rest.remove_prefix(mark + 2))
      assembly.append(rest.substr(0, mark)).append(name);
    assembly.append(rest).append("\n");
  }
  return assembly;
}

std::string initializer_symbol(const Part& part, int64_t tag) {
  return fmt::format("{}.{}", part.initializers, tag);
}

std::string defer_initializers(const Node& initializers, Module& module, size_t number) {
  const std::string& name = initializers.text_at(0);
  if (!is_identifier(name))
    fail_at(initializers.operands[0]->where,
            fmt::format("\"{}\" cannot begin a function's name", name),
            "use letters, digits and underscores");
  const std::string group = private_name(name, number);
  const std::string handle = group + "_handle";
  std::vector<const Part*> libraries;
  bool has_objects = false;
  for (Part& part : module.parts) {
    if (!part.initializers.empty()) continue;
    if (!part.unit->is_stock()) {
      part.initializers = group;
      has_objects = true;
      // C++ registers its destructors under this handle.
      Binding binding = part.binding("__dso_handle");
      binding.reference = handle;
      part.changes["__dso_handle"] = std::move(binding);
    } else if (part.named && !part.unit->is_c_library() && !part.unit->is_interpreter()) {
      part.initializers = fmt::format("{}.{}", group, libraries.size());
      libraries.push_back(&part);
    }
  }
  std::set<const Part*> seen;
  std::vector<const Part*> order;
  for (const Part* library : libraries) add_in_dependency_order(*library, libraries, seen, order);

  Calls calls;
  std::string init;
  std::string fini;
  for (const Part* library : order) {
    init += calls.tag(*library, DT_INIT);
    init += calls.tag(*library, DT_INIT_ARRAY);
    fini.insert(0, calls.tag(*library, DT_FINI));
    fini.insert(0, calls.tag(*library, DT_FINI_ARRAY));
  }
  if (has_objects) {
    init += calls.function(group + "_init");
    fini.insert(0, calls.function(group + "_fini"));
  }
  return fmt::format(R"(typedef void routine(int, char**, char**);
extern char** environ;
void __cxa_finalize(void*);
__attribute__((visibility("hidden"))) void* handle __asm__("{0}") = &handle;
void init(void) __asm__("{1}_init");
void fini(void) __asm__("{1}_fini");
{2}
void init(void) {{
{3}}}
void fini(void) {{
  __cxa_finalize(&handle);
{4}}}
)",
                     handle, name, calls.declarations(), init, fini);
}

std::string c_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char byte : text)
    literal += std::isalnum(byte) != 0 || byte == ' ' ? std::string(1, static_cast<char>(byte))
                                                      : fmt::format("\\{:03o}", byte);
  return literal + '"';
}

}  // namespace omos::modules
