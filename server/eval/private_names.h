// Private names: NAME.omos.NUMBER, which no pattern matches. Each operator that freezes or hides
// takes a new number, so the names that it makes are bound to each other and to nothing else.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/eval/module.h"

namespace omos::modules {

std::string private_name(std::string_view name, size_t number);
bool is_private(std::string_view name);
std::string public_name(std::string_view name);  // undoes private_name
std::string with_public_names(std::string text);

// Replaces these numbers wherever the module's parts use them.
void change_numbers(Module& module, const std::map<size_t, size_t>& changes);
// Gives each number under which the module's objects define something a new one, in the order of
// the parts. A library is one instance, so a number that only libraries use can stay.
void renumber_objects(Module& module, const std::function<size_t()>& new_number);
// Numbers all private names from 1, so that they do not depend on what was evaluated before.
void renumber_from_one(Module& module);

}  // namespace omos::modules
