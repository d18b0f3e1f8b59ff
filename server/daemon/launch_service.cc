// Serves the loader: proto/launch.h. A program's start waits for this code, so a hit's reply is
// preceded only by a recv, the look-up in memory, an fstat for each region, and a poll of the
// mount table. The counters are updated afterwards.
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "proto/manifest.h"
#include "proto/plugin_requests.h"
#include "proto/pseudo_variables.h"
#include "server/daemon/daemon.h"
#include "server/daemon/inherited_limits.h"
#include "server/daemon/launch_notices.h"

namespace omos::daemon {
namespace {

constexpr size_t max_message_size = 16384;
constexpr size_t max_files_remembered = 4096;

// Leaves in `strings` what follows the settings.
LaunchSettings parse_settings(const launch::Request& request, std::string_view& strings) {
  const auto next = [&] { return take_string(strings); };
  LaunchSettings launch{next(), next(), {}, request.stack_limit};
  for (uint32_t i = 0; i < request.variable_count; ++i) launch.variables.push_back(next());
  validate(launch);
  return launch;
}

LastLaunch& last_launch_of(LaunchRecords& records, const std::string& file) {
  auto& last = records.last;
  if (last.size() >= max_files_remembered) {
    int64_t oldest = INT64_MAX;
    for (const auto& [name, launch] : last) oldest = std::min(oldest, launch.at_ns);
    const int64_t middle = oldest + (wall_clock_ns() - oldest) / 2;
    std::erase_if(
        last, [&](const auto& record) { return record.second.at_ns <= std::max(oldest, middle); });
  }
  return last[file];
}

// What an answer has added to the records.
struct Counted {
  uint64_t* counter = nullptr;
  int64_t saving_ns = 0;
};

void take_back(LaunchRecords& records, const Counted& counted) {
  if (counted.counter != nullptr) --*counted.counter;
  records.saved_ns -= counted.saving_ns;
}

Counted record_answer(LaunchRecords& records, const ImageQuery& query, const Answer& answer) {
  const int64_t now = wall_clock_ns();
  LastLaunch& last = last_launch_of(records, query.launch.file);
  if (answer.loaded) answer.loaded->note_use(now);
  if (answer.outcome == launch::Outcome::image && query.builds_awaited == 0) {
    cache::Entry& entry = answer.loaded->entry;
    const int64_t saving_ns = query.in_job ? entry.saving_in_job_ns : entry.saving_ns;
    ++entry.hits;
    last = {.outcome = "hit", .at_ns = now, .served = answer.loaded, .saving_ns = saving_ns};
    records.saved_ns += saving_ns;
    return {&++records.hits, saving_ns};
  }

  if (answer.outcome == launch::Outcome::linked_file)
    last = {"miss", now, query.can_have_no_image ? Reason::sanitizer : Reason::stale,
            "it ran from a linked file", query.changed_input};
  else if (answer.outcome != launch::Outcome::image)
    last = {answer.outcome == launch::Outcome::miss ? "miss" : "refused", now,
            answer.refusal.reason, answer.refusal.message, query.changed_input};
  else if (query.changed_input.empty())
    last = {"miss", now, Reason::first_launch, "it waited for its image to be built"};
  else
    last = {"miss", now, Reason::stale, query.changed_input + " has changed", query.changed_input};
  return {&++records.misses};
}

// The launch found that the image was not for it after all. False if it had no hit.
bool retract_hit(LaunchRecords& records, const std::string& file) {
  LastLaunch& last = last_launch_of(records, file);
  const LoadedEntryPtr loaded = std::exchange(last.served, {}).lock();
  if (!loaded) return false;
  --loaded->entry.hits;
  take_back(records, {&records.hits, last.saving_ns});
  return true;
}

// The loader has had the kernel execute the program, so ld.so has started, as it does in a job.
void discount_second_exec(LaunchRecords& records, const std::string& file) {
  LastLaunch& last = last_launch_of(records, file);
  if (const LoadedEntryPtr loaded = last.served.lock()) {
    last.saving_ns = loaded->entry.saving_in_job_ns;
    records.saved_ns -= loaded->entry.saving_ns - last.saving_ns;
  }
}

// The loader sends only a reason. If the daemon gave that reason itself, its message is kept.
void record_fallback(LaunchRecords& records, const std::string& file, Reason reason) {
  ++records.fallbacks.at(static_cast<size_t>(reason));
  LastLaunch& last = last_launch_of(records, file);
  if (last.reason != reason) last = {.reason = reason};
  last.outcome = "fallback";
  last.at_ns = wall_clock_ns();
}

bool would_use_copy(const LoadedEntry& loaded, uint32_t request_flags) {
  const uint32_t flags = load<launch::Manifest>(bytes_of(loaded.entry.manifest)).flags;
  return (request_flags & launch::slides_itself) == 0 &&
         ((flags & launch::needs_kernel_exec) == 0 || (request_flags & launch::executed) != 0);
}

class LaunchConnection : public Connection {
 public:
  LaunchConnection(Daemon& daemon, Fd socket)
      : Connection(daemon.loop, std::move(socket)), daemon_(daemon) {}

  void read() override {
    static std::array<char, launch::max_request_size + launch::max_plugin_request_size + 64> buffer;
    const ssize_t size = ::recv(watch_.fd(), buffer.data(), buffer.size(), MSG_TRUNC);
    if (size < 0 && errno == EAGAIN) return read_when_ready();
    if (size <= 0) return close();
    const bool is_about_plugins =
        static_cast<size_t>(size) > sizeof(launch::Request) &&
        load<launch::Request>(bytes_of({buffer.data(), buffer.size()})).verb >
            launch::Verb::fell_back;
    if (const size_t limit = is_about_plugins ? buffer.size() : launch::max_request_size;
        static_cast<size_t>(size) > limit)
      return dismiss(Reason::busy, fmt::format("a request may have at most {} bytes", limit));
    try {
      handle({buffer.data(), static_cast<size_t>(size)});
    } catch (const Error& error) {
      dismiss(Reason::unsupported, fmt::format("bad request: {}", error.what()));
    }
    read_when_ready();
  }

  void dismiss(Reason reason, const std::string& message) override {
    send_refusal(launch::Outcome::refused, {reason, Status::failed, message});
    hang_up();
  }

  void announce_departure() override {
    send_refusal(launch::Outcome::other_version,
                 {Reason::no_daemon, Status::failed, "the daemon is leaving"});
    hang_up();
  }

 private:
  void handle(std::string_view message) {
    if (load<uint32_t>(bytes_of(message)) != launch::magic) fail("this is not the launch protocol");
    if (load<uint32_t>(bytes_of(message), sizeof launch::magic) != launch::version)
      return daemon_.leave(Daemon::Departure::replaceable,
                           "a loader of another version has called");
    const auto request = load<launch::Request>(bytes_of(message));
    LaunchSettings settings = parse_settings(request, message = message.substr(sizeof request));
    const std::vector<std::string> patterns = take_except_patterns(settings);
    if (request.verb == launch::Verb::fell_back) {
      if (static_cast<size_t>(request.reason) >= reason_names.size()) fail("unknown reason");
      if ((request.flags & launch::counted) != 0) retract_hit(daemon_.launches, settings.file);
      record_fallback(daemon_.launches, settings.file, request.reason);
      return close();
    }
    if (request.verb > launch::Verb::view_plugin) fail("unknown verb");
    if (busy()) fail("the last request has not been answered yet");
    if (request.verb != launch::Verb::launch)
      return serve_plugins(request, std::move(settings), message);
    const std::string pattern = excepting_pattern(request, settings.file, patterns);
    start_launch(request, std::move(settings), pattern);
  }

  // proto/plugin_requests.h. `rest` starts with the PluginRequest.
  void serve_plugins(const launch::Request& request, LaunchSettings settings,
                     std::string_view rest) {
    const auto asked = load<launch::PluginRequest>(bytes_of(rest));
    rest.remove_prefix(sizeof asked);
    const PluginHost host{settings.file, {asked.key, sizeof asked.key}};
    if (host.key.find_first_not_of("0123456789abcdef") != std::string::npos) fail("bad key");
    if (request.root != daemon_.root)
      return dismiss(Reason::other_root,
                     "the daemon runs in another mount namespace or root folder");
    if (request.verb == launch::Verb::report_plugins) {
      daemon_.plugin_learner.learn(host, asked.file, rest);
      return close();
    }
    set_busy(true);
    const auto self = std::static_pointer_cast<LaunchConnection>(shared_from_this());
    if (request.verb == launch::Verb::find_plugins)
      return daemon_.plugin_sets.find(host, asked.file, (request.flags & launch::wait) != 0,
                                      [self](const std::string& found) { self->send_last(found); });
    settings.variables.push_back(fmt::format("{}={}:{}:{}", launch::plugin_view_variable, host.key,
                                             asked.file, take_string(rest)));
    query_ = std::make_shared<ImageQuery>(ImageQuery{.launch = std::move(settings), .waits = true});
    query_->on_answer = [this](const ImageQuery&, const Answer& answer) {
      const auto kept = shared_from_this();
      if (answer.outcome != launch::Outcome::image)
        return dismiss(answer.refusal.reason, answer.refusal.message);
      answer.loaded->note_use(wall_clock_ns());
      send_last(answer.loaded->entry.manifest.substr(sizeof(launch::Manifest)));
    };
    daemon_.provider.resolve(ImageQueryPtr(query_));
  }

  void send_last(const std::string& body) {
    if (closed()) return;
    const launch::Reply header{launch::magic, launch::version, launch::Outcome::image};
    const std::string reply = std::string(record_text(header)) + body;
    ::send(watch_.fd(), reply.data(), reply.size(), MSG_NOSIGNAL);
    close();
  }

  // The configuration must not let a program dodge a blueprint that changes its behaviour.
  std::string excepting_pattern(const launch::Request& request, const std::string& file,
                                const std::vector<std::string>& requested) {
    if ((request.flags & launch::in_job) == 0) return "";
    std::span<const PathPattern> configured = daemon_.config.except;
    if ((request.flags & launch::changes_behaviour) != 0) configured = {};
    return daemon_.excepted.matching_pattern(file, requested, configured);
  }

  // Leaves if this client would start a daemon with fewer limits. The client is then told to do so.
  bool makes_way_for(const launch::RootIdentity& root) {
    if (!daemon_.starts_on_demand || root != daemon_.root ||
        !compare_limits(watch_.fd()).client_is_freer)
      return false;
    daemon_.leave(Daemon::Departure::replaceable,
                  "a client without its inherited limits has called");
    return true;
  }

  void start_launch(const launch::Request& request, LaunchSettings settings,
                    const std::string& excepting_pattern) {
    const bool waits = (request.flags & launch::wait) != 0;
    const bool in_job = (request.flags & launch::in_job) != 0;
    const bool rechecks = (request.flags & launch::recheck) != 0;
    const bool has_no_room_to_wait = waits && !may_wait();
    // The limits bear on builds. So a job's program, of which there are many, is spared the
    // comparison if it has a hit.
    if (!in_job && makes_way_for(request.root)) return;
    const bool lost_its_hit = rechecks && retract_hit(daemon_.launches, settings.file);
    if (lost_its_hit && counted_.counter == &daemon_.launches.hits) counted_ = {};
    if ((request.flags & launch::counted) != 0 && !rechecks && !query_)
      discount_second_exec(daemon_.launches, settings.file);
    is_counted_here_ |= lost_its_hit || (request.flags & launch::counted) == 0;

    const ImageQueryPtr query =
        std::make_shared<ImageQuery>(ImageQuery{.launch = std::move(settings),
                                                .waits = waits && !has_no_room_to_wait,
                                                .wants_prompt_answer = !waits,
                                                .in_job = in_job,
                                                .checks_inputs = !rechecks});
    if ((request.flags & launch::is_loader) != 0) serve_loader(*query, request.flags);
    query->on_answer = [this, has_no_room_to_wait, root = request.root, flags = request.flags](
                           const ImageQuery& answered, Answer answer) {
      const auto self = shared_from_this();
      if (answered.in_job && !answer.loaded && makes_way_for(root)) return;
      add_hint(answer.refusal);
      if (answered.takes_linked_file) send_notices(answer);
      const bool wants_copy =
          answer.outcome == launch::Outcome::image && would_use_copy(*answer.loaded, flags);
      std::optional<CopyForLaunch> copy;
      if (wants_copy) copy = daemon_.copies.take(answer.loaded, answered.builds_awaited != 0);
      if (answer.outcome == launch::Outcome::image)
        send_image(*answer.loaded, copy);
      else if (answer.outcome == launch::Outcome::linked_file)
        send_linked_file(answer);
      else if (answer.outcome == launch::Outcome::miss && has_no_room_to_wait)
        dismiss(Reason::busy, "the daemon is at max-connections");
      else
        send_refusal(answer.outcome, answer.refusal);
      set_busy(false);
      // A loader that asks again, to wait or for a variant, is still the same launch.
      take_back(daemon_.launches, counted_);
      if (is_counted_here_) counted_ = record_answer(daemon_.launches, answered, answer);
      // Left open, the connection would cost the loader a wake-up of this process when it closes.
      if (answer.outcome == launch::Outcome::image && !answer.loaded->has_alternatives()) close();
      if (wants_copy) daemon_.copies.replenish(answer.loaded, !std::exchange(copy, std::nullopt));
    };
    query_ = query;
    set_busy(true);
    if (request.root != daemon_.root)
      query->refuse(Reason::other_root,
                    "the daemon runs in another mount namespace or root folder; "
                    "unset OMOS_SOCKET, or give this one a socket of its own");
    else if (!excepting_pattern.empty())
      query->refuse(Reason::excepted,
                    fmt::format("it matches the pattern '{}'", excepting_pattern));
    else
      daemon_.provider.resolve(query);
  }

  // A sandbox may deny a launch the inputs, which only the launch of an image checks. And a
  // debugger, which also slides itself, has been told the image's executable.
  void serve_loader(ImageQuery& query, uint32_t flags) {
    query.takes_linked_file = true;
    query.prefers_linked_file = (flags & launch::slides_itself) == 0;
    query.on_progress = [this, file = query.launch.file](const std::string& stage) {
      if (!notices_) notices_.emplace(daemon_.loop, watch_);
      notices_->show_progress(file, stage);
    };
  }

  void send_notices(const Answer& answer) {
    if (notices_) notices_->end_progress();
    const bool has_new_image = answer.outcome == launch::Outcome::image &&
                               !std::exchange(answer.loaded->has_shown_warnings, true);
    const CompilerWarnings& warnings =
        has_new_image ? answer.loaded->entry.compiler_warnings : answer.compiler_warnings;
    if (!warnings.empty())
      LaunchNotices(daemon_.loop, watch_).show_warnings(warnings, daemon_.cache_manager);
  }

  void send_linked_file(const Answer& answer) {
    reservation_ = answer.reservation;
    send_refusal(answer.outcome, {.message = answer.linked_file});
  }

  void send_image(const LoadedEntry& loaded, const std::optional<CopyForLaunch>& copy) {
    const std::string_view whole = copy ? copy->source->plan.manifest() : loaded.entry.manifest;
    auto manifest = load<launch::Manifest>(bytes_of(whole));
    manifest.fixup_count += loaded.added_fixups.size() / sizeof(launch::Fixup);
    if (copy) {
      manifest.flags |= launch::has_slid_copy;
      manifest.slide = copy->slide;
    }
    const launch::Reply header{
        .magic = launch::magic,
        .version = launch::version,
        .outcome = launch::Outcome::image,
        .region_count = static_cast<uint32_t>(loaded.regions.size() + (copy ? 1 : 0))};
    const auto part = [](std::string_view text) {
      return iovec{const_cast<char*>(text.data()), text.size()};
    };
    std::array parts{part(record_text(header)), part(record_text(manifest)),
                     part(whole.substr(sizeof manifest)), part(loaded.added_fixups)};
    alignas(cmsghdr) std::array<char, CMSG_SPACE((launch::max_regions + 1) * sizeof(int))>
        control{};
    msghdr message{.msg_iov = parts.data(),
                   .msg_iovlen = parts.size(),
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    size_t count = 0;
    const auto add = [&](int fd) {
      std::memcpy(CMSG_DATA(rights) + count++ * sizeof fd, &fd, sizeof fd);
    };
    for (const RegionPtr& region : loaded.regions)
      if (count < launch::max_regions) add(region->fd.get());
    if (copy) add(copy->descriptor.get());
    add(loaded.input_list->fd.get());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(count * sizeof(int));
    message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    if (::sendmsg(watch_.fd(), &message, MSG_NOSIGNAL) < 0)
      dismiss(Reason::busy,
              fmt::format("the daemon cannot send the image: {}", std::strerror(errno)));
  }

  void send_refusal(launch::Outcome outcome, const cache::RecordedRefusal& refusal) {
    const launch::Reply header{launch::magic,
                               launch::version,
                               outcome,
                               refusal.reason,
                               static_cast<uint32_t>(refusal.status),
                               0};
    std::string message = refusal.message.substr(0, max_message_size);
    std::replace(message.begin(), message.end(), '\0', '?');
    const std::string reply =
        fmt::format("{1}{2}{0}{3}{0}{4}{0}", '\0', record_text(header), message,
                    refusal.fallback_executable, refusal.fallback_name);
    if (::send(watch_.fd(), reply.data(), reply.size(), MSG_NOSIGNAL) < 0) close();
  }

  // Closing with a request unread would reset the connection, and hide the reply from the client.
  void hang_up() {
    ::shutdown(watch_.fd(), SHUT_RD);
    while (::recv(watch_.fd(), nullptr, 0, MSG_TRUNC) > 0) continue;
    close();
  }

  Daemon& daemon_;
  bool is_counted_here_ = false;  // and not on an earlier connection; see launch::counted
  Counted counted_;               // by its last answer
  std::optional<LaunchNotices> notices_;
  std::shared_ptr<void> reservation_;  // of a linked file; executing that closes the connection
};

}  // namespace

void validate(LaunchSettings& launch) {
  if (!launch.file.starts_with('/')) fail("the file's path is not absolute");
  // getcwd gives "(unreachable)/..." for a folder outside the root.
  if (!launch.working_folder.starts_with('/')) launch.working_folder.clear();
  size_t size = 0;
  const auto measure = [&](const std::string& text) {
    if (text.find('\0') != std::string::npos) fail("a path or variable holds a NUL");
    size += text.size() + 1;
  };
  measure(launch.file);
  measure(launch.working_folder);
  for (const std::string& variable : launch.variables) measure(variable);
  if (size > launch::max_request_size)
    fail("paths and variables may have at most {} bytes", launch::max_request_size);
  launch.file = cache::tidy_path(launch.file);
}

std::shared_ptr<Connection> serve_launches(Daemon& daemon, Fd socket) {
  return std::make_shared<LaunchConnection>(daemon, std::move(socket));
}

}  // namespace omos::daemon
