// Finds libraries and start-up files by name.
#include <cstring>

#include "base/files.h"
#include "server/link/archive.h"
#include "server/link/elf_input.h"
#include "server/link/link.h"
#include "server/link/target.h"

namespace omos {
namespace {

// The newest GCC's folder, which holds libgcc, libstdc++ and crtbegin.o.
std::optional<std::string> gcc_folder(const LibrarySearch& search) {
  for (const char* parent : linker::target::gcc_folders) {
    const std::string folder = search.sysroot + parent;
    if (search.log != nullptr) search.log->note(InputKind::content, folder);
    if (!is_folder(folder)) continue;
    std::string newest;
    for (const std::string& version : list_folder(folder)) {
      const std::string start_file = fmt::format("{}/{}/crtbegin.o", folder, version);
      if (search.log != nullptr) search.log->note(InputKind::presence, start_file);
      if (exists(start_file) && ::strverscmp(version.c_str(), newest.c_str()) > 0) newest = version;
    }
    if (!newest.empty()) return path_from(folder, newest);
  }
  return std::nullopt;
}

// A library for another machine is passed over, so that 32-bit folders may be on the path.
bool is_foreign(const std::string& path) {
  try {
    const MappedFile file(path);
    Bytes bytes = file.bytes();
    if (linker::is_archive(bytes)) {
      const linker::Archive archive(bytes);
      bytes = archive.member(archive.first_member()).contents;
    }
    return !linker::foreign_architecture(bytes).empty();
  } catch (const Error&) {
    return false;  // whoever reads it will say what is wrong
  }
}

std::optional<std::string> find_in(const std::string& folder, std::string_view name,
                                   const LibrarySearch& search) {
  std::vector<std::string> files;
  if (name.starts_with(':')) {
    files.emplace_back(name.substr(1));
  } else {
    if (!search.static_only) files.push_back(fmt::format("lib{}.so", name));
    files.push_back(fmt::format("lib{}.a", name));
  }
  for (const std::string& file : files) {
    std::string path = path_from(folder, file);
    if (search.log != nullptr) search.log->note(InputKind::presence, path);
    if (!exists(path) || is_folder(path)) continue;
    if (!is_foreign(path)) return path;
    if (search.log != nullptr) search.log->note(InputKind::content, path);
  }
  return std::nullopt;
}

}  // namespace

std::string under_sysroot(const std::string& path, const std::string& sysroot) {
  for (const std::string_view mark : {"=", "$SYSROOT"})
    if (path.starts_with(mark)) return sysroot + path.substr(mark.size());
  return path;
}

std::optional<std::string> find_library(std::string_view name, const LibrarySearch& search) {
  for (const std::string& folder : search.folders)
    if (auto path = find_in(under_sysroot(folder, search.sysroot), name, search)) return path;
  if (!search.system_folders) return std::nullopt;
  if (const auto folder = gcc_folder(search))
    if (auto path = find_in(*folder, name, search)) return path;
  for (const char* folder : linker::target::library_folders)
    if (auto path = find_in(search.sysroot + folder, name, search)) return path;
  return std::nullopt;
}

}  // namespace omos
