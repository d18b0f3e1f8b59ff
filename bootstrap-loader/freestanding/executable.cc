// Reads `#!` lines and program headers.
#include "bootstrap-loader/freestanding/executable.h"

#include "proto/launcher.h"

namespace omos::bare {
namespace {

class Segments {
 public:
  // Holds none if the file is not a program for this processor, or has too many.
  Segments(const File& file, const Elf64_Ehdr& elf) {
    const long size = elf.e_phnum * sizeof(Elf64_Phdr);
    if (std::memcmp(elf.e_ident, ELFMAG, SELFMAG) == 0 && elf.e_ident[EI_CLASS] == ELFCLASS64 &&
        elf.e_machine == elf_machine && (elf.e_type == ET_EXEC || elf.e_type == ET_DYN) &&
        elf.e_phentsize == sizeof(Elf64_Phdr) && elf.e_phnum <= std::size(headers_) &&
        file.read(headers_, size, elf.e_phoff) == size)
      count_ = elf.e_phnum;
  }

  const Elf64_Phdr* find(uint32_t type) const {
    for (size_t index = 0; index < count_; ++index)
      if (headers_[index].p_type == type) return &headers_[index];
    return nullptr;
  }

  uint64_t offset_of(uint64_t address) const {
    for (size_t index = 0; index < count_; ++index) {
      const Elf64_Phdr& header = headers_[index];
      if (header.p_type == PT_LOAD && address - header.p_vaddr < header.p_filesz)
        return header.p_offset + address - header.p_vaddr;
    }
    return 0;
  }

 private:
  Elf64_Phdr headers_[24];
  size_t count_ = 0;
};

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

bool is_ordinary_program(const File& file, const FileHead& head) {
  const Segments segments(file, head.elf);
  const Elf64_Phdr* interpreter = segments.find(PT_INTERP);
  char path[sizeof glibc_interpreter] = {};
  if (!interpreter || file.read(path, sizeof path, interpreter->p_offset) != sizeof path ||
      std::memcmp(path, glibc_interpreter, sizeof path) != 0)
    return false;
  return (status_of(file.number()).st_mode & (S_ISUID | S_ISGID)) == 0 &&
         sys(SYS_fgetxattr, file.number(), "security.capability", nullptr, 0) <= 0;
}

bool is_launcher(const File& file) {
  launcher::Footer footer = {0, 0, 0, 0};
  file.read(&footer, sizeof footer, status_of(file.number()).st_size - sizeof footer);
  return footer.magic == launcher::magic && footer.version == launcher::version;
}

bool needs_sanitizer_first(const File& file, const FileHead& head) {
  const Segments segments(file, head.elf);
  const Elf64_Phdr* dynamic = segments.find(PT_DYNAMIC);
  if (!dynamic) return false;
  Elf64_Dyn entries[256] = {};
  file.read(entries, sizeof entries, dynamic->p_offset);
  const Elf64_Dyn* needed = nullptr;
  uint64_t strings = 0;
  for (const Elf64_Dyn& entry : entries) {
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == DT_NEEDED && !needed) needed = &entry;
    if (entry.d_tag == DT_STRTAB) strings = entry.d_un.d_ptr;
  }
  if (!needed) return false;
  char name[24] = {};
  file.read(name, sizeof name - 1, segments.offset_of(strings + needed->d_un.d_val));
  return Text(name).starts_with("libasan.") || Text(name).starts_with("libclang_rt.asan");
}

}  // namespace omos::bare
