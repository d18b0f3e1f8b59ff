// The namespace: where the names in a blueprint lead.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/inputs.h"

namespace omos {

class Namespace {
 public:
  Namespace(std::vector<std::string> roots, InputLog& inputs)
      : roots_(std::move(roots)), inputs_(inputs) {}

  // Both give an absolute path, or an empty one. `folder` holds the blueprint that asks.
  std::string find_name(const std::string& name, const std::string& folder) const;
  std::string find_operator(const std::string& name, const std::string& folder) const;
  // For a file that is no module. An absolute name is sought under the roots first, as it is
  // spelled.
  std::string find_file(const std::string& name, const std::string& folder) const;

  // The path of each blueprint under the roots, by its absolute name.
  std::map<std::string, std::string> list() const;

 private:
  bool is_present(const std::string& path) const;

  std::vector<std::string> roots_;
  InputLog& inputs_;
};

}  // namespace omos
