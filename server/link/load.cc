// Reads the inputs in order, and pulls the archive members that they need.
#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <unordered_set>

#include "server/link/archive.h"
#include "server/link/exports.h"
#include "server/link/listing.h"
#include "server/link/lto.h"
#include "server/link/passes.h"
#include "server/link/raw_data.h"
#include "server/link/resolve.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

struct OpenArchive {
  Archive archive;
  InputFile origin;
  uint32_t first_offer;
  std::unordered_set<uint64_t>* pulled;  // shared by all mentions of one archive
};

// GNU ld sweeps an index until nothing more is pulled, and goes round a group likewise. Taking
// offers in this order gives its order of members, and so of constructors, without the sweeps.
struct PullOrder {
  uint32_t round = 0;
  uint32_t archive = 0;
  uint32_t sweep = 0;
  uint32_t offer = 0;
  Symbol* symbol = nullptr;

  bool operator<(const PullOrder& other) const {  // the earliest is on top of a priority queue
    return std::tie(round, archive, sweep, offer) >
           std::tie(other.round, other.archive, other.sweep, other.offer);
  }
};

bool lacks_definition(const Symbol& symbol) {
  if (!symbol.wanted) return false;
  if (symbol.from_library() && symbol.visibility != STV_DEFAULT) return true;
  return !symbol.defined() || (symbol.rank > Rank::shared && !symbol.offer_yields);
}

class InputLoader {
 public:
  explicit InputLoader(Linker& linker) : linker_(linker), request_(linker.request) {}

  void run() {
    const LibrarySearch search{request_.library_paths, true,         request_.is_static,
                               request_.sysroot,       request_.log, &linker_.result.files};
    for (const LinkInput& input : request_.inputs) {
      if (input.search_group != group_) first_open_offer_ = offers_.size();
      group_ = input.search_group;
      const Bytes bytes = linker_.map(input.path);
      if (input.is_raw_data || has_elf_magic(bytes) || is_archive(bytes) || is_bitcode(bytes)) {
        add_input(input);
      } else {
        for (const LinkInput& named : expand_script(input, search)) add_input(named);
      }
    }
    past_last_input_ = true;
    add_initializer_groups();
    first_open_offer_ = 1;
    linker_.symbols.for_each([&](Symbol& symbol) {
      if (symbol.offer != 0 && lacks_definition(symbol)) linker_.newly_wanted.push_back(&symbol);
    });
    pull_members();
    linker_.stop_on_errors();
    while (!lto_files_.empty()) compile_lto_files();  // compiled code may pull further members
    std::stable_sort(linker_.objects.begin(), linker_.objects.end(),
                     [](const auto& a, const auto& b) { return a->position < b->position; });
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
    } else if (is_archive(bytes)) {
      add_archive(bytes, origin);
    } else {
      add_file(bytes, origin);
    }
    pull_members();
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
    if (is_bitcode(bytes)) return add_lto(bytes, origin, FileKind::llvm_bitcode);
    if (!has_elf_magic(bytes))
      fail("{} is not an object, an archive or a library\n  compile it first, or leave it out",
           origin.name);
    const ElfFile elf = open_elf(bytes, origin.name);
    if (elf.header.e_type != ET_REL) return add_shared(elf, origin);
    auto file = std::make_unique<ObjectFile>(ObjectFile{origin});
    file->elf = elf;
    reading(origin.name, [&] { open_object(*file); });
    if (is_slim_lto(*file)) return add_lto(bytes, *file, FileKind::gcc_lto_object);
    ObjectFile& object = *linker_.objects.emplace_back(std::move(file));
    reading(origin.name, [&] { add_object(linker_, object); });
  }

  void add_shared(const ElfFile& elf, const InputFile& origin) {
    if (file_kind(elf.bytes) != FileKind::shared_library || origin.from_archive)
      fail("{} is an executable, which cannot be linked against\n  name its objects instead",
           origin.name);
    if (request_.is_static || linker_.relocatable())
      fail("{} is a shared library, which a {} link cannot use\n  name its archive instead",
           origin.name, linker_.relocatable() ? "relocatable" : "static");
    auto file = std::make_unique<SharedFile>(SharedFile{origin});
    file->elf = elf;
    reading(origin.name, [&] { open_library(*file); });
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

  void add_lto(Bytes bytes, const InputFile& origin, FileKind kind) {
    LtoFile& file = lto_storage_.emplace_back(LtoFile{origin, kind, bytes});
    file.elf_symbols = {};
    const auto listed = reading(origin.name, [&]() -> std::optional<std::vector<LtoSymbol>> {
      return kind == FileKind::llvm_bitcode ? bitcode_symbols(bytes) : gcc_lto_symbols(file.elf);
    });
    if (listed) file.listed = *listed;
    if (!listed || origin.input->renaming || origin.input->initializer_group) {
      for (const Bytes object : compile_alone(linker_, file))
        add_compiled(object, file, file.from_archive);
      return;
    }
    add_lto_file(linker_, file);
    lto_files_.push_back(&file);
  }

  void add_compiled(Bytes object, const InputFile& source, bool from_archive) {
    add_file(object,
             {"code compiled from " + source.name, source.input, source.position, from_archive});
  }

  void compile_lto_files() {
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
    for (const LtoFile* file : files) {
      for (Symbol* symbol : file->symbols) {
        if (symbol->file != file) continue;
        symbol->excluded = is_excluded(linker_, *symbol);
        undefine(*symbol);
        symbol->offer = 0;
      }
    }
    for (const auto& [object, source] : objects) add_compiled(object, *source, false);
    pull_members();
  }

  struct OpenMember {
    Bytes bytes;
    InputFile origin;
  };

  OpenMember open_member(const OpenArchive& open, uint64_t offset) {
    const std::string& path = open.origin.name;
    const ArchiveMember member = reading(path, [&] { return open.archive.member(offset); });
    OpenMember opened{member.contents, open.origin};
    opened.origin.name = fmt::format("{}({})", path, member.name);
    opened.origin.from_archive = true;
    if (!open.archive.thin()) return opened;
    try {
      opened.bytes = linker_.map(path_from(folder_of(path), member.name));
    } catch (const Error& error) {
      if (error.status() != Status::not_found) throw;
      fail("thin archive {} has lost a member: {}\n  restore it, or make the archive again", path,
           error.what());
    }
    return opened;
  }

  void pull(const OpenArchive& open, uint64_t offset) {
    if (!open.pulled->insert(offset).second) return;
    OpenMember member = open_member(open, offset);
    // Members lie in the order pulled, but not after the files that end .init and .eh_frame.
    if (!past_last_input_) member.origin.position = linker_.inputs.size();
    add_file(member.bytes, member.origin);
  }

  // For an archive whose index is missing, or was made by an `ar` that cannot read LTO objects.
  std::vector<IndexEntry> make_index(const OpenArchive& open) {
    std::vector<IndexEntry> index;
    for (const uint64_t offset :
         reading(open.origin.name, [&] { return open.archive.members(); })) {
      const OpenMember member = open_member(open, offset);
      for (ListedSymbol& symbol : symbols_in(member.bytes, member.origin.name)) {
        if (!symbol.default_version) symbol.name += "@" + symbol.version;
        if (symbol.defined) index.push_back({linker_.keep(symbol.name), offset});
      }
    }
    return index;
  }

  void note_thin_members(Bytes bytes, const std::string& path) {
    reading(path, [&] {
      const Archive archive(bytes);
      if (!archive.thin()) return;
      for (const uint64_t offset : archive.members())
        linker_.thin_members.push_back(path_from(folder_of(path), archive.member(offset).name));
    });
  }

  void add_archive(Bytes bytes, const InputFile& origin) {
    note_thin_members(bytes, origin.name);
    const SymbolRenaming* renaming = origin.input->renaming.get();
    const OpenArchive& open = archives_.emplace_back(
        OpenArchive{reading(origin.name, [&] { return Archive(bytes); }), origin,
                    static_cast<uint32_t>(offers_.size()), &pulled_[{bytes.data(), renaming}]});
    if (origin.input->whole_archive) {
      for (const uint64_t offset : reading(origin.name, [&] { return open.archive.members(); }))
        pull(open, offset);
      return;
    }
    std::vector<IndexEntry> index = reading(origin.name, [&] { return open.archive.index(); });
    if (index.empty() || index[0].symbol == "__gnu_lto_slim") index = make_index(open);
    turn_ = {0, static_cast<uint32_t>(archives_.size() - 1)};
    for (const IndexEntry& entry : index) {
      offers_.push_back(entry.member);
      const VersionedName split(entry.symbol);
      if (renaming == nullptr) {
        offer(linker_.symbols.intern(split.is_default ? split.name : entry.symbol), false);
      } else {
        for (const VisibleName& visible : renaming->definition(split.name))
          offer(versioned_symbol(linker_, visible.name, split), visible.yields);
      }
    }
  }

  void offer(Symbol& symbol, bool yields) {
    if (symbol.offer >= first_open_offer_ && (yields || !symbol.offer_yields)) return;
    symbol.offer = offers_.size() - 1;
    symbol.offer_yields = yields;
    if (lacks_definition(symbol) || symbol.common) linker_.newly_wanted.push_back(&symbol);
  }

  // A member is pulled for a common symbol only if it gives the variable a value.
  bool initializes(const PullOrder& turn) {
    const OpenMember member = open_member(archives_[turn.archive], offers_[turn.offer]);
    for (const ListedSymbol& symbol : symbols_in(member.bytes, member.origin.name))
      if (symbol.name == turn.symbol->name())
        return symbol.defined && !symbol.common && !symbol.weak && symbol.type != STT_FUNC;
    return false;
  }

  PullOrder turn_of(Symbol* symbol) const {
    const auto after = std::upper_bound(
        archives_.begin(), archives_.end(), symbol->offer,
        [](uint32_t offer, const OpenArchive& open) { return offer < open.first_offer; });
    PullOrder turn{turn_.round, static_cast<uint32_t>(after - archives_.begin() - 1), 0,
                   symbol->offer, symbol};
    if (turn.archive < turn_.archive) ++turn.round;
    if (turn.archive == turn_.archive)
      turn.sweep = turn_.sweep + (turn.offer < turn_.offer ? 1 : 0);
    return turn;
  }

  void pull_members() {
    std::priority_queue<PullOrder> turns;
    for (;;) {
      for (Symbol* symbol : linker_.newly_wanted)
        if (symbol->offer >= first_open_offer_ && (lacks_definition(*symbol) || symbol->common))
          turns.push(turn_of(symbol));
      linker_.newly_wanted.clear();
      if (turns.empty()) return;
      turn_ = turns.top();
      turns.pop();
      if (lacks_definition(*turn_.symbol) || (turn_.symbol->common && initializes(turn_)))
        pull(archives_[turn_.archive], offers_[turn_.offer]);
    }
  }

  Linker& linker_;
  const LinkRequest& request_;
  std::vector<OpenArchive> archives_;
  std::map<std::pair<const uint8_t*, const SymbolRenaming*>, std::unordered_set<uint64_t>> pulled_;
  std::vector<uint64_t> offers_{0};  // the member of each index entry so far
  uint32_t first_open_offer_ = 1;    // earlier ones belong to groups that have been passed
  size_t group_ = 0;
  bool past_last_input_ = false;
  PullOrder turn_;
  std::deque<LtoFile> lto_storage_;
  std::vector<LtoFile*> lto_files_;  // not compiled yet
};

}  // namespace

// Each name must come to mean one definition. This reads the inputs in order and enters their
// symbols, where the best-ranked definition wins. An archive gives only the members that define
// something wanted, and those may want more. LTO objects are compiled once it is known which of
// their symbols are used.
void load_inputs(Linker& linker) { InputLoader(linker).run(); }

}  // namespace omos::linker
