// SHA-256 through OpenSSL's plain functions. Its EVP interface first sets up providers, and would
// draw most of the library into a static program.
#include "base/digest.h"

#include <fcntl.h>
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include <array>

#include "base/files.h"

namespace omos {
namespace {

class Sha256 {
 public:
  Sha256() { check(SHA256_Init(&context_) == 1); }
  void add(Bytes bytes) { check(SHA256_Update(&context_, bytes.data(), bytes.size()) == 1); }
  std::string finish() {
    std::array<uint8_t, 32> digest{};
    check(SHA256_Final(digest.data(), &context_) == 1);
    std::string digits;
    for (const uint8_t byte : digest) digits += fmt::format("{:02x}", byte);
    return digits;
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw Error(Status::failed, "OpenSSL cannot compute SHA-256");
  }

  SHA256_CTX context_{};
};

}  // namespace

std::string digest_of(Bytes bytes) {
  Sha256 hash;
  hash.add(bytes);
  return hash.finish();
}

std::string digest_of_stream(
    const std::function<void(const std::function<void(Bytes)>&)>& produce) {
  Sha256 hash;
  produce([&](Bytes bytes) { hash.add(bytes); });
  return hash.finish();
}

// Reads instead of mapping: a file that shrinks meanwhile would raise SIGBUS.
std::string digest_of_file(const std::string& path) {
  const Fd fd = open_file(path, O_RDONLY | O_NONBLOCK);
  Sha256 hash;
  std::array<uint8_t, 65536> buffer;
  for (;;) {
    const ssize_t count = ::read(fd.get(), buffer.data(), buffer.size());
    if (count == 0) return hash.finish();
    if (count > 0)
      hash.add(Bytes(buffer).first(count));
    else if (errno != EINTR)
      fail_errno("{}", path);
  }
}

}  // namespace omos
