// Refuses programs that only the kernel can start.
#include "server/pipeline/eligibility.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>

#include "server/arch/machine.h"
#include "server/image/refusal.h"
#include "server/passes/module_texts.h"

namespace omos {
namespace {

void require_plain_execution(const std::string& path, const FileStamp& stamp) {
  if ((stamp.mode & (S_ISUID | S_ISGID)) != 0)
    refuse(Reason::privileged, "{} is set-uid or set-gid", path);
  if (::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)
    refuse(Reason::privileged, "{} has file capabilities", path);
  if (::access(path.c_str(), X_OK) != 0)
    refuse(Reason::unsupported, "{}: {}", path, std::strerror(errno));
}

}  // namespace

const ModuleFile& open_executable(const Program& program, ModuleFiles& files) {
  const std::string& path = program.executable;
  const bool is_stock = !program.name.empty();
  const Input& input = files.note(InputKind::content, path);
  if (is_stock) require_plain_execution(input.path, input.stamp);
  if (::access(input.path.c_str(), R_OK) != 0)
    refuse(Reason::unsupported, "{}: {}", path, std::strerror(errno));
  const ModuleFile* file = files.open(path);
  if (file == nullptr)
    refuse(Reason::not_dynamic, "{}: {}", path, ElfModule::probe(input.path).problem);
  if (is_stock && file->elf->interpreter().empty())
    refuse(Reason::not_dynamic, "{} is not a dynamically linked executable", path);
  if (file->elf->dynamic_value(DT_AUDIT) || file->elf->dynamic_value(DT_DEPAUDIT))
    refuse(Reason::unsupported, "{} has an audit library, which must see ld.so at work", path);
  refuse_sanitizer_runtime(*file);
  return *file;
}

const ModuleFile& open_interpreter(const ModuleFile& executable, ModuleFiles& files) {
  const std::string& path = executable.elf->interpreter();
  const ModuleFile* file = files.open(path);
  if (file == nullptr || file->elf->soname() != arch::machine.interpreter_soname)
    refuse(Reason::not_dynamic, "{}: its interpreter {} is missing or is not glibc's ld.so",
           executable.path, path);
  return *file;
}

void refuse_sanitizer_runtime(const ModuleFile& module) {
  // GCC's static runtimes export none of these names. Each describes an option in these words.
  bool is_found = std::ranges::any_of(
      module.elf->remembered<ModuleTexts>().find("sanitizer mappings in /proc"),
      [](const ModuleTexts::Match& match) { return match.after.starts_with("/self/maps"); });
  for (const char* name :
       {"__asan_init", "__tsan_init", "__msan_init", "__lsan_init", "__hwasan_init",
        "__memprof_init", "dfsan_set_label", "__sanitizer_set_report_path"})
    is_found |= module.elf->find_definition(name).has_value();
  if (is_found) refuse(Reason::sanitizer, "{} holds a sanitizer's runtime", module.path);
}

}  // namespace omos
