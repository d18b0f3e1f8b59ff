// Messages on a stream socket: a 32-bit length in the machine's byte order, then that many bytes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace omos {

constexpr size_t max_control_request_size = 1 << 20;
constexpr size_t max_frame_size = 256 << 20;

std::string framed(std::string_view message);
// Blocks until all is sent. False if the peer has gone.
bool send_frame(int socket, std::string_view message);

class FrameReader {
 public:
  explicit FrameReader(size_t limit = max_frame_size) : limit_(limit) {}

  // The next message. Nothing if the stream has ended or, on a non-blocking socket, if the message
  // is incomplete. Throws Error at a length over the limit.
  std::optional<std::string> read(int socket);
  bool ended() const { return ended_; }

 private:
  size_t limit_;
  std::string buffer_;
  bool ended_ = false;
};

}  // namespace omos
