// Copies between containers and the repeated fields of messages.
#pragma once

#include <string>
#include <vector>

namespace omos {

template <typename Field, typename Items>
void assign_all(Field& field, const Items& items) {
  field.Assign(items.begin(), items.end());
}

// For a field of NamedCount or NamedText.
template <typename Field, typename Value>
void add_pair(Field& field, const std::string& key, const Value& value) {
  auto& pair = *field.Add();
  pair.set_key(key);
  pair.set_value(value);
}

template <typename Field>
std::vector<std::string> texts_of(const Field& field) {
  return {field.begin(), field.end()};
}

}  // namespace omos
