// Opens the ELF files of a link, with errors that name the file and say what to do about it.
#pragma once

#include <string>

#include "server/elf/elf_file.h"

namespace omos::linker {

// What an ELF file was made for, if that is not the target; otherwise empty.
std::string foreign_architecture(Bytes bytes);

// An error that already names its file.
class FileError : public Error {
 public:
  explicit FileError(const std::string& message) : Error(Status::unbuildable, message) {}
};
[[noreturn]] void fail_damaged(std::string_view file, std::string_view cause);

// Runs `read`, and blames the file for what it throws.
template <typename Read>
auto reading(std::string_view file, const Read& read) {
  try {
    return read();
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    if (error.status() != Status::unbuildable) throw;  // the machine is at fault
    fail_damaged(file, error.what());
  }
}

// Reads the headers of a file that opens with ELF's magic number.
ElfFile open_elf(Bytes bytes, std::string_view file);

}  // namespace omos::linker
