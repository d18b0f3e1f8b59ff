// Makes, reads and renumbers private names.
#include "server/eval/private_names.h"

#include <charconv>

#include "proto/plugin_reach.h"
#include "server/eval/plugin_recipe.h"

namespace omos::modules {
namespace {

constexpr std::string_view private_mark = launch::private_name_mark;

// Replaces each mark and number in `text` by what `replacement` makes of the number.
template <typename Replacement>
void replace_numbers(std::string& text, const Replacement& replacement) {
  for (size_t at = 0; (at = text.find(private_mark, at)) != std::string::npos;) {
    size_t number = 0;
    const auto [end, error] =
        std::from_chars(&text[at + private_mark.size()], text.data() + text.size(), number);
    if (error != std::errc()) {
      ++at;
      continue;
    }
    const std::string replaced = replacement(number);
    text.replace(at, end - &text[at], replaced);
    at += replaced.size();
  }
}

// The objects that operators generate spell private names in their own symbols.
void show_generated_names(Part& part) {
  if (part.origin->op != Op::initializers && part.origin->op != Op::multiplex) return;
  for (const auto& [symbol, facts] : part.unit->symbols())
    if (is_private(symbol)) part.changes.try_emplace(symbol, part.binding(symbol));
}

// Changes all numbers, or only those under which objects define something, wherever they are used.
void renumber(Module& module, bool only_objects, const std::function<size_t()>& new_number) {
  std::map<size_t, size_t> changes;
  const auto choose = [&](size_t number) {
    if (!changes.contains(number)) changes[number] = new_number();
    return private_name("", number);
  };
  for (Part& part : module.parts) {
    if (only_objects && !part.unit->is_object()) continue;
    show_generated_names(part);
    replace_numbers(part.initializers, choose);
    for (auto& [symbol, binding] : part.changes) {
      for (Alias& alias : binding.names) replace_numbers(alias.name, choose);
      if (!only_objects) replace_numbers(binding.reference, choose);
    }
  }
  if (changes.empty()) return;
  change_numbers(module, changes);
  add_step(module, {.kind = RecipeStep::Kind::renumber, .new_numbers = std::move(changes)});
}

}  // namespace

std::string private_name(std::string_view name, size_t number) {
  return fmt::format("{}{}{}", name, private_mark, number);
}
bool is_private(std::string_view name) { return name.find(private_mark) != std::string_view::npos; }
std::string public_name(std::string_view name) {
  return std::string(name.substr(0, name.find(private_mark)));
}

std::string with_public_names(std::string text) {
  replace_numbers(text, [](size_t) { return ""; });
  return text;
}

void change_numbers(Module& module, const std::map<size_t, size_t>& changes) {
  const auto change = [&](size_t number) {
    const auto found = changes.find(number);
    return private_name("", found == changes.end() ? number : found->second);
  };
  for (Part& part : module.parts) {
    replace_numbers(part.initializers, change);
    for (auto& [symbol, binding] : part.changes) {
      replace_numbers(binding.reference, change);
      for (Alias& alias : binding.names) replace_numbers(alias.name, change);
    }
  }
}

void renumber_objects(Module& module, const std::function<size_t()>& new_number) {
  renumber(module, true, new_number);
}

void renumber_from_one(Module& module) {
  size_t last = 0;
  renumber(module, false, [&] { return ++last; });
}

}  // namespace omos::modules
