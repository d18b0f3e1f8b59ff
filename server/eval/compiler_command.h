// Which program compiles a source, and with which arguments.
#pragma once

#include <string>
#include <vector>

#include "base/process.h"
#include "server/eval/compiler.h"

namespace omos::modules {

// The places where a compiler or pkg-config was sought, as reads. It is at the last one.
std::vector<cache::Read> find_build_tool(std::string_view name, const Location& where,
                                         cache::ReadStates& states, InputLog& inputs);

// The name of the program for this language, such as "c++".
std::string_view compiler_name(const Compilation& compilation);

// gcov finds a source's notes and counts beside it: this, with ".gcno" and ".gcda" added.
std::string coverage_stem(const Compilation& compilation);

struct CompilerCommand {
  CompilerCommand(const Compilation& compilation, const std::string& compiler);

  // The whole command. It writes `stem` with these suffixes: .o, the make rules .d and .as.d, and
  // for coverage .gcno.
  std::vector<std::string> to_compile(const std::string& source, const std::string& stem) const;
  // Only prints the programs that the driver would run.
  std::vector<std::string> to_list_programs(const std::string& source) const;
  // Only writes the rule .d, which then also names the headers that are missing.
  std::vector<std::string> to_list_headers(const std::string& source,
                                           const std::string& stem) const;
  SpawnOptions spawn_options() const;
  // Only GNU as tells what .include and .incbin read. Returns false if it is in use already.
  bool switch_to_gnu_as();

  std::vector<std::string> words;  // without the names of the source and the outputs

 private:
  bool is_gcc() const;

  const Compilation& compilation_;
  bool asks_for_gnu_as_ = false;
};

}  // namespace omos::modules
