// Writes the launch request that asks for a blueprint as a library: proto/pseudo_variables.h.
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>

#include <climits>
#include <initializer_list>

#include "client-lib/libomos/support.h"
#include "proto/blueprint_lexer.h"
#include "proto/pseudo_variables.h"

namespace omos::client {
namespace {

void add_hexadecimal(Buffer& buffer, const void* data, size_t size) {
  for (size_t index = 0; index < size; ++index) {
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<const uint8_t*>(data)[index]);
    buffer.add(digits);
  }
}

// FNV-1a. It only keeps the names of different blueprints apart in omosctl's lists.
uint32_t hash_of(const char* text) {
  uint32_t hash = 2166136261;
  for (; *text != 0; ++text) hash = (hash ^ static_cast<uint8_t>(*text)) * 16777619;
  return hash;
}

// The first module that dl_iterate_phdr reports is the executable.
int add_build_id(dl_phdr_info* module, size_t, void* buffer) {
  for (size_t index = 0; index < module->dlpi_phnum; ++index) {
    const Elf64_Phdr& segment = module->dlpi_phdr[index];
    if (segment.p_type != PT_NOTE) continue;
    const size_t mask = segment.p_align == 8 ? 7 : 3;
    const auto* notes = reinterpret_cast<const char*>(module->dlpi_addr + segment.p_vaddr);
    for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment.p_memsz;) {
      const auto* note = reinterpret_cast<const Elf64_Nhdr*>(notes + at);
      const size_t content = (at + sizeof *note + note->n_namesz + mask) & ~mask;
      if (content + note->n_descsz > segment.p_memsz) break;
      if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
          std::memcmp(note + 1, "GNU", 4) == 0) {
        add_hexadecimal(*static_cast<Buffer*>(buffer), notes + content, note->n_descsz);
        return 1;
      }
      at = (content + note->n_descsz + mask) & ~mask;
    }
  }
  return 1;
}

void add_client(Buffer& request) {
  char path[PATH_MAX];
  const ssize_t size = ::readlink("/proc/self/exe", path, sizeof path);
  ::dl_iterate_phdr(add_build_id, &request);
  request.add(":").add(path, size > 0 ? size : 0);
}

bool add_wrapper(Buffer& request, const char* const* specializations, omos_error* error) {
  size_t count = 0;
  while (specializations[count] != nullptr) ++count;
  for (size_t index = count; index-- > 0;) {
    const char* item = specializations[index];
    const size_t size = std::strlen(item);
    if (*item != '(')
      add_string_literal(request.add("(specialize "), item);
    else if (item[size - 1] == ')')
      request.add(item, size - 1);
    else
      return fail(error, OMOS_FAILED, "the call %s does not end with )", item);
    request.add(" ");
  }
  request.add("$1");
  for (; count > 0; --count) request.add(")");
  return true;
}

bool add_real_path(Buffer& request, const char* path) {
  char* real = ::realpath(path, nullptr);
  if (real != nullptr) request.add(real);
  std::free(real);
  return real != nullptr;
}

bool find_user_root(Buffer& root) {
  const bare::SplitPath path = bare::user_blueprint_root(this_process);
  return !path.empty() && root.add(path.head()).add(path.tail()).is_sound() &&
         ::access(root.data(), F_OK) == 0;
}

}  // namespace

void add_string_literal(Buffer& buffer, const char* text) {
  write_string_literal(text, [&](char byte) { buffer.add(&byte, 1); });
}

bool write_request(Buffer& request, const char* text, const char* folder,
                   const char* const* specializations, omos_error* error) {
  launch::Request header{launch::magic, launch::version, launch::Verb::launch, launch::wait};
  header.root = bare::root_identity(this_process);
  request.add(&header, sizeof header);

  // A folder that has been deleted holds nothing, which leaves absolute names to work.
  if (!add_real_path(request, folder != nullptr ? folder : ".")) request.add("/(no folder)");
  const uint32_t hash = hash_of(text);
  add_hexadecimal(request.add("/<libomos-"), &hash, sizeof hash);
  add_real_path(request.add(">").end_string(), ".");
  request.end_string();

  const auto variable = [&](const char* name) -> Buffer& {
    ++header.variable_count;
    return request.add(name).add("=");
  };
  for (const char* name : {"LD_LIBRARY_PATH", "OMOS_PATH"})
    if (const char* value = std::getenv(name)) variable(name).add(value).end_string();
  if (Buffer root; find_user_root(root))
    variable(launch::user_root_variable).add(root.data()).end_string();
  variable(launch::text_variable).add(text).end_string();
  if (specializations != nullptr && *specializations != nullptr) {
    if (!add_wrapper(variable(launch::wrapper_variable), specializations, error)) return false;
    request.end_string();
  }
  add_client(variable(launch::client_variable));
  if (!request.end_string().is_sound())
    return fail(error, OMOS_FAILED,
                "a request holds at most %zu bytes; put the blueprint in a file", Buffer::capacity);
  std::memcpy(request.data(), &header, sizeof header);
  return true;
}

}  // namespace omos::client
