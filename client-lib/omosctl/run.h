// Turns PROGRAM [ARG...] into what the loader is given.
#pragma once

#include <string>
#include <vector>

#include "client-lib/omosctl/command.h"

namespace omos {

struct LoaderCall {
  std::string program;               // absolute
  std::string file;                  // the program, or the blueprint that --with makes of it
  std::vector<std::string> command;  // from argv[0] on

  std::vector<std::string> naming_options() const;  // the loader's, for argv[0]
  std::vector<std::string> loader_command() const;
};

// For a script, this is the launch of its interpreter.
LoaderCall launch_of(const CommandCall& call);

// The patterns of --except. Throws an Error for a bad one.
std::vector<std::string> exceptions_of(const CommandCall& call);

}  // namespace omos
