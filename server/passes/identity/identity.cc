// The identity pass. Where the kernel has executed the loader, /proc/self/exe names that, and a
// program that looks for its own file would go astray. An image that shows signs of this is marked,
// so that the kernel executes the program itself. For paths that only arise at run time, this pass
// copies hooks into the image's patch area, and diverts to them the functions of libc that take a
// path, each by a jump. The hooks answer with Image::identity, and guard a job's `exec`.
//
// It runs before any other pass takes room in the patch area, so that the bytes which it writes
// into libc are the same in every image. It does nothing without libc, and throws if a hook cannot
// be placed.
#include <algorithm>
#include <bit>

#include "proto/job.h"
#include "proto/runtime_state.h"
#include "server/arch/detour.h"
#include "server/elf/elf_file.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/identity/hook_protocol.h"
#include "server/passes/identity/signs.h"
#include "server/passes/stages.h"

// hooks.cc, linked as a static PIE of one segment.
extern "C" const unsigned char hooks_file[];
extern "C" const unsigned long hooks_file_size;

namespace omos {
namespace {

using runtime::HookAction;
using runtime::no_argument;

struct Hook {
  std::string_view function;
  runtime::Signature signature;  // action; positions of the path, an option and the folder
  bool is_required = false;      // others exist only in some versions of glibc
};

// These make the system calls. libc's own callers reach them too, so realpath, fopen, execvp,
// posix_spawn, system and their kin need no hooks.
constexpr Hook hooks[] = {
    {"readlink", {HookAction::read_link, 0}, true},
    {"readlinkat", {HookAction::read_link, 1, no_argument, 0}, true},
    {"__readlink_chk", {HookAction::read_link, 0, 3}},
    {"__readlinkat_chk", {HookAction::read_link, 1, 4, 0}},
    {"open", {HookAction::open, 0, 1}, true},
    {"open64", {HookAction::open, 0, 1}},
    {"__open_nocancel", {HookAction::open, 0, 1}},
    {"__open64_nocancel", {HookAction::open, 0, 1}},
    {"openat", {HookAction::open, 1, 2, 0}, true},
    {"openat64", {HookAction::open, 1, 2, 0}},
    {"stat", {HookAction::status, 0}},
    {"stat64", {HookAction::status, 0}},
    {"fstatat", {HookAction::status, 1, 3, 0}},
    {"fstatat64", {HookAction::status, 1, 3, 0}},
    {"statx", {HookAction::status, 1, 2, 0}},
    {"__xstat", {HookAction::status, 1}},
    {"__xstat64", {HookAction::status, 1}},
    {"__fxstatat", {HookAction::status, 2, 4, 1}},
    {"__fxstatat64", {HookAction::status, 2, 4, 1}},
    {"execve", {HookAction::exec, 0}, true},
    {"execveat", {HookAction::exec, 1, 4, 0}},
    {"fexecve", {HookAction::exec_descriptor, no_argument, no_argument, 0}},
};

Address add_code(Image& image, std::string_view code) {
  const Address address = image.allocate_code(code.size());
  image.write(address, code);
  return address;
}

// By offset in the module, so that aliases are hooked once.
std::map<uint64_t, std::pair<const Hook*, uint64_t>> find_functions(const ImageModule& libc) {
  const auto original = libc.original_elf();
  std::map<uint64_t, std::pair<const Hook*, uint64_t>> functions;
  for (const Hook& hook : hooks) {
    bool is_found = false;
    for (const uint32_t index : original->find_symbols(hook.function)) {
      const DynamicSymbol symbol = original->symbol(index);
      if (!symbol.is_defined() || symbol.type != STT_FUNC) continue;
      functions.try_emplace(symbol.value, &hook, symbol.size);
      is_found = true;
    }
    if (hook.is_required && !is_found) fail("{} does not define {}", libc.path, hook.function);
  }
  return functions;
}

void hook_functions(Image& image, const ImageModule& libc, Address entry) {
  arch::Decoder decoder;
  for (const auto& [offset, found] : find_functions(libc)) {
    const auto& [hook, size] = found;
    const Address function = libc.base + offset;
    const Address stub = image.allocate_code(arch::detour_stub_size);
    try {
      const arch::Detour detour =
          arch::plan_detour(image.bytes(function, size), function, stub, entry,
                            std::bit_cast<uint32_t>(hook->signature), decoder);
      image.write(stub, detour.stub);
      image.write(detour.site, detour.patch);
    } catch (const Error& error) {
      fail("{}: cannot hook {}: {}", libc.path, hook->function, error.what());
    }
  }
}

bool hides_files(const Image& image) {
  for (const ImageModule& module : image.modules)
    for (const DynamicSymbol& symbol : module.elf->imports())
      if (bare::is_listed(symbol.name, job::functions_that_hide_files)) return true;
  return false;
}

// The capture has answered ld.so's own question.
bool is_answered(const Image& image, const ImageModule& module) {
  return module.is_interpreter || &module == image.libc();
}

bool reads_link(const Image& image) {
  return std::ranges::any_of(image.modules, [&](const ImageModule& module) {
    return !is_answered(image, module) && names_proc_file(*module.original_elf(), "exe");
  });
}

// Empty if the loader may map the image directly.
std::string why_kernel_must_execute(const Image& image) {
  if (const std::string name = active_security_module(); !name.empty())
    return name + " may have a rule for it";
  // Only the kernel can keep a running program's file from being written.
  if (const ImageModule& executable = image.executable();
      executable.has_header_from_file || !executable.why_mapped_from_file.empty())
    return "it is mapped from its own file";
  for (const ImageModule& module : image.modules)
    if (!is_answered(image, module))
      if (const auto reason = why_module_could_tell(*module.original_elf()))
        return name_of(module.path) + ": " + *reason;
  if (reads_link(image) && image.modules.size() >= launch::max_mapped_files)
    return "it has too many libraries";
  return "";
}

}  // namespace

void serve_identity(const ImageStage& stage) {
  Image& image = stage.image;
  // A linked program has no file to execute.
  if (!stage.program.name.empty()) {
    image.why_kernel_executes = why_kernel_must_execute(image);
    if (image.why_kernel_executes.empty() && reads_link(image))
      image.page_of_executable = stage.capture.heap_limit = stage.capture.heap_limit - page_size;
  }
  std::vector<const ImageModule*> libraries;
  for (const ImageModule& module : image.modules)
    if (module.original_elf()->soname() == "libc.so.6") libraries.push_back(&module);
  if (libraries.empty()) return;

  const ElfFile file(Bytes(hooks_file, hooks_file_size));
  const Address code = add_code(image, text_of(slice(file.bytes, 0, file.segment(0).p_filesz)));
  for (const ImageModule* libc : libraries)
    hook_functions(image, *libc, code + file.header.e_entry);

  // Last, since its size varies, and the stubs' addresses must not.
  const Address identity = add_code(image, {image.identity.c_str(), image.identity.size() + 1});
  image.runtime_state = image.allocate_data(sizeof(launch::RuntimeState));
  const Address page = image.page_of_executable;
  image.write(code,
              record_text(runtime::Links{identity - code, image.runtime_state - code,
                                         hides_files(image), page != Address{} ? page - code : 0}));
}

void serve_identity(const MappingsStage& stage) {
  const Range page{stage.image.page_of_executable, stage.image.page_of_executable + page_size};
  if (page.start != Address{})
    stage.layout.add({page, PROT_NONE, Backing::file, &stage.image.executable(), page});
}

}  // namespace omos
