// The functions of omos.h. The daemon links a blueprint into a cached shared library, and ld.so
// loads that. There is no state here but each module's handles, and so no lock.
#include <dlfcn.h>
#include <sys/auxv.h>

#include <climits>

#include "client-lib/libomos/support.h"

using namespace omos::client;

struct omos_module {
  void* handles[max_files];
  size_t count;
};

namespace {

constexpr int open_flags = RTLD_NOW | RTLD_LOCAL;

// By its path in the cache, which debuggers can open and which is drawn from its content. A file
// that has none is named by its descriptor, and that stays open: ld.so takes equal names for one
// library, so the number must not be used again.
void* open_library(Descriptor& file, omos_error* error) {
  char link[32];
  char path[PATH_MAX] = {};
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", file.number);
  const auto has_path = [&] { return ::access(path, R_OK) == 0; };
  void* handle = ::readlink(link, path, sizeof path - 1) > 0 && has_path()
                     ? ::dlopen(path, open_flags)
                     : nullptr;
  if (handle == nullptr && !has_path()) {
    handle = ::dlopen(link, open_flags);
    if (handle != nullptr) file.number = -1;
  }
  if (handle != nullptr) return handle;
  // ld.so's message opens with the file in the cache, which means nothing to the user.
  const char* problem = ::dlerror();
  if (const char* cause = std::strstr(problem, "undefined symbol: "))
    fail(error, OMOS_UNBUILDABLE, "%s; define it in the program or in the blueprint", cause);
  else
    fail(error, OMOS_UNBUILDABLE, "%s", problem);
  return nullptr;
}

bool fetch(const char* text, const char* folder, const char* const* specializations, Files& files,
           omos_error* error) {
  if (text == nullptr) return fail(error, OMOS_FAILED, "%s", "no blueprint is given");
  // Its environment, which names the daemon, is another user's to set.
  if (::getauxval(AT_SECURE) != 0)
    return fail(error, OMOS_FAILED, "%s",
                "a process in secure-execution mode cannot load blueprints");
  Buffer request;
  return write_request(request, text, folder, specializations, error) &&
         ask_daemon(request, files, error);
}

}  // namespace

omos_module* omos_load(const char* name, const char* const* specializations, omos_error* error) {
  Buffer text;
  if (name != nullptr) add_string_literal(text, name);
  return omos_load_text(name != nullptr && text.is_sound() ? text.data() : nullptr, nullptr,
                        specializations, error);
}

omos_module* omos_load_text(const char* text, const char* folder,
                            const char* const* specializations, omos_error* error) {
  Files files;
  if (!fetch(text, folder, specializations, files, error)) return nullptr;
  auto* module = static_cast<omos_module*>(std::calloc(1, sizeof(omos_module)));
  if (module == nullptr) return fail(error, OMOS_FAILED, "%s", "out of memory"), nullptr;
  for (; module->count < files.count; ++module->count) {
    module->handles[module->count] = open_library(files.descriptors[module->count], error);
    if (module->handles[module->count] == nullptr) return omos_unload(module, nullptr), nullptr;
  }
  return module;
}

void* omos_symbol(omos_module* module, const char* name, omos_error* error) {
  if (module == nullptr || name == nullptr)
    return fail(error, OMOS_FAILED, "%s", "no module or no name is given"), nullptr;
  void* address = ::dlsym(module->handles[module->count - 1], name);
  if (address == nullptr) {
    ::dlerror();
    fail(error, OMOS_NOT_FOUND, "the module does not define %s", name);
  }
  return address;
}

int omos_symbols(omos_module* module, const char* const* names, void** addresses,
                 omos_error* error) {
  if (names == nullptr || addresses == nullptr)
    return fail(error, OMOS_FAILED, "%s", "no names or no room for addresses are given"), -1;
  int result = 0;
  for (size_t index = 0; names[index] != nullptr; ++index) {
    addresses[index] = omos_symbol(module, names[index], result == 0 ? error : nullptr);
    if (addresses[index] == nullptr) result = -1;
  }
  return result;
}

int omos_unload(omos_module* module, omos_error* error) {
  bool closed = true;
  while (module != nullptr && module->count > 0)
    if (::dlclose(module->handles[--module->count]) != 0)
      closed = fail(error, OMOS_FAILED, "%s", ::dlerror());
  std::free(module);
  return closed ? 0 : -1;
}
