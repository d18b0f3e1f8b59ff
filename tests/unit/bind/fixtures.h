// Compiles small modules for the tests.
#pragma once

#include <catch2/catch_test_macros.hpp>

#include "base/files.h"
#include "base/process.h"

namespace omos {

class Workshop {
 public:
  std::string path(const std::string& name) const { return folder_.path() + "/" + name; }

  // A name with ".so" in it gives a library.
  std::string compile(const std::string& name, const std::string& source,
                      const std::vector<std::string>& flags = {}) const {
    make_folders(folder_of(path(name)));
    replace_file(path(name + ".c"), source + "\n");
    std::vector<std::string> command{"gcc", "-o", path(name), path(name + ".c"),
                                     "-Wl,--no-as-needed"};
    if (name.find(".so") != std::string::npos) command.insert(command.end(), {"-shared", "-fPIC"});
    command.insert(command.end(), flags.begin(), flags.end());
    const Finished compiler = run_process(command);
    INFO(compiler.output);
    REQUIRE(compiler.status == 0);
    return path(name);
  }

 private:
  ScratchFolder folder_;
};

}  // namespace omos
