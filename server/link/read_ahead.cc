// First the inputs themselves, with the archives' indices; then members, as they lead to each
// other.
#include "server/link/read_ahead.h"

#include <algorithm>

#include "server/link/resolve.h"

namespace omos::linker {
namespace {

// The linking thread will meet the same error, and report it in its turn.
template <typename Read>
void attempt(const Read& read) try {
  read();
} catch (const Error&) {
  return;
}

std::atomic_ref<uint32_t> likely_member(Symbol& symbol) {
  return std::atomic_ref(symbol.likely_member);
}

void rule_out_definitions(const ObjectFile& file) {
  for (size_t index = file.first_global; index < file.symbols.size(); ++index)
    if (file.symbols[index] != nullptr && file.elf_symbols[index].st_shndx != SHN_UNDEF)
      likely_member(*file.symbols[index]).store(no_index, std::memory_order_relaxed);
}

// From the tables of the inputs; members mostly repeat the names of their index.
size_t likely_names(Bytes bytes) {
  if (is_archive(bytes)) return Archive(bytes).index_size();
  const ElfFile elf = ElfFile::with_sections(bytes);
  // Objects share most of their names, but a large one may be the whole link.
  if (elf.header.e_type == ET_REL && bytes.size() < 1 << 20) return bytes.size() / 256;
  if (elf.header.e_type == ET_REL) {
    const SymbolSection table = elf.symbols(SHT_SYMTAB);
    return table.entries.size() - std::min<size_t>(table.first_global, table.entries.size());
  }
  return elf.symbols(SHT_DYNSYM).entries.size();
}

}  // namespace

ReadAhead::ReadAhead(Linker& linker, const std::vector<LinkInput>& inputs)
    : linker_(linker), tasks_(linker.workers) {
  uint64_t bytes_in_all = 0;
  size_t names = 0;
  for (const LinkInput& named : inputs) {
    const Bytes bytes = linker.map(named.path);
    if (named.is_raw_data || !input_at_.emplace(bytes.data(), inputs_.size()).second) continue;
    inputs_.push_back({&named, bytes, static_cast<uint32_t>(names)});
    attempt([&] { names += likely_names(bytes); });
    // A thin archive's size says little of its members'.
    bytes_in_all += bytes.size() * (is_thin_archive(bytes) ? 16 : 1);
  }
  linker.workers.expect(bytes_in_all);
  linker.symbols.make_room(names + names / 4 + 4096);
  linker.workers.for_each(inputs_, [&](Input& input) { attempt([&] { read_input(input); }); });
  linker.workers.for_each(inputs_, [](const Input& input) {
    if (input.object != nullptr) rule_out_definitions(*input.object);
  });
  for (Symbol* root : linker.roots) follow(*root);
  for (const Input& input : inputs_) {
    if (input.object != nullptr) tasks_.add([&] { follow_references(*input.object); });
    if (input.archive && input.named->whole_archive)
      attempt([&] {
        for (const uint64_t offset : input.archive->members()) read_member(input, offset);
      });
  }
  tasks_.wait();
}

void ReadAhead::read_input(Input& input) {
  if (input.named->renaming) return;  // which only the linking thread may ask
  if (is_archive(input.bytes)) return read_index(input);
  if (!has_elf_magic(input.bytes)) return;
  const ElfFile elf = open_elf(input.bytes, "");
  if (elf.header.e_type != ET_DYN) {
    input.object = read_once(input.bytes);
    return;
  }
  auto library = std::make_unique<SharedFile>();
  library->elf = elf;
  open_library(*library);
  make_records(linker_, *library);
  input.library = std::move(library);
}

void ReadAhead::read_index(Input& input) {
  input.archive.emplace(input.bytes);
  if (input.named->whole_archive) return;
  Index index{input.archive->index()};
  index.records.resize(index.entries.size());
  constexpr size_t batch = 2048;
  linker_.workers.for_each_index(index.entries.size() / batch + 1, [&](size_t number) {
    const size_t first = number * batch;
    std::vector<std::string_view> names(std::min(batch, index.entries.size() - first));
    for (size_t at = 0; at < names.size(); ++at)
      if (const std::string_view name = index.entries[first + at].symbol;
          name.find('@') == name.npos)
        names[at] = name;
    linker_.symbols.try_records(names, index.records.data() + first);
    for (size_t at = first; at < first + names.size(); ++at) {
      if (index.records[at] == nullptr) continue;
      const auto likely = likely_member(*index.records[at]);
      const uint32_t entry = input.first_entry + at;
      if (entry < likely.load(std::memory_order_relaxed))
        likely.store(entry, std::memory_order_relaxed);
    }
  });
  input.index = std::move(index);
}

ObjectFile* ReadAhead::read_once(Bytes bytes) {
  if (!has_elf_magic(bytes)) return nullptr;
  const ElfFile elf = open_elf(bytes, "");
  if (elf.header.e_type != ET_REL) return nullptr;
  std::unique_ptr<ObjectFile> file = read_object(linker_, elf);
  make_records(linker_, *file);
  const std::lock_guard lock(lock_);
  return objects_.try_emplace(bytes.data(), std::move(file)).first->second.get();
}

void ReadAhead::read_member(const Input& input, uint64_t offset) {
  // A logged link must note a file before it opens it.
  if (input.archive->thin() && linker_.request.log != nullptr) return;
  if (const std::lock_guard lock(lock_);
      !members_.insert(reinterpret_cast<uint64_t>(input.bytes.data()) + offset).second)
    return;
  tasks_.add([this, &input, offset] {
    attempt([&] {
      const ArchiveMember member = input.archive->member(offset);
      const ObjectFile* file =
          read_once(input.archive->thin()
                        ? linker_.map_ahead(path_from(folder_of(input.named->path), member.name))
                        : member.contents);
      if (file == nullptr) return;
      rule_out_definitions(*file);
      follow_references(*file);
    });
  });
}

void ReadAhead::follow(Symbol& symbol) {
  const uint32_t entry = likely_member(symbol).load(std::memory_order_relaxed);
  if (entry == no_index) return;
  likely_member(symbol).store(no_index, std::memory_order_relaxed);
  const Input& input = std::ranges::upper_bound(inputs_, entry, {}, &Input::first_entry)[-1];
  if (entry - input.first_entry < input.index.entries.size())
    read_member(input, input.index.entries[entry - input.first_entry].member);
}

void ReadAhead::follow_references(const ObjectFile& file) {
  for (size_t index = file.first_global; index < file.symbols.size(); ++index)
    if (const Elf64_Sym raw = file.elf_symbols[index]; file.symbols[index] != nullptr &&
                                                       raw.st_shndx == SHN_UNDEF &&
                                                       ELF64_ST_BIND(raw.st_info) != STB_WEAK)
      follow(*file.symbols[index]);
}

const ReadAhead::Index* ReadAhead::index(Bytes archive) const {
  const auto found = input_at_.find(archive.data());
  if (found == input_at_.end() || inputs_[found->second].index.entries.empty()) return nullptr;
  return &inputs_[found->second].index;
}

std::unique_ptr<ObjectFile> ReadAhead::take_object(Bytes bytes) {
  const auto found = objects_.find(bytes.data());
  return found != objects_.end() ? std::move(found->second) : nullptr;
}

std::unique_ptr<SharedFile> ReadAhead::take_library(Bytes bytes) {
  const auto found = input_at_.find(bytes.data());
  return found != input_at_.end() ? std::move(inputs_[found->second].library) : nullptr;
}

}  // namespace omos::linker
