// The socket to the daemon: where it is, whose it is, and the messages on it.
#pragma once

#include "bootstrap-loader/freestanding/time_budget.h"
#include "bootstrap-loader/request.h"
#include "proto/manifest.h"

namespace omos::bare {

struct SocketPath {
  const char* path;
  bool is_default;  // then its folder is ours alone, and no link
};

SocketPath find_socket(const Process& process, const launch::Request& request);

struct DaemonReply {
  launch::Reply reply;
  Text body;               // what follows the Reply, and then a NUL
  const int* descriptors;  // the regions, then the input list
  size_t descriptor_count;

  // Not if the process had no room for all the descriptors.
  bool is_complete() const { return descriptor_count == reply.region_count + 1; }
  int input_list() const { return descriptors[reply.region_count]; }
  void close_descriptors() const;
};

class DaemonConnection {
 public:
  enum class State { open, absent, full, foreign, unusable };

  State open(const Process& process, SocketPath socket);
  void close();
  bool send(const LaunchRequest& request, launch::Verb verb, uint32_t flags, Reason reason) const;
  bool wait(TimeBudget& budget) const { return budget.wait_eagerly_for(socket_); }
  bool request_was_read() const { return has_peer_read_all(socket_); }
  // False if the daemon hung up. What this version cannot read counts as Outcome::other_version.
  bool receive(DaemonReply& answer) const;

 private:
  long socket_ = -1;
};

}  // namespace omos::bare
