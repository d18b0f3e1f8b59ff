// Answers the system calls by which constructors read files. Each file joins the image's key.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/arch/interpreter.h"
#include "server/capture/module_file.h"

namespace omos {

class FileCalls {
 public:
  FileCalls(arch::Interpreter& interpreter, arch::TrackedMemory& memory, ModuleFiles& files)
      : interpreter_(interpreter), memory_(memory), files_(files) {}

  static bool serves(uint64_t number);
  int64_t serve();  // the call at which the interpreter has stopped
  bool has_open_files() const { return !open_.empty(); }

 private:
  struct OpenFile {
    std::string content;
    uint32_t mode = 0;
    int64_t position = 0;
  };

  arch::Value argument(size_t position) const {
    return interpreter_.system_call_argument(position);
  }
  int integer(size_t position) const;
  std::string noted_path(InputKind kind, const arch::Value& pointer);
  int64_t probe(size_t path_position);
  int64_t open();
  int64_t read(const OpenFile& file, int64_t position);
  int64_t seek(OpenFile& file) const;
  int64_t describe(const OpenFile& file, const arch::Value& buffer);

  arch::Interpreter& interpreter_;
  arch::TrackedMemory& memory_;
  ModuleFiles& files_;
  std::map<int, OpenFile> open_;
};

}  // namespace omos
