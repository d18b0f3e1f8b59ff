// SHA-256 through OpenSSL.
#include "base/digest.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

#include "base/files.h"

namespace omos {
namespace {

class Sha256 {
 public:
  Sha256() { check(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1); }
  void add(Bytes bytes) {
    check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  }
  std::string finish() {
    std::array<uint8_t, 32> digest{};
    check(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
    std::string digits;
    for (const uint8_t byte : digest) digits += fmt::format("{:02x}", byte);
    return digits;
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw Error(Status::failed, "OpenSSL cannot compute SHA-256");
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

std::string digest_of(Bytes bytes) {
  Sha256 hash;
  hash.add(bytes);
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
