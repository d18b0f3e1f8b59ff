// Reads `#!` lines and program headers.
#include "bootstrap-loader/freestanding/executable.h"

#include "proto/launcher.h"

namespace omos::bare {
namespace {

bool is_blank(char character) { return character == ' ' || character == '\t'; }

}  // namespace

void FileHead::read(const File& file) {
  std::memset(bytes, 0, capacity);
  file.read(bytes, capacity, 0);
}

bool FileHead::parse_script_line() {
  if (bytes[0] != '#' || bytes[1] != '!') return false;
  char* const last = bytes + capacity - 1;
  char* name = bytes + 2;
  char* end = name;
  while (end < last && *end != '\n') ++end;
  const bool is_cut_short = *end != '\n';
  while (name < end && is_blank(*name)) ++name;
  char* separator = name;
  while (separator < end && *separator != 0 && !is_blank(*separator)) ++separator;
  // The argument may be cut short, but not the interpreter.
  if (separator == name || (is_cut_short && separator == last && *last != 0 && !is_blank(*last)))
    return false;
  while (is_blank(end[-1])) --end;
  *end = 0;
  interpreter = name;
  argument = nullptr;
  if (*separator != 0) {
    *separator++ = 0;
    while (is_blank(*separator)) ++separator;
    argument = separator;
  }
  return true;
}

bool find_on_path(Text folders, Text name, char* found) {
  for (size_t start = 0; start <= folders.size();) {
    Text rest = from(folders, start);
    const Text folder = take_piece(rest, ':');
    start += folder.size() + 1;
    append(append(append(found, folder.empty() ? "." : folder), "/"), name);
    if (S_ISREG(status_of(found).st_mode) && sys(SYS_access, found, X_OK) == 0) return true;
  }
  return false;
}

ProgramKind kind_of_program(const File& file, FileHead& head) {
  if (!file) return ProgramKind::other;  // it may be executable without being readable
  if (!Text(head.bytes, SELFMAG).starts_with(ELFMAG)) return ProgramKind::unloadable;
  if (head.elf.e_ident[EI_CLASS] != ELFCLASS64 || head.elf.e_machine != elf_machine)
    return ProgramKind::other;
  Elf64_Phdr header = {};
  for (size_t index = 0; index < head.elf.e_phnum && header.p_type != PT_INTERP; ++index)
    if (file.read(&header, sizeof header, head.elf.e_phoff + index * sizeof header) !=
        sizeof header)
      return ProgramKind::unloadable;
  if (header.p_type != PT_INTERP || header.p_filesz > FileHead::capacity) return ProgramKind::other;
  file.read(head.bytes, header.p_filesz, header.p_offset);
  head.bytes[FileHead::capacity - 1] = 0;
  if (!exists(head.bytes)) return ProgramKind::unloadable;
  const bool is_ordinary =
      Text(head.bytes) == glibc_interpreter &&
      (status_of(file.number()).st_mode & (S_ISUID | S_ISGID)) == 0 &&
      sys(SYS_fgetxattr, file.number(), "security.capability", nullptr, 0) <= 0;
  return is_ordinary ? ProgramKind::ordinary : ProgramKind::other;
}

bool is_launcher(const File& file) {
  launcher::Footer footer = {0, 0, 0, 0};
  file.read(&footer, sizeof footer, status_of(file.number()).st_size - sizeof footer);
  return footer.magic == launcher::magic && footer.version == launcher::version;
}

}  // namespace omos::bare
