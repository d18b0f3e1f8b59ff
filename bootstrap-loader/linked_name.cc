// Decides whether a wrapper was reached through a link of another name, and then finds or makes a
// link of that name to the wrapped program.
#include "bootstrap-loader/linked_name.h"

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "bootstrap-loader/names.h"
#include "proto/launcher.h"

namespace omos::bare {
namespace {

bool is_written_by_wrap(const char* path) {
  const File file(path);
  char head[2 * FileHead::capacity] = {};
  file.read(head, sizeof head, 0);
  return is_launcher(file) ||
         Text(head, sizeof head).find(launcher::wrapper_signature) != Text::npos;
}

// A hand-written blueprint whose name differs from its program's is no wrapper. Neither its name
// nor that of a link to it is passed on to the program.
bool is_link_to_wrapper(const char* called, Text name) {
  const char* file = follow_links(called);
  const bool is_renamed = last_part(file) != last_part(called);
  if (!is_renamed && status_of(file).st_nlink < 2) return false;
  return last_part(file) == last_part(name) || is_written_by_wrap(file);
}

// Makes each folder of `path` that ends after `known` bytes. False if one is not this user's.
bool make_own_folders(const Process& process, Text path, size_t known) {
  while ((known = path.find('/', known + 1)) != Text::npos) {
    const char* folder = join({before(path, known)});
    sys(SYS_mkdir, folder, 0700);
    // Another user's link to a folder of ours could be turned elsewhere later.
    const uid_t owner = status_of(folder, AT_SYMLINK_NOFOLLOW).st_uid;
    const bool is_own = is_own_folder(process, folder) && (owner == 0 || owner == process.user());
    release_from(folder);
    if (!is_own) return false;
  }
  return true;
}

// Programs write argv[0] into what they generate, so the link must last, and is not in the cache.
const char* make_link(const Process& process, Text top, Text below, const char* executable,
                      Text name) {
  const char* link = join({top, below, "/names", executable, "/", name});
  if (!make_own_folders(process, link, top.size() - 1)) return nullptr;
  sys(SYS_symlink, executable, link);
  return is_same_file(link, executable) ? link : nullptr;
}

}  // namespace

const char* linked_name(const Process& process, const char* called, const char* executable,
                        Text name) {
  const Text link_name = last_part(called);
  // fexecve names a descriptor, which is no name.
  if (link_name == last_part(name) || is_of_this_process(called) ||
      !is_link_to_wrapper(called, name))
    return nullptr;
  // Python looks for this file beside the link, and needs nothing else of its name.
  if (exists(join({folder_part(called), "../pyvenv.cfg"}))) return called;
  if (*executable != '/') executable = join({working_folder(), "/", executable});
  const char* beside = join({folder_part(executable), link_name});
  if (is_same_file(beside, executable)) return beside;

  const char* link = nullptr;
  // $XDG_DATA_HOME may be made, but a home must be there already.
  if (const SplitPath data = data_folder(process);
      !data.empty() && (data.tail().empty() || is_own_folder(process, c_string(data.head()))))
    link = make_link(process, data.head(), join({data.tail(), "/omos"}), executable, link_name);
  if (!link)
    link = make_link(process, joined(private_temporary_folder(process)), "", executable, link_name);
  return link ? link : called;
}

}  // namespace omos::bare
