// Reads the files of each opening, binds its new plugins, has their code made, and writes the plan.
#include "server/pipeline/plugin_set.h"

#include <unistd.h>

#include <algorithm>

#include "cache/derived.h"
#include "cache/freshness.h"
#include "proto/image_report.pb.h"
#include "proto/plugin_requests.h"
#include "proto/repeated_fields.h"
#include "proto/slot_patchers.h"
#include "server/passes/dlopen/host.h"
#include "server/passes/dlopen/idle_routines.h"
#include "server/passes/dlopen/table_writer.h"
#include "server/passes/dlopen/undo_table.h"
#include "server/passes/fragile_modules.h"
#include "server/pipeline/named_plugins.h"
#include "server/pipeline/other_results.h"
#include "server/pipeline/plugin_code.h"
#include "server/pipeline/regions.h"

namespace omos {
namespace {

using launch::PlannedFile;
using launch::ScopeMember;
using Member = records::PluginOpenings::Member;
using Opening = records::PluginOpenings::Opening;

struct PluginFile {
  const ModuleFile* file = nullptr;  // null if there is a problem
  std::string problem;
  bool is_opened = false;
  bool reads_maps = false;
  bool may_patch = false;
};

bool has_flag(const Member& member, ScopeMember::Flag flag) { return (member.flags() & flag) != 0; }

// The rule that a process applies to a plugin which no plan has.
void look_for_patching(PluginFile& plugin) {
  const ElfModule& elf = *plugin.file->elf;
  bool reads_files = false;
  for (const DynamicSymbol& import : elf.imports()) {
    plugin.may_patch |= launch::lists_modules(import.name.c_str());
    reads_files |= launch::may_read_files(import.name.c_str());
  }
  plugin.reads_maps = launch::names_own_maps(elf.segments(), reads_files, [&](const auto& segment) {
    return text_of(elf.bytes()).data() + segment.p_offset;
  });
  plugin.may_patch |= plugin.reads_maps || patches_got_slots(elf);
}

// The longest start of its data in which relocation writes to nearly every page.
uint32_t written_size(const ElfModule& elf) {
  const std::vector<Elf64_Phdr> segments = loaded_segments(elf);
  const auto data = std::ranges::find_if(
      segments, [](const Elf64_Phdr& segment) { return (segment.p_flags & PF_W) != 0; });
  if (data == segments.end()) return 0;
  const uint64_t start = pages_of(*data).start.value;
  const uint64_t end = data->p_vaddr + data->p_filesz;
  std::vector<bool> is_written((align_up(end, page_size) - start) / page_size);
  const auto mark = [&](uint64_t place) {
    if ((place - start) / page_size < is_written.size())
      is_written[(place - start) / page_size] = true;
  };
  for (const auto table : {elf.relocations(), elf.plt_relocations()})
    for (const Elf64_Rela& relocation : table) mark(relocation.r_offset);
  std::ranges::for_each(elf.packed_relocations(), mark);
  if (const Elf64_Phdr* dynamic = elf.segment(PT_DYNAMIC)) mark(dynamic->p_vaddr);
  if (data->p_memsz > data->p_filesz) mark(end);  // ld.so clears the rest of that page
  size_t pages = 0;
  for (size_t count = 1, written = 0; count <= std::min<size_t>(is_written.size(), 1 << 18);
       ++count)
    if (is_written[count - 1] && 8 * ++written >= 7 * count) pages = count;
  return pages * page_size;
}

template <typename Message>
Message read_derived(const std::string& folder, std::string_view name, std::string_view suffix,
                     InputLog& inputs) {
  const std::string path = fmt::format("{}/{}.{}", folder, name, suffix);
  inputs.note(InputKind::content, path);
  Message message;
  if (!message.ParseFromString(read_file(path))) fail("{} is damaged", path);
  return message;
}

class SetBuild {
 public:
  SetBuild(records::PluginHost host, records::PluginOpenings openings, const BuildRequest& request,
           ModuleFiles& files)
      : host_(std::move(host)), openings_(std::move(openings)), request_(request), files_(files) {}

  BuiltImage run() && {
    request_.progress("reading plugins");
    open_host_modules();
    for (const Opening& opening : openings_.openings()) {
      for (const Member& member : opening.members())
        if (!has_flag(member, ScopeMember::in_image)) open_plugin(member);
      plugins_[opening.opened()].is_opened = true;
    }
    coder_.emplace(host_, in_order_, readers(), why_slots_stay(), request_, files_);
    if (openings_.code_budget() != 0) coder_->limit_code(openings_.code_budget());

    request_.progress("binding plugins");
    std::vector<launch::PlannedOpening> planned;
    for (const Opening& opening : openings_.openings()) planned.push_back(plan_opening(opening));
    std::vector<PlannedFile> files;
    std::vector<uint64_t> opened;
    for (const auto& [id, plugin] : plugins_) {
      files.push_back(plan_file(id, plugin));
      if (plugin.is_opened) opened.push_back(id);
    }
    const launch::PluginPlan plan{writer_.add(files), writer_.add(planned)};

    BuiltImage built = plugin_result(records_text(opened));
    built.regions = {
        write_plain_region(std::move(writer_).finish(plan), request_.output_folder + "/plan")};
    std::ranges::copy(coder_->regions(), std::back_inserter(built.regions));
    built.report = report_.SerializeAsString();
    return built;
  }

 private:
  // The modules of an opening's two lists, each once.
  struct Scope {
    std::vector<ScopeModule> modules;
    std::vector<const ModuleFile*> files;  // null for those of the image
    std::map<uint64_t, size_t> indices;    // by id
  };

  void open_host_modules() {
    for (const records::PluginHost::Module& module : host_.modules()) {
      const ModuleFile* file = files_.open(module.path());
      if (file == nullptr || symbols_digest(*file->elf) != module.symbols_digest())
        fail("{} has changed since the program's image was built", module.path());
      host_modules_[module.base()] = {file->elf.get(), 0, &module};
    }
  }

  void open_plugin(const Member& member) {
    const auto [known, is_new] = plugins_.try_emplace(member.id());
    PluginFile& plugin = known->second;
    if (!is_new && (plugin.file != nullptr || !plugin.problem.empty())) return;
    const std::string& path = member.path();
    try {
      if (traits_of(path).hides_writes)
        fail("{} lies on tmpfs or FUSE, where a write need not show in its times", path);
      await_settling(stamp_of(path));
      const ModuleFile* file = files_.open(path);
      if (file == nullptr || id_of(file->stamp) != member.id() ||
          !cache::is_settled(file->stamp, wall_clock_ns()))
        fail("{} has changed since it was opened", path);
      if (file->elf->segment(PT_DYNAMIC) == nullptr) fail("{} is no shared library", path);
      plugin.file = file;
      look_for_patching(plugin);
      in_order_.push_back(file);
    } catch (const Error& error) {
      plugin.file = nullptr;
      plugin.problem = error.what();
    }
  }

  // A plugin that the blueprint names may have been made a moment ago.
  static void await_settling(const FileStamp& stamp) {
    for (int tries = 0; tries < 60 && !cache::is_settled(stamp, wall_clock_ns()); ++tries)
      ::usleep(50'000);
  }

  std::set<const ModuleFile*> readers() const {
    std::set<const ModuleFile*> found;
    for (const auto& [id, plugin] : plugins_)
      if (plugin.file != nullptr && (plugin.reads_maps || host_.reads_maps()))
        found.insert(plugin.file);
    return found;
  }

  bool is_switched_off(Pass pass) const {
    return std::ranges::count(host_.switches(), row_of(pass).switch_name) != 0;
  }

  // Direct calls that are about to be undone would only cost time.
  std::string why_slots_stay() const {
    if (is_switched_off(Pass::direct_calls)) return "the program's own calls are not direct either";
    if (!host_.inspector().empty()) return host_.inspector() + " could patch GOT slots";
    for (const auto& [id, plugin] : plugins_)
      if (plugin.file != nullptr && plugin.may_patch)
        return name_of(plugin.file->path) + " could patch GOT slots";
    return openings_.keeps_slots() ? "the program opens a library that could patch GOT slots" : "";
  }

  Scope scope_of(const Opening& opening, bool is_deep) const {
    Scope scope;
    for (uint32_t position = 0; const Member& member : opening.members()) {
      const bool is_local = (position < opening.first_list_size()) == is_deep;
      const auto [known, is_new] = scope.indices.try_emplace(member.id(), scope.modules.size());
      if (is_new && has_flag(member, ScopeMember::in_image)) {
        if (!host_modules_.contains(member.id())) fail("its scope holds an unknown module");
        scope.modules.push_back(host_modules_.at(member.id()));
        scope.files.push_back(nullptr);
      } else if (is_new) {
        const PluginFile& plugin = plugins_.at(member.id());
        if (plugin.file == nullptr) fail("{}", plugin.problem);
        scope.modules.push_back({plugin.file->elf.get()});
        scope.files.push_back(plugin.file);
      }
      if (is_new) scope.modules.back().position = position;
      scope.modules[known->second].is_local |= is_local;
      ++position;
    }
    return scope;
  }

  static std::map<uint64_t, const Member*> new_members(const Opening& opening) {
    std::map<uint64_t, const Member*> members;
    for (const Member& member : opening.members())
      if (has_flag(member, ScopeMember::is_new)) members[member.id()] = &member;
    return members;
  }

  // A library that dlclose is removing can be in the global list, and be loaded again beside it.
  static void refuse_second_copies(const Opening& opening) {
    const auto members = new_members(opening);
    for (const Member& member : opening.members())
      if (!has_flag(member, ScopeMember::is_new) && members.contains(member.id()))
        fail("{} is being unloaded while it is opened again", member.path());
  }

  launch::PlannedOpening plan_opening(const Opening& opening) {
    launch::ScopeKey key(opening.first_list_size(), opening.is_lazy());
    for (const Member& member : opening.members()) key.add({member.id(), member.flags()});
    std::map<uint64_t, launch::PrelinkedModule> modules;
    std::string problem;
    try {
      refuse_second_copies(opening);
      prelink(opening, modules);
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
    }
    std::vector<launch::PrelinkedModule> by_id;
    for (const auto& [id, member] : new_members(opening)) {
      by_id.push_back(problem.empty() ? modules[id] : launch::PrelinkedModule{});
      by_id.back().id = id;
      if (!problem.empty()) add_to_report(member->path()).set_reason(problem);
    }
    return {key.value(), writer_.add(by_id)};
  }

  void prelink(const Opening& opening, std::map<uint64_t, launch::PrelinkedModule>& modules) {
    const bool is_deep = !has_flag(opening.members(0), ScopeMember::in_image) ||
                         opening.members(0).id() != host_.modules(0).base();
    const Scope scope = scope_of(opening, is_deep);
    const Prelinker prelinker(scope.modules, is_deep, opening.is_lazy());
    std::map<uint64_t, PrelinkedWords> words;
    std::vector<PluginCoder::Subject> subjects;
    std::vector<const Member*> members;
    for (const Member& member : opening.members()) {
      if (!has_flag(member, ScopeMember::is_new)) continue;
      const size_t index = scope.indices.at(member.id());
      try {
        words[member.id()] = prelinker.prelink(index);
        if (!is_switched_off(Pass::skip_empty))
          find_idle_routines(scope.modules, index, words[member.id()]);
        subjects.push_back({scope.files[index], &words[member.id()]});
        members.push_back(&member);
      } catch (const Error& error) {
        add_to_report(member.path()).set_reason(error.what());
      }
    }
    const std::vector<PluginCode> codes = coder_->make_code(subjects, scope.modules, scope.files);
    for (size_t number = 0; number < codes.size(); ++number) {
      const uint64_t id = members[number]->id();
      modules[id] = plan_module(subjects[number], codes[number], scope);
      modules[id].has_own_scope = prelinker.has_own_scope(scope.indices.at(id));
      describe(members[number]->path(), words[id], codes[number]);
    }
  }

  launch::PrelinkedModule plan_module(PluginCoder::Subject subject, const PluginCode& code,
                                      const Scope& scope) {
    std::map<size_t, launch::Provider> providers;
    for (const auto& [index, words] : subject.words->words)
      providers[index].words = writer_.add(words);
    for (const size_t index : code.called)
      providers[index].base = coder_->base_of(*scope.files[index]).value;
    std::vector<launch::Provider> listed;
    for (auto& [index, provider] : providers) {
      provider.position =
          index < scope.modules.size() ? scope.modules[index].position : launch::Provider::none;
      listed.push_back(provider);
    }
    return {.base = coder_->base_of(*subject.file).value,
            .idle_tags = subject.words->idle_tags,
            .is_prelinked = 1,
            .providers = writer_.add(listed),
            .left = writer_.add(subject.words->left),
            .code = code.planned,
            .undo = writer_.add_bytes<launch::UndoTable>(code.undo, code.undo.empty() ? 0 : 1)};
  }

  PlannedFile plan_file(uint64_t id, const PluginFile& plugin) const {
    PlannedFile planned{.id = id, .flags = plugin.is_opened ? PlannedFile::is_opened : 0U};
    if (plugin.file == nullptr) return planned;
    planned.start = coder_->base_of(*plugin.file).value;
    planned.flags |= plugin.may_patch ? PlannedFile::may_patch : PlannedFile::does_not_patch;
    if (coder_->concatenates(*plugin.file)) planned.flags |= PlannedFile::concatenates;
    planned.written_size = written_size(*plugin.file->elf);
    return planned;
  }

  control::ReportedPlugin& add_to_report(const std::string& path) {
    control::ReportedPlugin& plugin = *report_.add_plugins();
    plugin.set_path(path);
    return plugin;
  }

  void describe(const std::string& path, const PrelinkedWords& words, const PluginCode& code) {
    control::ReportedPlugin& plugin = add_to_report(path);
    plugin.set_prelinked(true);
    plugin.set_huge_bytes(code.planned.is_huge != 0 ? code.planned.size - code.planned.padding : 0);
    for (const auto* counts : {&words.counts, &code.counts})
      for (const auto& [name, count] : *counts) add_pair(*plugin.mutable_counts(), name, count);
    for (const auto& [pass, reason] : code.left_out)
      add_pair(*plugin.mutable_left_out(), pass, reason);
  }

  const records::PluginHost host_;
  const records::PluginOpenings openings_;
  const BuildRequest& request_;
  ModuleFiles& files_;
  std::map<uint64_t, ScopeModule> host_modules_;  // by base
  std::map<uint64_t, PluginFile> plugins_;        // by id
  std::vector<const ModuleFile*> in_order_;       // in which they are first opened
  std::optional<PluginCoder> coder_;
  SliceWriter<launch::PluginPlan> writer_;
  control::PluginList report_;
};

}  // namespace

BuiltImage build_plugin_set(std::string_view names, const BuildRequest& request, ModuleFiles& files,
                            InputLog& inputs) {
  const std::string folder = cache::DerivedFiles::folder_in(request.state_folder);
  auto host = read_derived<records::PluginHost>(folder, names.substr(0, launch::key_digits), "host",
                                                inputs);
  const std::string_view learned =
      names.substr(std::min<size_t>(names.size(), launch::key_digits + 1));
  auto openings = learned.empty()
                      ? foresee_openings(host, inputs)
                      : read_derived<records::PluginOpenings>(folder, learned, "openings", inputs);
  return SetBuild(std::move(host), std::move(openings), request, files).run();
}

}  // namespace omos
