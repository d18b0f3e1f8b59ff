// The dlopen pass. It copies the code in runtime/ into the image, and diverts ld.so to it at a few
// system calls and at the function that relocates a library. That code prelinks plugins from the
// daemon's plans, lets operators reach them, and undoes direct calls for a profiler.
//
// It comes last among the passes that change memory, since it records what they have left.
#include <sys/syscall.h>

#include <algorithm>

#include "base/parallel.h"
#include "base/variables.h"
#include "cache/derived.h"
#include "server/arch/detour.h"
#include "server/elf/elf_file.h"
#include "server/passes/dlopen/hook_protocol.h"
#include "server/passes/dlopen/hook_sites.h"
#include "server/passes/dlopen/host.h"
#include "server/passes/dlopen/table_writer.h"
#include "server/passes/dlopen/undo_table.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/stages.h"

// runtime/, linked as a static PIE of one segment.
extern "C" const unsigned char dlopen_hooks_file[];
extern "C" const unsigned long dlopen_hooks_file_size;

namespace omos {
namespace {

using dlopen_hooks::Hook;

bool prelinks(const Program& program, const Image& image) {
  const auto is_on = [](const ImageModule& module) { return module.passes.has(Pass::dlopen); };
  const auto opens = [](const ImageModule& module) { return may_open_libraries(*module.elf); };
  return std::ranges::all_of(image.modules, is_on) &&
         (!program.named_plugins.empty() || std::ranges::any_of(image.modules, opens));
}

class HookInstaller {
 public:
  explicit HookInstaller(const ImageStage& stage)
      : stage_(stage),
        image_(stage.image),
        interpreter_(image_.interpreter()),
        reaches_(!stage.program.plugin_reach.empty()),
        prelinks_(prelinks(stage.program, image_)) {}

  // A profiler can have a debugger call dlopen in any program.
  bool is_needed() const {
    const auto has_calls = [](const ImageModule& module) { return !module.direct_calls.empty(); };
    return prelinks_ || reaches_ || std::ranges::any_of(image_.modules, has_calls);
  }

  void install() {
    find_sites();
    const ElfFile file(Bytes(dlopen_hooks_file, dlopen_hooks_file_size));
    const Bytes code = slice(file.bytes, 0, file.segment(0).p_filesz);
    const std::string tables = write_tables();
    const uint64_t tables_offset =
        align_up(code.size() + (calls_.size() + 2) * arch::detour_stub_size, 16);
    const Address start = allocate(tables_offset + tables.size());
    const Address variables = image_.allocate_data(sizeof(dlopen_hooks::Variables));
    image_.write(start, text_of(code));
    image_.write(start,
                 record_text(dlopen_hooks::Links{start.value, (start + tables_offset).value,
                                                 variables.value, image_.runtime_state.value}));
    image_.write(start + tables_offset, tables);
    if (reaches_) image_.fixups[variables] = {variables.value, 0, launch::Source::environment, 8};
    image_.opens_plugins = prelinks_ || reaches_;
    divert(start + code.size(), start + file.header.e_entry);
  }

 private:
  void find_sites() try {
    std::set<uint64_t> numbers{SYS_mmap, SYS_munmap, SYS_fstat, SYS_newfstatat};
    if (reaches_) numbers.insert(SYS_openat);
    calls_ = find_system_calls(*interpreter_.elf, numbers, decoder_);
    for (const SystemCallSite& call : calls_) numbers.erase(call.number);
    // One of these two is enough.
    if (numbers.erase(SYS_fstat) + numbers.erase(SYS_newfstatat) == 2 || !numbers.empty())
      fail("some of its system calls cannot be found");
    relocator_ = find_relocator(*interpreter_.elf);
  } catch (const Error& error) {
    refuse(Reason::unexplained, "{}: {}", interpreter_.path, error.what());
  }

  // In the patch area, they cost a launch no mapping.
  Address allocate(uint64_t size) {
    if (size <= image_.code_room()) return image_.allocate_code(size);
    Capture& capture = stage_.capture;
    size = align_up(size, page_size);
    if (size + huge_page_size > capture.heap_limit - capture.heap_end)
      refuse(Reason::unsupported, "the program has too many direct calls to undo");
    image_.dlopen_hooks = {capture.heap_limit - size, capture.heap_limit};
    return capture.heap_limit = image_.dlopen_hooks.start;
  }

  void divert(Address stub, Address entry) {
    const auto apply = [&](const arch::Detour& detour) {
      image_.write(stub, detour.stub);
      image_.write(detour.site, detour.patch);
      stub = stub + arch::detour_stub_size;
    };
    const Address base = interpreter_.base;
    const auto code_of = [&](FunctionRange function) {
      return image_.bytes(base + function.start, function.end - function.start);
    };
    const auto number_of = [](Hook hook) { return static_cast<uint32_t>(hook); };
    for (const SystemCallSite& call : calls_)
      apply(arch::plan_system_call_detour(code_of(call.function), base + call.function.start,
                                          base + call.address, stub, entry,
                                          number_of(Hook::system_call), decoder_));
    apply(arch::plan_detour(code_of(relocator_), base + relocator_.start, stub, entry,
                            number_of(Hook::relocation), decoder_));
    if (!image_.opens_plugins) return;
    Address& resume = stage_.capture.resume;
    image_.write(stub, arch::hook_then_jump(stub, entry, number_of(Hook::start), resume));
    resume = stub;
  }

  // libc has its own before glibc 2.37, and ld.so then uses that.
  Address find_signal_error() const {
    for (const ImageModule& module : image_.modules)
      if (const Address found = module.address_of("_dl_signal_error"); found != Address{})
        return found;
    refuse(Reason::unexplained, "{} has no _dl_signal_error", interpreter_.path);
  }

  std::string write_tables() {
    SliceWriter<dlopen_hooks::Tables> writer;
    dlopen_hooks::Tables tables{.prelinks = prelinks_};
    if (prelinks_) {
      const records::PluginHost host = describe_host(stage_.program, image_, stage_.variables);
      const std::string path =
          cache::DerivedFiles(image_.derived_folder).add(host.SerializeAsString(), "host");
      stage_.files.note(InputKind::content, path);
      image_.plugin_key = name_of(path).substr(0, launch::key_digits);
      image_.plugin_key.copy(tables.host, sizeof tables.host);
    }
    if (reaches_) {
      const std::string& reach = stage_.program.plugin_reach;
      stage_.program.graph_digest.copy(tables.graph, sizeof tables.graph);
      tables.signal_error = find_signal_error().value;
      tables.daemon = writer.add_string(installation_folder() + "/bin/omosd");
      tables.reach = writer.add_bytes<uint64_t>(reach, reach.size() / 8);
    }
    tables.undo = writer.add(add_undo_tables(writer));
    std::vector<uint64_t> identities;
    identities.reserve(stage_.capture.identities.size());
    for (const IdentityWords& words : stage_.capture.identities)
      identities.push_back(words.address.value);
    tables.identities = writer.add(identities);
    return std::move(writer).finish(tables);
  }

  Address identity_of(const FileStamp& file) const {
    for (const IdentityWords& words : stage_.capture.identities)
      if (words.device == file.device && words.inode == file.inode) return words.address;
    return {};
  }

  std::vector<dlopen_hooks::ImageUndo> add_undo_tables(SliceWriter<dlopen_hooks::Tables>& writer) {
    struct Work {
      const ImageModule* module;
      Input original;
      std::string table;
    };
    std::vector<Work> work;
    for (const ImageModule& module : image_.modules)
      if (!module.direct_calls.empty())
        work.push_back({&module, stage_.files.note(InputKind::content, module.path)});
    for_each_in_parallel(
        work, [](const Work& each) { return each.module->span.size(); },
        [&](Work& each) { each.table = undo_table(image_, *each.module, each.original); });
    std::vector<dlopen_hooks::ImageUndo> tables;
    tables.reserve(work.size());
    for (const Work& each : work)
      tables.push_back({each.module->base.value, identity_of(each.original.stamp).value,
                        writer.add_bytes<launch::UndoTable>(each.table, 1)});
    return tables;
  }

  const ImageStage& stage_;
  Image& image_;
  const ImageModule& interpreter_;
  const bool reaches_;
  const bool prelinks_;
  arch::Decoder decoder_;
  std::vector<SystemCallSite> calls_;
  FunctionRange relocator_;
};

}  // namespace

void hook_dlopen(const ImageStage& stage) {
  if (stage.image.libc() == nullptr) return;
  if (HookInstaller installer(stage); installer.is_needed()) installer.install();
}

void hook_dlopen(const MappingsStage& stage) {
  if (const Range pages = stage.image.dlopen_hooks; pages.size() != 0)
    stage.layout.add(
        {pages, PROT_READ | PROT_EXEC, Backing::code, &stage.image.interpreter(), pages});
}

}  // namespace omos
