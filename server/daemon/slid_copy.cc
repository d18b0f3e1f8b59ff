// A memfd that only the daemon's mapping can write, and a lease that tells when it is free.
#include "server/daemon/slid_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>

#include "base/bytes.h"
#include "base/files.h"
#include "proto/manifest.h"

namespace omos::daemon {
namespace {

constexpr int madv_collapse = 25;  // Linux 6.1; glibc 2.36 has no name for it

// A lease counts open files. A duplicate, also one that is sent over a socket, is the same file.
// Whoever holds a lease must not hold up the daemon.
Fd reopen(int file) {
  return open_file(fmt::format("/proc/self/fd/{}", file), O_RDONLY | O_NONBLOCK);
}

void copy_piece(const records::CopyPlan::Piece& piece, int region, int file) {
  auto from = static_cast<off_t>(piece.region_offset());
  const auto end = static_cast<off_t>(from + piece.size());
  ::lseek(file, static_cast<off_t>(piece.offset()), SEEK_SET);
  while (from < end)
    if (::sendfile(file, region, &from, end - from) <= 0) fail_errno("cannot fill a slid copy");
}

// Vtables are nearly all pointers, and the compiler does several words at once.
[[gnu::target_clones("avx512f", "avx2", "default")]] void slide_densely(
    const launch::PointerPage& page, uint64_t* words, uint64_t distance) {
  for (const uint64_t bits : page.words) {
    if (bits != 0) {
#pragma omp simd
      for (uint64_t index = 0; index < 64; ++index) words[index] += distance & -(bits >> index & 1);
    }
    words += 64;
  }
}

}  // namespace

CopySource::CopySource(const std::string& encoded_plan, std::span<const int> regions) {
  if (!plan.ParseFromString(encoded_plan)) fail("the plan of a slid copy is damaged");
  const records::CopyPlan::Piece& table = plan.pointer_table();
  pointers.resize(table.size() / sizeof(launch::PointerPage));
  if (::pread(regions[table.region()], pointers.data(), table.size(),
              static_cast<off_t>(table.region_offset())) != static_cast<ssize_t>(table.size()))
    fail_errno("cannot read the table of pointers");
}

SlidCopy::SlidCopy(std::shared_ptr<const CopySource> source, std::span<const int> regions)
    : source_(std::move(source)) {
  const records::CopyPlan& plan = source_->plan;
  const Fd file(::memfd_create("omos-slid", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(plan.size())) != 0)
    fail_errno("cannot make a slid copy");
  for (const records::CopyPlan::Piece& piece : plan.pieces())
    copy_piece(piece, regions[piece.region()], file.get());
  map_for_writing(file.get());
  for (const records::CopyPlan::Span& pages : plan.huge_pages())
    ::madvise(bytes_ + pages.offset(), pages.size(), madv_collapse);
  ::madvise(bytes_, plan.size(), MADV_DONTFORK);
  // A client could reopen its descriptor for writing, and so reach later launches.
  if (::fcntl(file.get(), F_ADD_SEALS,
              F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    fail_errno("cannot seal a slid copy");
  own_ = reopen(file.get());  // the descriptor from memfd_create never gets a lease
}

// At a multiple of 2 MiB, as huge pages need.
void SlidCopy::map_for_writing(int file) {
  const uint64_t size = source_->plan.size();
  const uint64_t room = size + huge_page_size;
  void* start = ::mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_errno("cannot map a slid copy");
  mapping_ = {start, [room](void* address) { ::munmap(address, room); }};
  bytes_ = reinterpret_cast<uint8_t*>(align_up(reinterpret_cast<uint64_t>(start), huge_page_size));
  if (::mmap(bytes_, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
    fail_errno("cannot map a slid copy");
}

bool SlidCopy::is_unused() const { return is_only_opener(own_.get()); }

void SlidCopy::prepare() {
  uint64_t random = 0;
  if (::getrandom(&random, sizeof random, 0) != sizeof random) fail_errno("getrandom");
  const auto manifest = load<launch::Manifest>(bytes_of(source_->plan.manifest()));
  const uint64_t slide = launch::slide_for(random, manifest.slid_start, manifest.slide_step);
  const uint64_t distance = slide - std::exchange(slide_, slide);
  for (const launch::PointerPage& page : source_->pointers) {
    uint8_t* start = bytes_ + page.copy_offset;
    if (page.copy_offset % page_size == 0)
      slide_densely(page, reinterpret_cast<uint64_t*>(start), distance);
    else
      launch::slide_pointers(page, reinterpret_cast<uint64_t>(start), distance);
  }
  for_launch_ = reopen(own_.get());
  if (is_unused()) fail("this kernel's leases do not show who has a file open");
}

}  // namespace omos::daemon
