// What libomos has in place of the C++ library, which its clients need not load.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "client-lib/libomos/omos.h"
#include "proto/user_paths.h"

namespace omos::client {

constexpr bare::LibcCaller this_process;

// Returns false, so that a caller can return it.
template <typename... Args>
bool fail(omos_error* error, int status, const char* format, Args... args) {
  if (error == nullptr) return false;
  error->status = status;
  std::snprintf(error->message, sizeof error->message, format, args...);
  return false;
}

struct Descriptor {
  int number = -1;

  Descriptor() = default;
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }
  void reset(int opened = -1) {
    if (number >= 0) ::close(number);
    number = opened;
  }
};

// A message of bounded size. It is on the heap, since the caller's stack may be small.
class Buffer {
 public:
  static constexpr size_t capacity = launch::max_request_size;

  Buffer() : bytes_(static_cast<char*>(std::calloc(1, capacity + 1))) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { std::free(bytes_); }

  Buffer& add(const void* data, size_t count) {
    overflowed_ |= bytes_ == nullptr || count > capacity - size_;
    if (overflowed_ || count == 0) return *this;
    std::memcpy(bytes_ + size_, data, count);
    size_ += count;
    return *this;
  }
  Buffer& add(bare::Text text) { return add(text.begin(), text.size()); }
  Buffer& end_string() { return add("", 1); }

  bool is_sound() const { return bytes_ != nullptr && !overflowed_; }
  char* data() const { return bytes_; }  // a NUL follows
  size_t size() const { return size_; }

 private:
  char* bytes_;
  size_t size_ = 0;
  bool overflowed_ = false;
};

// The library, and before it the one that leads to the client's unexported symbols.
constexpr size_t max_files = 2;

struct Files {
  Descriptor descriptors[max_files];
  size_t count = 0;
  Descriptor input_list;
};

// request.cc
void add_string_literal(Buffer& buffer, const char* text);
bool write_request(Buffer& request, const char* text, const char* folder,
                   const char* const* specializations, omos_error* error);
// exchange.cc: starts the daemon if need be, waits for the build, and checks its inputs.
bool ask_daemon(Buffer& request, Files& files, omos_error* error);

}  // namespace omos::client
