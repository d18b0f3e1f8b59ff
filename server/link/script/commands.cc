// Reads the commands of a script: those that name files, and those that go into the request.
#include <algorithm>

#include "base/files.h"
#include "server/link/script/parse.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr int max_script_depth = 16;
constexpr size_t max_named_files = 100'000;

class ScriptExpander {
 public:
  ScriptExpander(LibrarySearch search, LinkRequest* settings)
      : search_(std::move(search)), settings_(settings) {}

  void expand(const LinkInput& input) {
    if (search_.log != nullptr) search_.log->note(InputKind::content, input.path);
    const MappedFile file(input.path);
    const std::string_view text = text_of(file.bytes());
    if (!input.is_main_script && (has_elf_magic(file.bytes()) || !looks_like_script(text)))
      return inputs.push_back(input);
    if (depth_ > 0 && search_.nested_scripts != nullptr)
      search_.nested_scripts->push_back(input.path);
    ScriptReader reader(text, input.path, Words::files);
    while (!reader.at_end()) read_command(reader, input);
  }

  std::vector<LinkInput> inputs;

 private:
  template <typename Read>
  void nested(const ScriptReader& reader, const Read& read) {
    if (++depth_ > max_script_depth)
      reader.complain("scripts name each other in a cycle, or nest too deeply");
    if (++named_count_ > max_named_files)
      reader.complain("scripts name more than 100,000 files; name each of them once");
    read();
    --depth_;
  }

  static std::string read_name(ScriptReader& reader, std::string_view what) {
    reader.as(Words::files).expect("(");
    std::string name = reader.name(what);
    reader.expect(")");
    return name;
  }

  void read_command(ScriptReader& reader, const LinkInput& input) {
    if (reader.as(Words::files).accept(";")) return;
    if (reader.accept("GROUP") || reader.accept("INPUT")) {
      read_files(reader, input);
    } else if (reader.accept("SEARCH_DIR")) {
      search_.folders.push_back(read_name(reader, "a folder"));
      if (settings_ != nullptr) settings_->library_paths.push_back(search_.folders.back());
    } else if (reader.accept("OUTPUT_FORMAT") || reader.accept("OUTPUT_ARCH") ||
               reader.accept("TARGET")) {
      reader.expect("(");
      const ScriptPlace place = reader.place();
      if (const std::string format = reader.word();
          format != target::output_format && format != target::architecture)
        place.complain(fmt::format("`{}` is not supported; the script must be for {}", format,
                                   target::output_format));
      while (!reader.accept(")")) reader.word();
    } else if (reader.accept("INCLUDE")) {
      include(reader, [&](ScriptReader& inner) { read_command(inner, input); });
    } else if (settings_ == nullptr) {
      reader.complain(
          fmt::format("`{}` is not supported here; a script that stands for a library may hold "
                      "GROUP, INPUT and AS_NEEDED",
                      reader.peek()));
    } else {
      read_setting(reader, input);
    }
  }

  void read_entry(ScriptReader& reader) { settings_->script_entry = read_name(reader, "a symbol"); }

  void read_setting(ScriptReader& reader, const LinkInput& input) {
    if (settings_->script == nullptr) settings_->script = std::make_shared<LinkScript>();
    LinkScript& script = *settings_->script;
    const ScriptContext context{
        script, [this](ScriptReader& inner, const auto& read) { include(inner, read); },
        [this](ScriptReader& inner) { read_entry(inner); }};
    const ScriptPlace place = reader.place();
    if (reader.accept("VERSION")) {
      const size_t line = reader.place().line;
      settings_->version_scripts.push_back({.path = *place.path,
                                            .text = std::string(reader.as(Words::versions).block()),
                                            .first_line = line});
    } else if (reader.accept("ENTRY")) {
      read_entry(reader);
    } else if (reader.accept("EXTERN")) {
      for (reader.expect("("); !reader.accept(")");)
        if (!reader.accept(",")) settings_->undefined.push_back(reader.name("a symbol or `)`"));
    } else if (reader.accept("OUTPUT")) {
      if (std::string name = read_name(reader, "a file"); settings_->output.empty())
        settings_->output = std::move(name);
    } else if (reader.accept("SECTIONS")) {
      script.has_main_sections |= input.is_main_script;
      read_sections(reader, context);
    } else if (reader.accept("MEMORY")) {
      script.has_main_sections |= input.is_main_script;
      read_memory(reader, context);
    } else if (reader.accept("PHDRS")) {
      script.has_main_sections |= input.is_main_script;
      read_segments(reader, script);
    } else if (reader.accept("REGION_ALIAS")) {
      read_alias(reader, script);
    } else if (reader.accept("INSERT")) {
      const bool after = reader.accept("AFTER");
      if (!after && !reader.accept("BEFORE")) reader.complain_of_token("AFTER or BEFORE");
      script.inserted_rules = script.rules.size();
      for (OutputRule& output : script.outputs) output.is_inserted = true;
      script.insertions.push_back(
          {std::exchange(script.statements, {}), reader.name("a section"), after, place});
    } else if (opens_assignment(reader)) {
      script.statements.emplace_back(read_assignment(reader));
    } else {
      reader.as(Words::files)
          .complain_of_token("a supported command, such as SECTIONS, or an assignment");
    }
  }

  static void read_alias(ScriptReader& reader, LinkScript& script) {
    reader.expect("(");
    const std::string alias = reader.name("a name");
    reader.expect(",");
    const auto region = script.region_numbers.find(reader.name("a memory region"));
    if (region == script.region_numbers.end())
      reader.complain(fmt::format("the region that {} stands for is not defined", alias));
    script.region_numbers[alias] = region->second;
    reader.expect(")");
  }

  void include(ScriptReader& reader, const std::function<void(ScriptReader&)>& read_item) {
    const ScriptPlace place = reader.place();
    const std::string name = reader.as(Words::files).name("a file");
    const std::optional<std::string> path = locate(name, {.path = *place.path});
    if (!path || !exists(*path))
      place.complain(fmt::format("cannot find {}; add its folder with -L", name));
    if (search_.log != nullptr) search_.log->note(InputKind::content, *path);
    if (search_.nested_scripts != nullptr) search_.nested_scripts->push_back(*path);
    const MappedFile file(*path);
    nested(reader, [&] {
      ScriptReader inner(text_of(file.bytes()), *path, Words::files);
      while (!inner.at_end()) read_item(inner);
    });
  }

  void read_files(ScriptReader& reader, const LinkInput& script) {
    reader.expect("(");
    while (!reader.accept(")")) {
      if (reader.accept(",")) continue;
      LinkInput named = script;
      if (reader.accept("AS_NEEDED")) {
        named.as_needed = true;
        nested(reader, [&] { read_files(reader, named); });
        continue;
      }
      const ScriptPlace place = reader.place();
      const std::string name = reader.name("a file or `)`");
      const std::optional<std::string> path = locate(name, script);
      if (!path) place.complain(fmt::format("cannot find {}; install it, or add its folder", name));
      named.path = *path;
      named.needed_name = name.starts_with("-l") ? name_of(*path) : under_sysroot(name, "");
      named.prefer_soname = true;
      named.is_main_script = false;
      nested(reader, [&] { expand(named); });
    }
  }

  bool lies_in_sysroot(const std::string& path) const {
    return !search_.sysroot.empty() && exists(search_.sysroot) &&
           real_path(path).starts_with(real_path(search_.sysroot) + '/');
  }

  std::optional<std::string> locate(const std::string& name, const LinkInput& script) const {
    LibrarySearch search = search_;
    search.static_only |= script.static_only;
    if (name.starts_with("-l")) return find_library(name.substr(2), search);
    if (std::string path = under_sysroot(name, search.sysroot); path != name) return path;
    if (name.starts_with('/')) return lies_in_sysroot(script.path) ? search.sysroot + name : name;
    // A logged build is cached, and must not depend on the working folder.
    if (search.log == nullptr) search.folders.insert(search.folders.begin(), ".");
    search.folders.insert(search.folders.begin(), folder_of(script.path));
    return find_library(":" + name, search);
  }

  LibrarySearch search_;
  LinkRequest* settings_;
  int depth_ = 0;
  size_t named_count_ = 0;
};

}  // namespace
}  // namespace omos::linker

namespace omos {

std::vector<LinkInput> expand_script(const LinkInput& input, const LibrarySearch& search,
                                     LinkRequest* settings) {
  linker::ScriptExpander expander(search, settings);
  expander.expand(input);
  return std::move(expander.inputs);
}

}  // namespace omos
