// The helpers for this process's variables, and for lists of them.
#include <catch2/catch_test_macros.hpp>

#include <cstdlib>

#include "base/variables.h"

namespace omos {
namespace {

TEST_CASE("an empty variable is set, but not switched on") {
  const char* const name = "OMOS_TEST_VARIABLE";
  ::unsetenv(name);
  CHECK(variable(name, "fallback") == "fallback");
  CHECK_FALSE(is_switched_on(name));
  for (const std::string value : {"", "0", "1", "a=b"}) {
    ::setenv(name, value.c_str(), 1);
    CHECK(variable(name, "fallback") == value);
    CHECK(value_in(own_variables(), name) == value);
    CHECK(is_switched_on(name) == (value == "1" || value == "a=b"));
  }
  ::unsetenv(name);
}

TEST_CASE("in a list the last entry of exactly that name counts") {
  const std::vector<std::string> list{"A=1", "A=2=3", "AB=4", "A", "EMPTY="};
  CHECK(value_in(list, "A") == "2=3");
  CHECK(value_in(list, "EMPTY") == "");
  CHECK_FALSE(value_in(list, "B"));
  CHECK_FALSE(value_in(list, "A=2"));
}

TEST_CASE("setting a variable leaves one entry of its name") {
  std::vector<std::string> list{"A=1", "AB=2", "A=3"};
  set_in(list, variable_name(list[0]), "4");
  set_in(list, "C", "");
  CHECK(list == std::vector<std::string>{"AB=2", "A=4", "C="});
}

}  // namespace
}  // namespace omos
