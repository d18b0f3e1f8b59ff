// The files that a capture maps, and the shape that each has in memory.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/inputs.h"
#include "server/elf/elf_module.h"

namespace omos {

// The pages of a segment, as virtual addresses of its file.
Range pages_of(const Elf64_Phdr& segment);
int protection_of(const Elf64_Phdr& segment);
std::vector<Elf64_Phdr> loaded_segments(const ElfModule& elf);
// The pages that ld.so makes read-only after relocation; may be empty.
Range relro_pages(const ElfModule& elf);

inline Range moved(Range range, Address base) {
  return {base + range.start.value, base + range.end.value};
}

struct ModuleFile {
  std::string path;  // as first opened
  std::string real_path;
  FileStamp stamp;                       // of the original
  std::shared_ptr<const ElfModule> elf;  // the view, if there is one
  Range span;                            // of virtual addresses
  uint64_t alignment = page_size;
  // The parts of a split library that have moved; `span` then holds only the rest.
  Range split_data;
  Range split_relro;    // empty if it has stayed
  Address old_dynamic;  // of a split library: where its original has the dynamic section
};

struct LoadedModule {
  const ModuleFile* file = nullptr;
  Address base;
  Range span() const { return moved(file->span, base); }
  bool is_split() const { return file->split_data.size() != 0; }
  Range split_data() const { return is_split() ? moved(file->split_data, base) : Range{}; }
  Range split_relro() const {
    return file->split_relro.size() != 0 ? moved(file->split_relro, base) : Range{};
  }
};

// The modules of a captured process, in the order in which they were mapped. The kernel maps the
// executable and then its interpreter, ld.so, which maps the libraries.
struct LoadedModules {
  std::vector<LoadedModule> all;
  const LoadedModule& executable() const { return all[0]; }
  const LoadedModule& interpreter() const { return all[1]; }
  std::span<const LoadedModule> libraries() const { return std::span(all).subspan(2); }
};

// The size of the segments in front of the first writable one.
uint64_t read_only_size(const ModuleFile& file);
// No relocation changes what lies in front of this address. `span.end` if nothing is writable.
Address first_writable_page(const ElfModule& elf, Address base, Range span);

// Opens each file once, through its view, and logs all that a capture looks at.
class ModuleFiles {
 public:
  ModuleFiles(std::map<std::string, std::string> views, std::string working_folder, InputLog& log)
      : views_(std::move(views)), working_folder_(std::move(working_folder)), log_(log) {}

  const Input& note(InputKind kind, const std::string& path);
  void note_working_folder() { used_working_folder_ = true; }
  bool used_working_folder() const { return used_working_folder_; }
  const std::string& working_folder() const { return working_folder_; }

  // Null if `path` is not an executable or shared library for this machine.
  const ModuleFile* open(const std::string& path);
  // Changes the open file of the same real path; pointers to it stay valid.
  void replace(const ModuleFile& file) { by_real_path_.at(file.real_path) = file; }

 private:
  std::map<std::string, std::string> views_;
  std::string working_folder_;
  InputLog& log_;
  bool used_working_folder_ = false;
  std::map<std::string, ModuleFile> by_real_path_;
};

}  // namespace omos
