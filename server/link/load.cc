// Enters the inputs in order, with the archive members that they need.
#include <algorithm>

#include "server/link/archive_search.h"
#include "server/link/contents.h"
#include "server/link/dependencies.h"
#include "server/link/exports.h"
#include "server/link/lto/lto.h"
#include "server/link/made_objects.h"
#include "server/link/passes.h"
#include "server/link/resolve.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

std::vector<LinkInput> expanded_inputs(Linker& linker) {
  const LinkRequest& request = linker.request;
  const LibrarySearch search{request.library_paths, true,        request.is_static,
                             request.sysroot,       request.log, &linker.result.files};
  std::vector<LinkInput> inputs;
  inputs.reserve(request.inputs.size());
  for (const LinkInput& input : request.inputs) {
    const Bytes bytes = linker.map(input.path);
    if (input.is_raw_data || has_elf_magic(bytes) || is_archive(bytes) || is_bitcode(bytes)) {
      inputs.push_back(input);
    } else {
      for (LinkInput& named : expand_script(input, search)) inputs.push_back(std::move(named));
    }
  }
  return inputs;
}

class InputLoader {
 public:
  explicit InputLoader(Linker& linker)
      : linker_(linker),
        request_(linker.request),
        inputs_(expanded_inputs(linker)),
        read_ahead_(linker, inputs_),
        archives_(linker, read_ahead_,
                  [this](Bytes bytes, const InputFile& origin) { add_file(bytes, origin); }),
        digesting_(linker.workers) {}

  void run() {
    size_t group = 0;
    for (const LinkInput& input : inputs_) {
      if (std::exchange(group, input.search_group) != input.search_group) archives_.close_group();
      add_input(input);
    }
    add_copied_dependencies();
    add_initializer_groups();
    archives_.reopen_all();
    archives_.pull_members();
    linker_.stop_on_errors();
    while (!lto_files_.empty()) compile_lto_files();  // compiled code may pull further members
    finish_digesting();
    std::ranges::stable_sort(linker_.objects, {}, &ObjectFile::position);
    linker_.stop_on_errors();
  }

 private:
  InputFile origin_for(const LinkInput& input) {
    return {input.path, &linker_.inputs.emplace_back(input), linker_.inputs.size()};
  }

  void add_input(const LinkInput& input) {
    const InputFile origin = origin_for(input);
    const Bytes bytes = linker_.map(input.path);
    if (input.is_raw_data) {
      add_file(bytes_of(linker_.keep(object_of_raw_data(input.path, bytes))), origin);
    } else if (input.only_symbols) {
      add_file(bytes_of(linker_.keep(object_of_addresses(input.path, bytes))), origin);
    } else if (is_archive(bytes)) {
      archives_.add_archive(bytes, origin);
    } else {
      add_file(bytes, origin);
    }
    archives_.pull_members();
  }

  // Under --copy-dt-needed-entries, what a library needs may define symbols too.
  void add_copied_dependencies() {
    for (size_t next = 0; next < linker_.libraries.size(); ++next) {
      const SharedFile& user = *linker_.libraries[next];
      if (!user.input->copies_dependencies) continue;
      for (const std::string_view name : user.dependencies)
        if (const std::optional<std::string> path = find_dependency(linker_, user, name))
          add_input({.path = *path,
                     .as_needed = true,
                     .copies_dependencies = true,
                     .needed_name = std::string(name)});
    }
  }

  void add_initializer_groups() {
    for (size_t number = 0; number < request_.initializer_groups.size(); ++number) {
      const InitializerGroup& group = request_.initializer_groups[number];
      add_file(
          bytes_of(linker_.keep(target::initializer_object(group.name, number))),
          origin_for({.path = "(initializers " + group.name + ")", .renaming = group.renaming}));
    }
  }

  void add_file(Bytes bytes, const InputFile& origin) {
    std::unique_ptr<ObjectFile> file =
        origin.input->renaming ? nullptr : read_ahead_.take_object(bytes);
    if (file == nullptr) {
      if (is_bitcode(bytes)) return add_lto(bytes, origin, FileKind::llvm_bitcode);
      if (!has_elf_magic(bytes))
        fail("{} is not an object, an archive or a library\n  compile it first, or leave it out",
             origin.name);
      if (request_.allow_foreign_data && !foreign_architecture(bytes).empty())
        if (auto data = reading(origin.name, [&] { return object_of_foreign_data(bytes); }))
          bytes = bytes_of(linker_.keep(std::move(*data)));
      const ElfFile elf = open_elf(bytes, origin.name);
      if (elf.header.e_type != ET_REL) return add_shared(elf, origin);
      file = reading(origin.name, [&] { return read_object(linker_, elf); });
    }
    file->take_origin(origin);
    if (file->has_lto_code &&
        ((request_.lto.prefers_intermediate_code && !linker_.relocatable()) || is_slim_lto(*file)))
      return add_lto(bytes, *file, FileKind::gcc_lto_object);
    file->turn = linker_.objects.size();
    ObjectFile& object = *linker_.objects.emplace_back(std::move(file));
    reading(origin.name, [&] { add_object(linker_, object); });
    undigested_.push_back(&object);
    undigested_bytes_ += bytes.size();
    if (undigested_bytes_ > 1 << 20) start_digesting();  // waking a thread has its price
  }

  void start_digesting() {
    undigested_bytes_ = 0;
    digesting_.add([this, files = std::exchange(undigested_, {})] {
      for (ObjectFile* file : files) reading(file->name, [&] { digest_sections(linker_, *file); });
    });
  }

  void finish_digesting() {
    start_digesting();
    digesting_.wait();
  }

  void add_shared(const ElfFile& elf, const InputFile& origin) {
    if (file_kind(elf.bytes) != FileKind::shared_library || origin.from_archive)
      fail("{} is an executable, which cannot be linked against\n  name its objects instead",
           origin.name);
    if (request_.is_static || linker_.relocatable())
      fail("{} is a shared library, which a {} link cannot use\n  name its archive instead",
           origin.name, linker_.relocatable() ? "relocatable" : "static");
    std::unique_ptr<SharedFile> file = read_ahead_.take_library(elf.bytes);
    if (file == nullptr) {
      file = std::make_unique<SharedFile>();
      file->elf = elf;
      reading(origin.name, [&] { open_library(*file); });
    }
    file->take_origin(origin);
    const LinkInput& input = *origin.input;
    if (!input.needed_name.empty() && (file->soname.empty() || !input.prefer_soname))
      file->soname = input.needed_name;
    if (file->soname.empty()) file->soname = input.path;
    file->needed = !input.as_needed;
    for (const auto& earlier : linker_.libraries) {
      if (earlier->soname != file->soname || earlier->input->renaming != input.renaming) continue;
      earlier->needed |= file->needed;
      return;
    }
    SharedFile& library = *linker_.libraries.emplace_back(std::move(file));
    reading(origin.name, [&] { add_library(linker_, library); });
  }

  // The compiler gets the processors, and make's tokens.
  void make_way_for_compiler() {
    finish_digesting();
    linker_.workers.release();
  }

  void add_lto(Bytes bytes, const InputFile& origin, FileKind kind) {
    LtoFile& file = lto_storage_.emplace_back(LtoFile{origin, kind, bytes});
    file.elf_symbols = {};
    const auto listed = reading(origin.name, [&]() -> std::optional<std::vector<LtoSymbol>> {
      return kind == FileKind::llvm_bitcode ? bitcode_symbols(bytes) : gcc_lto_symbols(file.elf);
    });
    if (listed) file.listed = *listed;
    if (!listed || origin.input->renaming || origin.input->initializer_group) {
      make_way_for_compiler();
      for (const Bytes object : compile_alone(linker_, file))
        add_compiled(object, file, file.from_archive);
      return;
    }
    add_lto_file(linker_, file);
    lto_files_.push_back(&file);
  }

  void add_compiled(Bytes object, const InputFile& source, bool from_archive) {
    linker_.has_compiled_code = true;
    add_file(object,
             {"code compiled from " + source.name, source.input, source.position, from_archive});
  }

  void compile_lto_files() {
    make_way_for_compiler();
    const std::vector<LtoFile*> files = std::exchange(lto_files_, {});
    std::vector<std::pair<Bytes, const LtoFile*>> objects;
    for (const FileKind kind : {FileKind::gcc_lto_object, FileKind::llvm_bitcode}) {
      std::vector<LtoFile*> alike;
      for (LtoFile* file : files)
        if (file->kind == kind) alike.push_back(file);
      if (alike.empty()) continue;
      for (const LtoFile* file : files)  // the other compiler's code counts as machine code
        for (Symbol* symbol : file->symbols) symbol->in_object |= file->kind != kind;
      for (const Bytes object : compile_together(linker_, alike))
        objects.emplace_back(object, alike[0]);
    }
    archives_.prepare_for_compiled_code(files[0]->position);
    for (const LtoFile* file : files) {
      for (Symbol* symbol : file->symbols) {
        if (symbol->file != file) continue;
        symbol->excluded = is_excluded(linker_, *symbol);
        undefine(*symbol);
        symbol->offer = 0;
      }
    }
    for (const auto& [object, source] : objects) add_compiled(object, *source, false);
    archives_.pull_members();
  }

  Linker& linker_;
  const LinkRequest& request_;
  std::vector<LinkInput> inputs_;
  ReadAhead read_ahead_;
  ArchiveSearch archives_;
  std::deque<LtoFile> lto_storage_;
  std::vector<LtoFile*> lto_files_;  // not compiled yet
  std::vector<ObjectFile*> undigested_;
  uint64_t undigested_bytes_ = 0;
  TaskGroup digesting_;
};

}  // namespace

void digest_sections(Linker& linker, ObjectFile& file) {
  for (InputSection& section : file.sections) {
    section.alive = file.section_at[section.index] == &section;
    if (!section.alive) continue;
    if (section.is_eh_frame && (!linker.relocatable() || linker.request.gc_sections))
      split_frames(file, section);
    if (section.has(SHF_MERGE) && !linker.relocatable()) cut_into_pieces(linker, section);
  }
}

// Each name must come to mean one definition. This enters the inputs' symbols in order, where the
// best-ranked definition wins. An archive gives only the members that define something wanted, and
// those may want more. LTO objects are compiled once it is known which of their symbols are used.
//
// One thread makes these choices. The others read the files before it, and split their unwind
// tables and strings behind it.
void load_inputs(Linker& linker) { InputLoader(linker).run(); }

}  // namespace omos::linker
