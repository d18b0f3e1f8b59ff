// GNU ld's command line, as a link request.
#pragma once

#include <string>
#include <vector>

#include "server/link/link.h"

namespace omos::ld {

struct LdCommand {
  LinkRequest request;
  std::vector<std::string> settings;  // the options as typed, but for those that only name inputs
  std::string dependency_file;
  std::vector<std::string> read_files;  // inputs that the link itself will not see
  std::string answer;                   // of an option that only asks something
  std::vector<std::string> complaints;  // warnings about the options
  bool help = false;
  bool version = false;
  bool version_only = false;
  bool print_blueprint = false;
  bool trace = false;
  bool leaves_child = true;  // see leaving.h
  Severity warnings = Severity::warning;
};

// Throws Error for an option that it does not know, and for a library that it cannot find.
LdCommand parse_command_line(const std::vector<std::string>& arguments);
std::string usage();

// Replaces each @FILE by the words in it, and adds FILE to `files`.
std::vector<std::string> expand_response_files(const std::vector<std::string>& arguments,
                                               std::vector<std::string>& files);

// The command's inputs and symbol changes, in the blueprint language.
std::string blueprint_of(const LdCommand& command);

}  // namespace omos::ld
