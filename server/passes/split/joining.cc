// Plans the block of split libraries, and writes their views.
#include "server/passes/split/joining.h"

#include <fcntl.h>

#include <algorithm>

#include "server/capture/parted_maps.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/split/moved_view.h"

namespace omos {
namespace {

constexpr const char* pass_name = "split";
// Well within the reach of a 32-bit displacement.
constexpr uint64_t largest_block = 512 << 20;

bool has_wishes(const Program& program, const ModuleFile& file) {
  const auto found = program.constraints.find(file.real_path);
  if (found == program.constraints.end()) return false;
  const auto is_set = [](const Wish& wish) {
    return wish.text || wish.data || !wish.avoid.empty();
  };
  return is_set(found->second.preferred) || is_set(found->second.required);
}

// The compiler's start files add one constructor, which refers to this symbol and writes nothing.
bool has_own_constructors(const ElfModule& elf) {
  const Section* init = elf.section(".init");
  return elf.dynamic_value(DT_INIT_ARRAYSZ) != 8 || init == nullptr ||
         elf.dynamic_value(DT_INIT) != init->header.sh_addr ||
         std::ranges::count(elf.symbols(), "_ITM_registerTMCloneTable", &DynamicSymbol::name) == 0;
}

uint64_t first_instruction_of(const ElfModule& elf) {
  for (const Elf64_Phdr& segment : loaded_segments(elf))
    if ((segment.p_flags & PF_X) != 0) return segment.p_vaddr;
  return 0;
}

// The end of the pages that stay.
uint64_t code_size_of(const Joining::Member& member) {
  const Address cut = member.analysis.cut.data.start;
  Address end;
  for (const Elf64_Phdr& segment : loaded_segments(*member.file->elf))
    if (segment.p_vaddr < cut.value)
      end = std::min(cut, Address{segment.p_vaddr + segment.p_memsz});
  return align_up(end.value, page_size);
}

}  // namespace

std::set<std::string> switches_for(const Program& program, const std::string& real_path) {
  std::set<std::string> switches;
  for (const Specialization& specialization : program.specializations)
    if (specialization.modules.empty() || specialization.modules.contains(real_path))
      switches.insert(specialization.kind);
  return switches;
}

Joining::Joining(const Program& program, const Survey& survey, const std::string& derived_folder) {
  bool watches_constructors = false;
  for (size_t index = 0; index < survey.modules.size(); ++index) {
    const ModuleFile& file = *survey.modules[index];
    const std::set<std::string> switches = switches_for(program, file.real_path);
    watches_constructors |= switches.contains("preinit");
    if (index >= 2)
      consider(program, file, derived_folder);
    else if (switches.contains(pass_name))
      left_out_[file.real_path] = index == 0 ? "an executable stays whole" : "ld.so stays whole";
  }
  if (members_.size() == 1) {
    left_out_[members_.front().file->real_path] = "there is no other library to join it with";
    members_.clear();
  }
  pack(survey.modules.size(), watches_constructors);
}

void Joining::consider(const Program& program, const ModuleFile& file,
                       const std::string& derived_folder) {
  const std::set<std::string> switches = switches_for(program, file.real_path);
  // "no-direct-calls" is how a blueprint asks that a module's code stay as it is.
  const bool by_default =
      has_recorded_references(*file.elf) && !switches.contains("no-direct-calls");
  if (!by_default && !switches.contains(pass_name)) return;

  const auto leave_out = [&](const std::string& reason) { left_out_[file.real_path] = reason; };
  if (switches.contains("no-concatenate")) return leave_out("switched off by the blueprint");
  if (has_wishes(program, file)) return leave_out("the blueprint constrains its address");
  if (read_only_size(file) >= least_huge_code)
    return leave_out("it is large enough for huge pages of its own");
  if (size_ + file.span.size() > largest_block)
    return leave_out("the joined libraries are too large");
  if (const auto reason = why_code_must_not_change(*file.elf)) return leave_out(*reason);
  SplitAnalysis analysis = analyse_for_split(*file.elf, derived_folder);
  if (!analysis.refusal.empty()) return leave_out(analysis.refusal);

  members_.push_back({&file, std::move(analysis)});
  size_ += file.span.size();
  may_use_huge_pages_ &= !switches.contains("no-hugepages");
}

// Every library writes to its data, if only at exit, so packing that to the byte saves a page fault
// for most. The order is ld.so's: clearing the end of a page cannot hurt a library that is loaded.
void Joining::pack(size_t module_count, bool watches_constructors) {
  // A debugger reads the original files, and would take instructions that lie in the old place of
  // some data for that data. So only headers and tables may lie there.
  uint64_t old_data_end = 0;
  for (Member& member : members_) {
    const uint64_t headers = std::min(first_instruction_of(*member.file->elf), old_data_end);
    member.code_offset = std::max(code_size_, align_up(old_data_end - headers, page_size));
    code_size_ = member.code_offset + code_size_of(member);
    old_data_end = std::max(old_data_end, member.code_offset + member.analysis.cut.data.end.value);
  }
  room_size_ = parted_maps_room(module_count);
  uint64_t top = code_size_ + room_size_;
  for (Member& member : members_) {
    const Cut& cut = member.analysis.cut;
    // preinit guards a library whose constructors have yet to run by protecting its pages.
    member.shares_data_pages = !watches_constructors || !has_own_constructors(*member.file->elf);
    const uint64_t alignment = member.shares_data_pages ? cut.alignment : page_size;
    member.data_offset = align_up(top, alignment) + cut.data.start.value % alignment;
    top = member.data_offset + cut.data.size();
    if (!member.shares_data_pages) top = align_up(top, page_size);
  }
  size_ = align_up(top, page_size);
}

JoinedArea Joining::area_at(Address start) const {
  if (members_.empty()) return {};
  const Address data = start + code_size_;
  return {{start, data}, {data, start + size_}, {data, data + room_size_}};
}

void Joining::move_data(ModuleFiles& files, const std::string& folder) {
  views_ = std::make_unique<ScratchFolder>(folder);
  for (const Member& member : members_) {
    const Range data = member.analysis.cut.data;
    const uint64_t distance = member.data_offset - member.code_offset - data.start.value;
    const std::string path = fmt::format("{}/{}", views_->path(), originals_.size());
    write_all(open_file(path, O_WRONLY | O_CREAT | O_EXCL).get(),
              moved_view(*member.file->elf, member.analysis, distance), path);
    ModuleFile view = originals_.emplace_back(*member.file);
    view.span.end = {code_size_of(member)};
    view.elf = ElfModule::open(path);
    view.parted_data = moved(data, {distance});
    files.replace(view);
  }
}

Capture Joining::capture_or_abandon(ModuleFiles& files, const std::string& folder,
                                    const std::function<Capture()>& capture) {
  if (members_.empty()) return capture();
  try {
    move_data(files, folder);
    return capture();
  } catch (const Error& error) {
    for (const ModuleFile& original : originals_) files.replace(original);
    for (const Member& member : std::exchange(members_, {}))
      left_out_[member.file->real_path] =
          std::string("loading failed with split libraries: ") + error.what();
  }
  return capture();
}

void Joining::describe(ImageModule& module) const {
  if (const auto reason = left_out_.find(module.real_path); reason != left_out_.end())
    module.left_out[pass_name] = reason->second;
  for (const Member& member : members_) {
    if (member.file->real_path != module.real_path) continue;
    module.switches.insert(pass_name);
    module.shares_data_pages = member.shares_data_pages;
    module.counts["references_moved"] = member.analysis.references.size();
  }
}

}  // namespace omos
