// Each request has a connection of its own, so that the program never finds one open.
#include "server/passes/dlopen/runtime/daemon_calls.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include "bootstrap-loader/freestanding/orphaned_start.h"
#include "proto/user_sockets.h"

namespace omos::dlopen_hooks {
namespace {

using launch::Verb;

// So long, plugins that are opened in a row cost one request between them.
constexpr int64_t answer_lifetime_ns = 250'000'000;
constexpr long brief_ms = 50;
constexpr long patient_ms = 1000;  // for the daemon to read a request, after a launch that waited
constexpr long lengthy_ms = 60'000;

struct Caller {
  using Calls = BareCalls;
  static uid_t user() { return sys(SYS_geteuid); }
};

bool launch_has_waited() { return (launch_state().request->flags & launch::wait) != 0; }

// The launch request's second string.
Text launch_folder() {
  const char* file = reinterpret_cast<const char*>(launch_state().request + 1);
  return file + std::strlen(file) + 1;
}

// Calls `use` with `prefix` and the socket's path, which may be relative to where the launch was.
template <typename Use>
auto with_socket_path(Text prefix, Use use) {
  const Text socket = launch_state().socket;
  const Text folder = socket.starts_with('/') ? Text() : launch_folder();
  auto* const text =
      static_cast<char*>(__builtin_alloca(prefix.size() + folder.size() + socket.size() + 2));
  append(append(append(append(text, prefix), folder), folder.empty() ? "" : "/"), socket);
  return use(text);
}

class Request {
 public:
  Request() : socket_(sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
    error_ =
        socket_ < 0
            ? socket_
            : with_socket_path(
                  "", [&](const char* path) { return connect_to_own(Caller(), socket_, path); });
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() {
    if (socket_ >= 0) sys(SYS_close, socket_);
  }

  long error() const { return error_; }

  bool send(Verb verb, const char* key, uint64_t file, Text rest) const {
    const launch::RuntimeState& launched = launch_state();
    launch::Request header = *launched.request;
    header.verb = verb;
    launch::PluginRequest request = {.file = file};
    std::memcpy(request.key, key, sizeof request.key);
    iovec parts[] = {
        {&header, sizeof header},
        {const_cast<launch::Request*>(launched.request + 1), launched.request_size - sizeof header},
        {&request, sizeof request},
        {const_cast<char*>(rest.data()), rest.size()}};
    const msghdr message = {nullptr, 0, parts, std::size(parts)};
    return error_ == 0 && sys(SYS_sendmsg, socket_, &message, MSG_NOSIGNAL) > 0;
  }

  bool wait(TimeBudget& budget) const { return budget.wait_eagerly_for(socket_); }
  bool was_read() const { return has_peer_read_all(socket_); }

  // Null if the daemon has hung up, or is of another version. The answer ends in a NUL.
  const launch::Reply* receive(std::span<char> buffer, size_t& size) const {
    long result = sys(SYS_recvfrom, socket_, buffer.data(), buffer.size(), MSG_TRUNC);
    // A daemon that answers and hangs up without reading leaves this error ahead of its answer.
    if (result == -ECONNRESET)
      result = sys(SYS_recvfrom, socket_, buffer.data(), buffer.size(), MSG_TRUNC);
    size = result;
    if (size < sizeof(launch::Reply) || size >= buffer.size()) return nullptr;
    buffer[size] = 0;
    const auto* reply = reinterpret_cast<const launch::Reply*>(buffer.data());
    return reply->version == launch::version && reply->outcome != launch::Outcome::other_version
               ? reply
               : nullptr;
  }

 private:
  long socket_;
  long error_;
};

const launch::RegionPath* next_region(const launch::RegionPath* region) {
  return at<const launch::RegionPath>(address_of(region) + region->record_size);
}

const launch::PluginPlan* map_plan(State& state, const HeldSet& set) {
  for (const State::MappedPlan& mapped : std::span(state.plans, state.plan_count))
    if (mapped.file == set.regions->file) return mapped.plan;
  if (state.plan_count == std::size(state.plans)) return nullptr;
  const long region = open_region(set, 0);
  if (region < 0) return nullptr;
  const long address =
      sys(SYS_mmap, 0, status_of(region).st_size, PROT_READ, MAP_PRIVATE, region, 0);
  sys(SYS_close, region);
  if (address < 0) return nullptr;
  state.plans[state.plan_count] = {set.regions->file, at<const launch::PluginPlan>(address)};
  return state.plans[state.plan_count++].plan;
}

void hold_sets(State& state, const launch::FoundSets& found) {
  state.known_files = {reinterpret_cast<const uint64_t*>(&found + 1), found.known_count};
  const uint64_t* next = state.known_files.data() + found.known_count;
  for (uint32_t count = found.set_count; count > 0; --count) {
    HeldSet set = {nullptr, reinterpret_cast<const launch::RegionPath*>(next + 1)};
    const launch::RegionPath* end = set.regions;
    for (uint64_t regions = *next; regions > 0; --regions) end = next_region(end);
    next = reinterpret_cast<const uint64_t*>(end);
    set.plan = map_plan(state, set);
    bool is_new = set.plan != nullptr;
    for (const HeldSet& held : std::span(state.sets, state.set_count))
      is_new &= held.plan != set.plan;
    if (is_new && state.set_count < std::size(state.sets)) state.sets[state.set_count++] = set;
  }
}

bool is_worth_asking(const State& state, uint64_t file) {
  if (state.is_daemon_absent) return false;
  // The file is listed once for each set that has it.
  long missing = state.has_asked ? 0 : 1;
  for (const uint64_t known : state.known_files) missing += known == file ? 1 : 0;
  for (const HeldSet& set : std::span(state.sets, state.set_count))
    if (const launch::PlannedFile* planned = find_by_id(set.plan->files.in(set.plan), file))
      missing -= (planned->flags & launch::PlannedFile::is_opened) != 0 ? 1 : 0;
  return missing > 0;
}

void forget_answers(State& state) {
  state.has_asked = state.is_daemon_absent = false;
  state.known_files = {};
  state.set_count = state.used_bytes = 0;
}

int64_t now_ns() {
  timespec time = {};
  sys(SYS_clock_gettime, CLOCK_MONOTONIC_COARSE, &time);
  return nanoseconds(time);
}

void start_daemon(TimeBudget& budget) {
  with_socket_path("OMOS_SOCKET=", [&](const char* entry) {
    variables().environment[0] = entry;
    start_daemon_as_orphan({tables().daemon.in(&tables()).data(), variables().environment}, budget);
  });
}

}  // namespace

void keep_daemon_variables() {
  const auto is_wanted = [](const char* entry) { return launch::is_for_daemon(entry); };
  size_t count = 2;  // with room for the socket in front, and the null pointer
  size_t size = 0;
  for (const char** entry = variables().environment; *entry; ++entry) {
    count += is_wanted(*entry) ? 1 : 0;
    size += is_wanted(*entry) ? std::strlen(*entry) + 1 : 0;
  }
  const long memory = sys(SYS_mmap, 0, count * sizeof(char*) + size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const char** entry =
      std::exchange(variables().environment, memory < 0 ? nullptr : at<const char*>(memory));
  if (memory < 0) return;
  char* end = at<char>(memory + count * sizeof(char*));
  for (const char** copy = variables().environment + 1; *entry; ++entry)
    if (is_wanted(*entry)) end = append(const_cast<char*>(*copy++ = end), *entry) + 1;
}

long open_region(const HeldSet& set, uint32_t index) {
  const launch::RegionPath* region = set.regions;
  for (; index > 0; --index) region = next_region(region);
  return open_if_unchanged(reinterpret_cast<const char*>(region + 1), region->file);
}

void find_sets(State& state, uint64_t file) {
  if (now_ns() > state.answers_expire_ns) forget_answers(state);
  if (!is_worth_asking(state, file)) return;
  if (state.used_bytes > sizeof state.answers / 4 || state.set_count > std::size(state.sets) / 2)
    forget_answers(state);
  if (!state.has_asked) state.answers_expire_ns = now_ns() + answer_lifetime_ns;
  state.has_asked = state.is_daemon_absent = true;

  const Request request;
  TimeBudget budget(launch_has_waited() ? patient_ms : brief_ms);
  if (!request.send(Verb::find_plugins, tables().host, file, {})) return;
  // The daemon may be building the plugins that the blueprint names.
  TimeBudget for_build(lengthy_ms);
  if (!request.wait(budget) &&
      !(launch_has_waited() && request.was_read() && request.wait(for_build))) {
    state.answers_expire_ns =
        now_ns() + 40 * answer_lifetime_ns;  // one that hangs must cost little
    return;
  }
  size_t size = 0;
  const launch::Reply* reply = request.receive(state.free_bytes(), size);
  if (!reply || reply->outcome != launch::Outcome::image) return;
  state.is_daemon_absent = false;
  state.used_bytes += size;
  hold_sets(state, *reinterpret_cast<const launch::FoundSets*>(reply + 1));
}

void report_opening(State& state, Text report) {
  if (!state.is_daemon_absent)
    Request().send(Verb::report_plugins, tables().host, state.opening.first_file, report);
}

ViewAnswer request_view(State& state, uint64_t file, const char* path) {
  const Sandbox sandbox = sandbox_of(Restrictions::of_this_thread());
  if (sandbox == Sandbox::filtered)
    return {"the process has entered a seccomp filter, under which it does not ask the daemon"};
  TimeBudget budget(lengthy_ms);
  // A daemon may die during the build, or leave for another version.
  for (int attempts = 0; attempts < 6; budget.pause()) {
    const Request request;
    if (request.error() == -EAGAIN && !budget.is_spent()) continue;
    ++attempts;
    if (request.error() == -ENOENT || request.error() == -ECONNREFUSED) {
      // It would serve other programs from within the sandbox.
      if (sandbox != Sandbox::as_at_start || !variables().environment)
        return {"no daemon listens, and none is started from a sandbox"};
      start_daemon(budget);
      continue;
    }
    if (request.error() != 0) return {"this process cannot connect to the daemon"};
    if (!request.send(Verb::view_plugin, tables().graph, file, {path, std::strlen(path) + 1}))
      continue;
    for (; !request.wait(budget); budget = TimeBudget(lengthy_ms))
      if (!request.was_read()) return {"the daemon does not answer; if it hangs, kill it"};
    size_t size = 0;
    const launch::Reply* reply = request.receive(state.free_bytes(), size);
    if (!reply) continue;
    const char* text = reinterpret_cast<const char*>(reply + 1);
    return reply->outcome == launch::Outcome::image ? ViewAnswer{.path = text} : ViewAnswer{text};
  }
  return {"no daemon listens, and none could be started; omosctl start says why"};
}

}  // namespace omos::dlopen_hooks
