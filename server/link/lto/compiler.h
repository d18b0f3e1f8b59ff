// Has the system's compiler turn LTO objects into machine code.
#pragma once

#include "server/link/lto/lto.h"

namespace omos::linker {

struct LtoResolution {
  bool prevails = false;
  bool used_outside = false;  // by machine code, the request or ld.so
  bool is_final = false;      // ld.so cannot bind it elsewhere
  bool redefined = false;     // by --wrap or --defsym
  bool in_lto = false;        // the prevailing definition is intermediate code
  bool in_library = false;
  bool defined = false;
};

struct LtoInput {
  const LtoFile* file;
  std::vector<LtoResolution> resolutions;
};

// In its words and notes, `scratch_mark` stands for a folder that holds the inputs as 0.in, 1.in
// and so on, and the file `notes`.
struct LtoCommand {
  static constexpr char scratch_mark = '\1';
  static std::string input_path(size_t number) {
    return fmt::format("{}/{}.in", scratch_mark, number);
  }

  std::vector<std::string> programs;  // the one that is run, and those that it runs
  std::vector<std::string> words;
  std::string notes;
  std::map<std::string, std::string> variables;
  std::vector<std::string> unkeyed_words;  // which change how soon the result comes, and no more
  std::string key;                         // what else the result depends on
  bool uses_other_files = false;           // such as a profile, or a dump
  bool prints_outputs = false;             // otherwise they are the files named out*
};

// In commands.cc.
std::string response_word(std::string_view text);  // as LLVM reads it from a response file
LtoCommand gcc_command(const Linker& linker, const std::vector<LtoInput>& inputs, bool partial);
LtoCommand llvm_command(const Linker& linker, const std::vector<LtoInput>& inputs);
LtoCommand clang_command(const Linker& linker, const std::vector<LtoInput>& inputs);
std::string llvm_tool(const Linker& linker, const std::string& name,
                      const std::vector<LtoInput>& inputs);

// In includes.cc. The files that inline assembly reads by .incbin or .include; a name that cannot
// be told is empty. `scratch` holds the inputs.
std::vector<std::string> included_files(const Linker& linker, const std::vector<LtoInput>& inputs,
                                        const std::string& scratch);

// In compiler.cc. Returns objects.
std::vector<Bytes> compile(Linker& linker, const LtoCommand& command,
                           const std::vector<LtoInput>& inputs);

}  // namespace omos::linker
