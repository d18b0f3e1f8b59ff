// Writes the output, part by part on two threads, and stamps it with its build id.
//
// Each part is filled in a small buffer and written from there: that keeps the work in the cache,
// and costs neither the page faults nor the memory of a mapped output.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <atomic>
#include <thread>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

constexpr size_t build_id_offset = sizeof(Elf64_Nhdr) + 4;
constexpr uint64_t worth_a_thread = 512 << 10;

// A file that takes the place of `path` only once it is whole.
class Draft {
 public:
  Draft(std::string path, mode_t mode) : path_(std::move(path)) {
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
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (!name_.empty()) ::unlink(name_.c_str());
  }

  // Where blocks are reserved already, ext4 need not flush the file when it replaces another.
  void reserve(uint64_t size) const { ::fallocate(fd_.get(), 0, 0, size); }

  void write(uint64_t offset, Bytes bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::pwrite(fd_.get(), bytes.data(), bytes.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_errno("cannot write {}", path_);
      bytes = bytes.subspan(count);
      offset += count;
    }
  }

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

std::string file_headers(const Linker& linker) {
  Elf64_Ehdr header{{ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                    ET_EXEC,
                    EM_X86_64,
                    EV_CURRENT};
  if (linker.uses_gnu_symbols) header.e_ident[EI_OSABI] = ELFOSABI_GNU;
  if (linker.position_independent()) header.e_type = ET_DYN;
  if (linker.relocatable()) header.e_type = ET_REL;
  header.e_entry = linker.entry_address;
  header.e_ehsize = sizeof(header);
  if (!linker.relocatable()) {
    header.e_phoff = sizeof(header);
    header.e_phentsize = sizeof(Elf64_Phdr);
    header.e_phnum = linker.segments.size();
  }
  const size_t count = linker.outputs.size() + 1;
  header.e_shoff = linker.section_table_offset;
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = count < SHN_LORESERVE ? count : 0;
  header.e_shstrndx = count < SHN_LORESERVE ? linker.made.section_names->index : SHN_XINDEX;
  std::string bytes(record_text(header));
  for (const Elf64_Phdr& segment : linker.segments) bytes += record_text(segment);
  return bytes;
}

std::string section_table(const Linker& linker) {
  Elf64_Shdr first{};
  if (const size_t count = linker.outputs.size() + 1; count >= SHN_LORESERVE) {
    first.sh_size = count;
    first.sh_link = linker.made.section_names->index;
  }
  std::string bytes(record_text(first));
  for (const OutputSection* section : linker.outputs)
    bytes += record_text(Elf64_Shdr{
        section->name_offset, section->type, section->flags, section->address, section->file_offset,
        section->size, section->link != nullptr ? section->link->index : 0,
        section->info_section != nullptr ? section->info_section->index : section->info,
        section->alignment, section->entry_size});
  return bytes;
}

struct Job {
  uint64_t offset;
  const Part* part;
  XXH128_hash_t hash{};
  std::exception_ptr error;
};

// The error of the earliest part is thrown, whichever thread meets one first.
void run_jobs(std::vector<Job>& jobs, const Draft& draft, bool hashed, bool threaded) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    std::vector<uint8_t> buffer;
    for (size_t at = next++; at < jobs.size(); at = next++) {
      Job& job = jobs[at];
      try {
        buffer.assign(job.part->size, 0);
        job.part->fill(buffer.data());
        if (hashed) job.hash = XXH3_128bits(buffer.data(), buffer.size());
        draft.write(job.offset, buffer);
      } catch (...) {
        job.error = std::current_exception();
        next = jobs.size();
      }
    }
  };
  std::thread helper;
  try {
    if (threaded) helper = std::thread(work);
  } catch (const std::system_error&) {
    helper = {};  // this thread does it all
  }
  work();
  if (helper.joinable()) helper.join();
  for (const Job& job : jobs)
    if (job.error) std::rethrow_exception(job.error);
}

std::string hashed_build_id(const std::vector<Job>& jobs, size_t size) {
  std::string hashes;
  for (const Job& job : jobs) hashes += record_text(job.hash);
  std::string id;
  while (id.size() < size)
    id += record_text(XXH3_128bits_withSeed(hashes.data(), hashes.size(), id.size()));
  return id.substr(0, size);
}

bool hashes_output(const Linker& linker) {
  return linker.made.build_id != nullptr && linker.request.build_id != BuildId::given;
}

OutputSection& add_note(Linker& linker, std::string_view name, const char* owner, uint32_t type,
                        std::string text) {
  const Elf64_Nhdr header{4, static_cast<uint32_t>(text.size()), type};
  text.resize(align_up(text.size(), 4));
  OutputSection& note = linker.new_output(name, SHT_NOTE, SHF_ALLOC, 4);
  note.append(std::string(record_text(header)) + owner + '\0' + text);
  return note;
}

}  // namespace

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

void write_output(Linker& linker) {
  OutputSection frame;
  frame.append(file_headers(linker));
  frame.size = linker.section_table_offset;
  frame.append(section_table(linker));
  std::vector<Job> jobs;
  uint64_t written = 0;
  const auto add_jobs = [&](const OutputSection& section) {
    for (const Part& part : section.parts) {
      jobs.push_back({section.file_offset + part.offset, &part});
      written += part.size;
    }
  };
  for (const OutputSection* section : linker.outputs) add_jobs(*section);
  add_jobs(frame);

  Draft draft(linker.request.output, linker.relocatable() ? 0666 : 0777);
  if (frame.size < written * 2 + huge_page_size) draft.reserve(frame.size);  // unless mostly holes
  run_jobs(jobs, draft, hashes_output(linker), written > worth_a_thread);
  if (hashes_output(linker))
    draft.write(linker.made.build_id->file_offset + build_id_offset,
                bytes_of(hashed_build_id(jobs, linker.request.build_id_size)));
  draft.commit();
}

}  // namespace omos::linker
