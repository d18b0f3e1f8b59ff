// Writes the output, part by part, and stamps it with its build id.
//
// Each part is filled in a small buffer and written from there: that keeps the work in the cache,
// and costs neither the page faults nor the memory of a mapped output.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <thread>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

// A file that takes the place of `path` only once it is whole.
class PendingOutput {
 public:
  PendingOutput(std::string path, mode_t mode) : path_(std::move(path)) {
    struct stat status{};
    if (::stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {  // such as /dev/null
      fd_.reset(::memfd_create("output", MFD_CLOEXEC));
    } else {
      for (int attempt = 0; !fd_ && (attempt == 0 || errno == EEXIST); ++attempt) {
        name_ = fmt::format("{}/.draft-{}-{}", folder_of(path_), ::getpid(), attempt);
        fd_.reset(::open(name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      }
    }
    if (!fd_) fail_errno("cannot write {}", path_);
  }
  PendingOutput(const PendingOutput&) = delete;
  PendingOutput& operator=(const PendingOutput&) = delete;
  ~PendingOutput() {
    if (!name_.empty()) ::unlink(name_.c_str());
  }

  // Where blocks are reserved already, ext4 need not flush the file when it replaces another.
  void reserve(uint64_t size) const { ::fallocate(fd_.get(), 0, 0, size); }

  void write(uint64_t offset, Bytes bytes) const { write_at(fd_.get(), offset, bytes, path_); }

  void commit() {
    if (name_.empty()) return stream();
    fd_.reset();  // an open writer would make exec fail with ETXTBSY
    if (::rename(name_.c_str(), path_.c_str()) != 0) fail_errno("cannot write {}", path_);
    name_.clear();
  }

 private:
  void stream() const {
    const Fd target = open_file(path_, O_WRONLY);
    std::string buffer(1 << 16, '\0');
    for (ssize_t count = 0; (count = ::read(fd_.get(), buffer.data(), buffer.size())) > 0;)
      write_all(target.get(), std::string_view(buffer).substr(0, count), path_);
  }

  std::string path_;
  std::string name_;
  Fd fd_;
};

// Neighbouring parts, which are filled in one buffer and written by one system call.
struct Batch {
  struct Placed {
    uint64_t offset;
    const OutputPart* part;
  };
  uint64_t offset() const { return parts.front().offset; }
  uint64_t size() const { return parts.back().offset + parts.back().part->size - offset(); }

  std::span<const Placed> parts;
  XXH128_hash_t hash{};
};

std::vector<Batch> batches_of(std::span<const Batch::Placed> parts) {
  std::vector<Batch> batches;
  for (size_t first = 0, next = 0; first < parts.size(); first = next) {
    for (next = first + 1; next < parts.size(); ++next) {
      const auto& [offset, part] = parts[next];
      const Batch::Placed& before = parts[next - 1];
      if (part->ready != nullptr || before.part->ready != nullptr ||
          offset - (before.offset + before.part->size) > page_size ||
          offset + part->size - parts[first].offset > OutputPart::usual_size)
        break;
    }
    batches.push_back({parts.subspan(first, next - first)});
  }
  return batches;
}

// Lends each thread a buffer, and the same one again, which is still in its cache.
class Buffers {
 public:
  explicit Buffers(Arena& arena) : arena_(arena) {}

  uint8_t* zeroed(size_t size) {
    std::unique_lock guard(lock_);
    std::span<uint8_t>& buffer = by_thread_[std::this_thread::get_id()];
    guard.unlock();
    if (buffer.size() >= size) return static_cast<uint8_t*>(std::memset(buffer.data(), 0, size));
    buffer = arena_.zeros<uint8_t>(std::max({size, buffer.size() * 2, OutputPart::usual_size}));
    return buffer.data();
  }

 private:
  Arena& arena_;
  std::mutex lock_;
  std::map<std::thread::id, std::span<uint8_t>> by_thread_;
};

void write_batches(Linker& linker, std::vector<Batch>& batches, const PendingOutput& output,
                   bool hashed) {
  // Oversized ones go first, so that no thread is left with one at the end.
  std::vector<Batch*> order;
  order.reserve(batches.size());
  for (Batch& batch : batches) order.push_back(&batch);
  std::ranges::stable_sort(order, std::greater{}, [](const Batch* batch) {
    return std::max(batch->size(), OutputPart::usual_size);
  });
  Buffers buffers(linker.arena);
  linker.workers.for_each(order, [&](Batch* batch) {
    const uint8_t* bytes = batch->parts[0].part->ready;
    if (bytes == nullptr) {
      uint8_t* buffer = buffers.zeroed(batch->size());
      for (const auto& [offset, part] : batch->parts)
        part->fill(buffer + (offset - batch->offset()));
      bytes = buffer;
    }
    if (hashed) batch->hash = XXH3_128bits(bytes, batch->size());
    output.write(batch->offset(), {bytes, batch->size()});
  });
}

std::string hashed_build_id(const std::vector<Batch>& batches, size_t size) {
  std::string hashes;
  for (const Batch& batch : batches) hashes += record_text(batch.hash);
  std::string id;
  while (id.size() < size)
    id += record_text(XXH3_128bits_withSeed(hashes.data(), hashes.size(), id.size()));
  return id.substr(0, size);
}

bool hashes_output(const Linker& linker) {
  const OutputSection* note = linker.made.build_id;
  return note != nullptr && (note->host == nullptr || note->host->type != SHT_NOBITS) &&
         linker.request.build_id != BuildId::given;
}

OutputSection& add_note(Linker& linker, std::string_view name, const char* owner, uint32_t type,
                        const std::string& contents) {
  OutputSection& note = linker.new_output(name, SHT_NOTE, SHF_ALLOC, 4);
  note.append(encode_note(owner, type, contents));
  return note;
}

}  // namespace

ElfHeaders headers_of(const Linker& linker) {
  ElfHeaders headers{.type = ET_EXEC,
                     .entry = linker.entry_address,
                     .segments = linker.segments,
                     .section_names = linker.made.section_names->index,
                     .section_table_offset = linker.section_table_offset};
  if (linker.uses_gnu_symbols) headers.os_abi = ELFOSABI_GNU;
  // The kernel would ignore the address that a PIE was given.
  if (linker.shared() || (linker.position_independent() && linker.base_address == 0))
    headers.type = ET_DYN;
  if (linker.relocatable()) headers.type = ET_REL;
  for (const OutputSection* section : linker.outputs)
    headers.sections.push_back(
        {section->name_offset, section->type, section->flags, section->address,
         section->file_offset, section->size, section->link != nullptr ? section->link->index : 0,
         section->info_section != nullptr ? section->info_section->index : section->info,
         section->alignment, section->entry_size});
  return headers;
}

// Debuggers and crash reporters match a file with its symbols by its build id, and with its package
// by a second note. This adds both. An id that is a hash of the output stays zero until the output
// is written.
void make_identifying_notes(Linker& linker) {
  const LinkRequest& request = linker.request;
  if (!request.package_metadata.empty())
    add_note(linker, ".note.package", "FDO", NT_FDO_PACKAGING_METADATA,
             request.package_metadata + '\0');
  if (request.build_id == BuildId::none) return;
  std::string id = request.given_build_id;
  if (request.build_id != BuildId::given) id.assign(request.build_id_size, '\0');
  linker.made.build_id = &add_note(linker, ".note.gnu.build-id", "GNU", NT_GNU_BUILD_ID, id);
}

// Copying and relocating the sections is most of a link's work. Every address is final by now, so
// the parts are filled independently of each other. The file takes the old one's place only when it
// is whole.
void write_output(Linker& linker) {
  const ElfHeaders headers = headers_of(linker);
  OutputSection whole;  // stands for the whole file, and holds what lies outside all sections
  whole.append(headers.file_start());
  whole.size = linker.section_table_offset;
  whole.append(headers.section_table());
  std::vector<Batch::Placed> parts;
  uint64_t written = 0;
  const auto add_parts = [&](const OutputSection& section) {
    for (const OutputPart& part : section.parts) {
      parts.push_back({section.file_offset + part.offset, &part});
      written += part.size;
    }
  };
  for (const OutputSection* section : linker.outputs) add_parts(*section);
  add_parts(whole);
  std::ranges::stable_sort(parts, {}, &Batch::Placed::offset);
  std::vector<Batch> batches = batches_of(parts);

  PendingOutput output(linker.request.output, linker.relocatable() ? 0666 : 0777);
  if (whole.size < written * 2 + huge_page_size) output.reserve(whole.size);  // unless mostly holes
  write_batches(linker, batches, output, hashes_output(linker));
  if (hashes_output(linker))
    output.write(linker.made.build_id->file_offset + note_contents_offset,
                 bytes_of(hashed_build_id(batches, linker.request.build_id_size)));
  output.commit();
}

}  // namespace omos::linker
