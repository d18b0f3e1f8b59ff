// One system call for most inputs, and `open` where only that tells what ld.so would get.
#include "bootstrap-loader/freestanding/input_check.h"

#include <sys/prctl.h>
#include <unistd.h>

namespace omos::bare {
namespace {

using launch::InputCheck;
using launch::InputRecord;

constexpr int max_differences = 40;  // for one launch, while inputs keep changing

// A failed `open` makes NFS ask its server, as it would for ld.so.
bool is_absent(const char* path) { return File(path).number() == -ENOENT || !exists(path); }

[[gnu::noinline]] bool leads_to_target(const char* path) {
  const Text target = path + std::strlen(path) + 1;
  // One more byte than is expected shows a longer target.
  auto* const found = static_cast<char*>(__builtin_alloca(target.size() + 1));
  const long size = sys(SYS_readlink, path, found, target.size() + 1);
  return size < 0 ? size == -EINVAL && target.empty() : Text(found, size) == target;
}

bool matches(const struct stat& status, const InputRecord& record) {
  return status.st_mode == record.mode && status.st_dev == record.device &&
         status.st_ino == record.inode && static_cast<uint64_t>(status.st_size) == record.size &&
         nanoseconds(status.st_mtim) == record.modified_ns &&
         nanoseconds(status.st_ctim) == record.changed_ns;
}

// Reads the list a buffer at a time.
class RecordReader {
 public:
  RecordReader(long list, char* buffer) : list_(list), buffer_(buffer) {}

  // Null at the end, and after damage.
  [[gnu::noinline]] const InputRecord* next() {
    if (!has_whole_record() && size_ == InputChecker::buffer_size) {
      offset_ += used_;
      used_ = 0;
      size_ = sys(SYS_pread64, list_, buffer_, InputChecker::buffer_size, offset_);
    }
    if (!has_whole_record()) return nullptr;
    const InputRecord* record = current();
    used_ += record->record_size;
    return record;
  }
  bool is_at_end() const { return used_ == size_; }

 private:
  const InputRecord* current() const {
    return reinterpret_cast<const InputRecord*>(buffer_ + used_);
  }
  bool has_whole_record() const {
    return size_ - used_ >= static_cast<long>(sizeof(InputRecord)) &&
           current()->record_size > sizeof(InputRecord) && current()->record_size <= size_ - used_;
  }

  long list_;
  char* buffer_;
  // As if a full buffer in front of the list had just been used up.
  long size_ = InputChecker::buffer_size;
  long used_ = size_;
  long offset_ = -size_;
};

}  // namespace

bool InputChecker::has_stamp(const InputRecord& record) {
  const bool needs_open = (record.flags & launch::needs_open) != 0;
  struct stat status = {};
  if (needs_open || (is_sandboxed_ && S_ISREG(record.mode))) {
    const File file(path_);
    lacks_descriptors_ = file.number() == -EMFILE;
    if (static_cast<bool>(file) != ((record.flags & launch::readable) != 0)) return false;
    if (needs_open) {
      if ((sys(SYS_access, path_, X_OK) == 0) != ((record.flags & launch::executable) != 0))
        return false;
      // FUSE reads the content anew after `open`, but the attributes only when it is told to.
      struct statx ignored;
      sys(SYS_statx, file.number(), "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
          &ignored);
    }
    status = status_of(file.number());
  }
  if (status.st_mode == 0)
    status = status_of(path_ + (folder_ >= 0 ? record.name_offset : 0), 0, folder_);
  return matches(status, record);
}

bool InputChecker::holds(const InputRecord& record) {
  if (record.check == InputCheck::stamp) return has_stamp(record);
  if (record.check == InputCheck::folder) {
    close_folder();
    folder_ = sys(SYS_open, path_, O_PATH | O_CLOEXEC);  // if that fails, whole paths serve
    return true;
  }
  if (record.check == InputCheck::absent) return is_absent(path_);
  if (record.check == InputCheck::link) return leads_to_target(path_);
  if (record.check == InputCheck::working_folder) return is_working_folder(path_);
  return ((status_of(path_).st_mode ^ record.mode) & S_IFMT) == 0;
}

// The daemon looks for itself after a difference. If it then expects the same again, and this
// process finds the same again, nothing is changing: the two see different things.
InputChecker::Verdict InputChecker::judge_difference(const InputRecord& record) {
  const struct stat found = status_of(path_);
  uint64_t difference = found.st_ino ^ nanoseconds(found.st_ctim);
  for (const char byte : Text(reinterpret_cast<const char*>(&record), record.record_size))
    difference = difference * 131 + byte;
  const bool is_lasting = difference == last_difference_;
  last_difference_ = difference;
  if (lacks_descriptors_) {
    path_ = "";
    problem_ = too_few_descriptors;
  } else if (record.check == InputCheck::working_folder) {
    problem_ = " no longer leads to the working folder; cd to it again";
  } else if (is_lasting) {
    problem_ =
        " is not the same for the daemon, which has other groups, mounts or sandbox;"
        " after omosctl stop, one starts from here";
  } else if (++differences_ == max_differences) {
    problem_ = " keeps changing";
  } else {
    return Verdict::ask_again;
  }
  return Verdict::give_up;
}

void InputChecker::close_folder() {
  if (folder_ >= 0) sys(SYS_close, folder_);
  folder_ = -1;
}

// Landlock needs this flag, and shows itself in no other way.
void InputChecker::look_for_sandbox() {
  is_sandboxed_ = sys(SYS_prctl, PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 0;
}

InputChecker::Verdict InputChecker::check(long list, char* buffer) {
  RecordReader reader(list, buffer);
  const InputRecord* record = nullptr;
  while ((record = reader.next()) != nullptr) {
    path_ = reinterpret_cast<const char*>(record + 1);
    if (!holds(*record)) break;
  }
  close_folder();
  if (record) return judge_difference(*record);
  last_difference_ = 0;
  path_ = "the list of inputs";
  problem_ = " is damaged";
  return reader.is_at_end() ? Verdict::same : Verdict::give_up;
}

[[gnu::noinline]] bool InputChecker::lists(long list, const struct stat& file) {
  alignas(8) char buffer[buffer_size];
  RecordReader reader(list, buffer);
  while (const InputRecord* record = reader.next())
    if (record->check == InputCheck::stamp && matches(file, *record)) return true;
  return false;
}

}  // namespace omos::bare
