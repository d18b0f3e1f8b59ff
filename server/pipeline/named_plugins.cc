// A library's own list holds it and all that it needs, breadth first. A name that a loaded module
// has is not searched for.
#include "server/pipeline/named_plugins.h"

#include <algorithm>

#include "proto/plugin_plan.h"
#include "server/elf/library_search.h"
#include "server/passes/dlopen/undo_table.h"

namespace omos {
namespace {

using launch::ScopeMember;
using Member = records::PluginOpenings::Member;

struct Library {
  Member member;
  std::shared_ptr<const ElfModule> elf;
};
using List = std::vector<const Library*>;

class Foresight {
 public:
  Foresight(const records::PluginHost& host, InputLog& inputs)
      : inputs_(inputs), search_{.library_path = host.library_path()} {
    for (const records::PluginHost::Module& module : host.modules()) {
      Library& library = add(module.path());
      library.member.Clear();
      library.member.set_id(module.base());
      library.member.set_flags(ScopeMember::in_image);
      image_.push_back(&library);
    }
  }

  const List& image() const { return image_; }

  // Empty if it is in the image, or lacks a library.
  List list_of(const std::string& path) {
    List list{&add(path)};
    if (std::ranges::count(image_, list[0]) != 0) return {};
    std::map<std::string, std::string> found;
    for (const FoundLibrary& library : find_dependencies(*list[0]->elf, search_, inputs_))
      found.try_emplace(library.name, library.path);
    for (size_t next = 0; next < list.size(); ++next) {
      for (const std::string& name : list[next]->elf->needed()) {
        const Library* needed = find_loaded(name);
        if (needed == nullptr && found[name].empty()) return {};
        if (needed == nullptr) needed = &add(found[name]);
        if (std::ranges::count(list, needed) == 0) list.push_back(needed);
      }
    }
    return list;
  }

 private:
  Library& add(const std::string& path) {
    const auto [known, is_new] = by_real_path_.try_emplace(real_path(path));
    Library& library = known->second;
    if (!is_new) return library;
    library.member.set_id(id_of(stamp_of(path)));
    library.member.set_flags(ScopeMember::is_new);
    library.member.set_path(path);
    library.elf = ElfModule::open(path);
    return library;
  }

  const Library* find_loaded(const std::string& name) const {
    for (const Library* library : image_)
      if (library->elf->soname() == name || library->elf->path() == name) return library;
    return nullptr;
  }

  InputLog& inputs_;
  SearchSettings search_;
  std::map<std::string, Library> by_real_path_;
  List image_;
};

// Only the libraries of `own` that are not global yet can be new.
void add_opening(const List& global, const List& own, bool is_deep, bool is_lazy,
                 records::PluginOpenings& openings) {
  if (std::ranges::count(global, own[0]) != 0) return;
  records::PluginOpenings::Opening& opening = *openings.add_openings();
  opening.set_opened(own[0]->member.id());
  opening.set_is_lazy(is_lazy);
  opening.set_first_list_size((is_deep ? own : global).size());
  for (const List* list : {is_deep ? &own : &global, is_deep ? &global : &own})
    for (const Library* library : *list) {
      Member& member = *opening.add_members() = library->member;
      if (std::ranges::count(global, library) != 0)
        member.set_flags(member.flags() & ~ScopeMember::is_new);
    }
}

}  // namespace

records::PluginOpenings foresee_openings(const records::PluginHost& host, InputLog& inputs) {
  Foresight foresight(host, inputs);
  records::PluginOpenings openings;
  List global = foresight.image();  // if each is opened with RTLD_GLOBAL, in the order of the list
  for (const std::string& path : host.named()) {
    const List own = foresight.list_of(path);
    if (own.empty()) continue;
    for (const bool is_deep : {false, true}) {
      for (const bool is_lazy : {false, true}) {
        add_opening(foresight.image(), own, is_deep, is_lazy, openings);
        if (global != foresight.image()) add_opening(global, own, is_deep, is_lazy, openings);
      }
    }
    for (const Library* library : own)
      if (std::ranges::count(global, library) == 0) global.push_back(library);
  }
  return openings;
}

}  // namespace omos
