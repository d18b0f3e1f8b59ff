// Sends and receives length-prefixed messages.
#include "proto/frames.h"

#include <sys/socket.h>

#include <array>

#include "base/bytes.h"

namespace omos {

std::string framed(std::string_view message) {
  const uint32_t size = message.size();
  return std::string(record_text(size)).append(message);
}

bool send_frame(int socket, std::string_view message) {
  const std::string frame = framed(message);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t count = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0)
      rest.remove_prefix(count);
    else if (errno != EINTR)
      return false;
  }
  return true;
}

std::optional<std::string> FrameReader::read(int socket) {
  for (;;) {
    if (buffer_.size() >= sizeof(uint32_t)) {
      const size_t size = load<uint32_t>(bytes_of(buffer_));
      if (size > limit_)
        throw Error(Status::failed,
                    fmt::format("a message of {} bytes is over the limit of {}", size, limit_));
      if (buffer_.size() - sizeof(uint32_t) >= size) {
        std::string message = buffer_.substr(sizeof(uint32_t), size);
        buffer_.erase(0, sizeof(uint32_t) + size);
        return message;
      }
    }
    std::array<char, 16384> piece;
    const ssize_t count = ::recv(socket, piece.data(), piece.size(), 0);
    if (count > 0) {
      buffer_.append(piece.data(), count);
    } else if (count == 0 || errno != EINTR) {
      ended_ = count == 0 || errno != EAGAIN;
      return std::nullopt;
    }
  }
}

}  // namespace omos
