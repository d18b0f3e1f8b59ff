// A patch from top to bottom. Up to the scan of relocations, all that it does can be taken back,
// and by then every mistake in the new objects has shown. What follows can only run out of room.
#include "server/link/patchable_link.h"

#include <algorithm>

#include "server/link/contents.h"
#include "server/link/passes.h"
#include "server/link/patch/changed_objects.h"
#include "server/link/patch/descriptions.h"
#include "server/link/patch/placement.h"
#include "server/link/patch/references.h"
#include "server/link/resolve.h"

namespace omos {
namespace linker {
namespace {

// The records of each version of an object stay until the next link.
constexpr uint64_t max_bytes_of_records = 128 << 20;

uint64_t bytes_of_records(const ObjectFile& file) {
  return file.sections.size() * (sizeof(InputSection) + sizeof(InputFrame) + sizeof(SectionGroup)) +
         file.symbols.size() * 3 * sizeof(uint64_t);
}

bool spells_origin(const ObjectFile& file) {
  return std::ranges::any_of(file.sections, [](const InputSection& section) {
    if (!section.alive || !section.allocated() || section.has(SHF_EXECINSTR) ||
        section.data == nullptr)
      return false;
    const std::string_view text = text_of({section.data, section.size});
    for (size_t at = 0; (at = text.find('$', at)) != text.npos;)
      if (const std::string_view rest = text.substr(++at);
          rest.starts_with("ORIGIN") || rest.starts_with("{ORIGIN}"))
        return true;
    return false;
  });
}

bool defines_ifunc(const ObjectFile& file) {
  for (const Elf64_Sym symbol : file.elf_symbols)
    if (ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC) return true;
  return false;
}

void require_plain(const ObjectFile& file) {
  if (file.input->renaming || file.input->initializer_group)
    cannot_patch("operators change {}", file.name);
  if (file.has_lto_code || file.has_versions || file.has_link_order || file.has_sframe ||
      defines_ifunc(file))
    cannot_patch("{} has intermediate code, versions, IFUNCs or tables of its own", file.name);
}

class Patcher {
 public:
  explicit Patcher(Linker& linker) : linker_(linker) { linker.drops_used_sections = true; }

  // Returns null if no object differs.
  std::unique_ptr<PatchBuffer> patch(const std::vector<ChangedInput>& inputs,
                                     const std::string& output) {
    std::vector<Replacement> replacements = read_changed(inputs);
    if (replacements.empty()) return nullptr;
    SymbolJournal journal;
    resolve_replacements(linker_, mentions_, replacements, journal);
    choose_sections(linker_, replacements);
    const size_t got_words = linker_.got_words;
    const size_t plt_entries = linker_.plt.size();
    scan(replacements);
    journal.keep();
    is_half_done = true;

    auto buffer = std::make_unique<PatchBuffer>(output);
    for (Replacement& replacement : replacements) {
      placement_.place(replacement, *buffer);
      mentions_.add(replacement);
      std::swap(linker_.objects[replacement.number], replacement.owner);
      std::swap(contents_[replacement.number], replacement.contents);
    }
    write_symbols(replacements, journal, *buffer);
    for (const Replacement& replacement : replacements) write_object(replacement, *buffer);
    const std::unordered_set<const Symbol*> moved = moved_symbols(journal);
    write_users(replacements, moved, *buffer);
    if (linker_.got_words != got_words || has_got_entry(moved)) write_got(*buffer);
    if (linker_.plt.size() != plt_entries) write_plt(*buffer);
    write_headers(*buffer);
    return buffer;
  }

  bool is_half_done = false;
  bool has_spelled_origin = false;  // in a patch

 private:
  std::vector<Replacement> read_changed(const std::vector<ChangedInput>& inputs) {
    if (linker_.has_compiled_code) cannot_patch("the program has intermediate code");
    std::vector<Replacement> replacements;
    for (const auto& [number, contents] : changed_objects_.find(inputs)) {
      ObjectFile& old = *linker_.objects[number];
      if (bytes_of_records_ > max_bytes_of_records)
        cannot_patch("its patches take {} MiB of memory", bytes_of_records_ >> 20);
      if (file_kind(contents) != FileKind::object) cannot_patch("{} is no object", old.name);
      std::vector<uint8_t> copy(contents.begin(), contents.end());
      auto fresh = read_object(linker_, open_elf(copy, old.name));
      bytes_of_records_ += bytes_of_records(*fresh);
      fresh->take_origin(old);
      fresh->turn = old.turn;
      require_plain(old);
      require_plain(*fresh);
      if (fresh->stack != old.stack || fresh->properties != old.properties)
        cannot_patch("{} asks for another stack or processor", old.name);
      if (linker_.request.kind == OutputKind::executable && !linker_.request.is_static &&
          target::needs_fixed_addresses(old) && !target::needs_fixed_addresses(*fresh))
        cannot_patch("{} no longer keeps it from being a PIE", old.name);
      has_spelled_origin |= spells_origin(*fresh);
      replacements.push_back({number, &old, fresh.get(), std::move(fresh), std::move(copy)});
    }
    std::ranges::sort(replacements, {}, [](const Replacement& one) { return one.old->turn; });
    return replacements;
  }

  void scan(std::span<const Replacement> replacements) {
    std::vector<ObjectFile*> files;
    for (const Replacement& replacement : replacements) files.push_back(replacement.fresh);
    if (!target::scan_replacements(linker_, files))
      cannot_patch("a new reference needs more than an entry in the GOT or the PLT");
  }

  void write_symbols(std::span<const Replacement> replacements, const SymbolJournal& journal,
                     PatchBuffer& buffer) {
    for (const auto& [symbol, before] : journal.entries()) tables_.write_global(*symbol, buffer);
    for (const Replacement& replacement : replacements) {
      tables_.replace_local_symbols(replacement, buffer);
      // The name may be an old one, which no live code used.
      const ObjectFile& file = *replacement.fresh;
      for (Symbol* symbol : std::span(file.symbols).subspan(file.first_global))
        if (symbol->imported && linker_.slots_of(*symbol).dynamic_index == 0)
          tables_.write_global(*symbol, buffer);
    }
  }

  void write_object(const Replacement& replacement, PatchBuffer& buffer) {
    ObjectFile& file = *replacement.fresh;
    note_addresses(linker_, file);
    descriptions_.replace(replacement, buffer);
    for (const InputSection& section : file.sections)
      if (section.alive && !section.is_eh_frame && section.pieces == nullptr)
        buffer.write_section(linker_, section);
    file.dynamic_relocations = replacement.old->dynamic_relocations;
    tables_.write_relocations(file.dynamic_relocations,
                              target::dynamic_relocations_of(linker_, file), buffer);
  }

  void write_users(std::span<const Replacement> replacements,
                   const std::unordered_set<const Symbol*>& moved, PatchBuffer& buffer) {
    std::set<uint32_t> users;
    for (const Symbol* symbol : moved)
      mentions_.for_each_object(*symbol, [&](uint32_t number) { users.insert(number); });
    for (const Replacement& replacement : replacements) users.erase(replacement.number);
    for (const uint32_t number : users)
      rewrite_references(linker_, *linker_.objects[number], moved, tables_, buffer);
  }

  bool has_got_entry(const std::unordered_set<const Symbol*>& symbols) const {
    return std::ranges::any_of(symbols, [&](const Symbol* symbol) {
      const Slots& slots = linker_.slots_of(*symbol);
      return slots.got != no_index || slots.thread_offset != no_index;
    });
  }

  void write_got(PatchBuffer& buffer) {
    check_room(*linker_.made.got);
    buffer.write_parts(*linker_.made.got);
    tables_.write_relocations(linker_.got_relocations, target::dynamic_relocations_of_got(linker_),
                              buffer);
  }

  void write_plt(PatchBuffer& buffer) const {
    const SyntheticSections& made = linker_.made;
    for (const OutputSection* table : {made.plt, made.plt_sec, made.got_plt, made.rela_plt}) {
      if (table == nullptr) continue;
      check_room(*table);
      buffer.write_parts(*table);
    }
  }

  // Debuggers and profilers keep what they have read of a file by its build id.
  void write_headers(PatchBuffer& buffer) {
    find_entry(linker_);
    if (linker_.made.dynamic != nullptr) buffer.write_parts(*linker_.made.dynamic);
    const ElfHeaders headers = headers_of(linker_);
    buffer.write(0, headers.file_start());
    buffer.write(linker_.section_table_offset, headers.section_table());
    const OutputSection& note = *linker_.made.build_id;
    const std::array words{buffer.read<uint32_t>(note, note_contents_offset) + buffer.hash(),
                           ++patch_count_};
    buffer.write(note, note_contents_offset, record_text(hash_text(record_text(words))));
  }

  Linker& linker_;
  ChangedObjects changed_objects_{linker_};
  Mentions mentions_{linker_};
  Placement placement_{linker_};
  Descriptions descriptions_{linker_};
  Tables tables_{linker_};
  std::map<uint32_t, std::vector<uint8_t>> contents_;  // of the objects that patches have brought
  uint64_t bytes_of_records_ = 0;
  uint64_t patch_count_ = 0;
};

LinkRequest with_room(LinkRequest request) {
  request.leaves_room = request.sysv_hash = true;
  request.gnu_hash = false;
  return request;
}

}  // namespace
}  // namespace linker

struct PatchableLink::State {
  LinkRequest request;
  linker::Linker linker{request};
  std::optional<linker::Patcher> patcher;
  std::optional<bool> spells_origin;  // in the objects that were linked
  bool has_lost_an_input = false;
};

PatchableLink::PatchableLink(LinkRequest request)
    : state_(new State{linker::with_room(std::move(request))}) {
  linker::run_passes(state_->linker);
}

PatchableLink::~PatchableLink() = default;

const LinkRequest& PatchableLink::request() const { return state_->request; }

bool PatchableLink::has_read(const std::string& path) const {
  return state_->linker.mappings.contains(path);
}

bool PatchableLink::may_use_origin() {
  const auto imports = [&](std::string_view name) {
    const linker::Symbol* symbol = state_->linker.symbols.find(name);
    return symbol != nullptr && symbol->imported;
  };
  if (!imports("dlopen") && !imports("dlmopen") && !imports("dlinfo")) return false;
  if (!state_->spells_origin)
    state_->spells_origin = std::ranges::any_of(
        state_->linker.objects, [](const auto& file) { return linker::spells_origin(*file); });
  return imports("dlinfo") || *state_->spells_origin ||
         (state_->patcher && state_->patcher->has_spelled_origin);
}

bool PatchableLink::defines(std::string_view name) const {
  const linker::Symbol* symbol = state_->linker.symbols.find(name);
  return symbol != nullptr && symbol->defined_here();
}

void PatchableLink::prepare() {
  if (!state_->patcher && is_usable()) state_->patcher.emplace(state_->linker);
}

bool PatchableLink::is_usable() const {
  return !state_->has_lost_an_input && !(state_->patcher && state_->patcher->is_half_done);
}

std::vector<FileExtent> PatchableLink::patch(const std::vector<ChangedInput>& changes,
                                             const std::string& output,
                                             const std::function<Fd()>& open_target) {
  for (const ChangedInput& change : changes) {
    if (!state_->linker.mappings.at(change.path).file) continue;
    state_->has_lost_an_input = true;
    linker::cannot_patch("{} has changed for the first time", change.path);
  }
  prepare();
  std::unique_ptr<linker::PatchBuffer> buffer;
  try {
    buffer = state_->patcher->patch(changes, output);
  } catch (const Error& error) {
    throw CannotPatch(error.what());
  }
  std::vector<FileExtent> written;
  if (buffer) written = buffer->flush(open_target().get());
  state_->patcher->is_half_done = false;
  return written;
}

}  // namespace omos
