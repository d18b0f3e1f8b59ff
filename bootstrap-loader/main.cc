// omos, the bootstrap loader: asks the daemon for an image and enters it, or else falls back.
#include <climits>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/fallback.h"
#include "bootstrap-loader/freestanding/input_check.h"
#include "bootstrap-loader/handover.h"
#include "bootstrap-loader/image.h"
#include "bootstrap-loader/linked_name.h"
#include "bootstrap-loader/orphaned_start.h"
#include "proto/job.h"
#include "proto/pseudo_variables.h"

namespace omos::bare {
namespace {

// How long to wait for the daemon if the original program could be run instead, and if not.
constexpr long brief_ms = 180;
constexpr long lengthy_ms = 60'000;
// A daemon may die during a build, or leave for another version.
constexpr int max_connections = 4;
constexpr int max_variants = 8;

class LaunchAttempt {
 public:
  explicit LaunchAttempt(uint64_t* stack)
      : process_(stack),
        invocation_(read_command_line(process_)),
        is_strict_(process_.is_switched_on("OMOS_STRICT") || job_mode() == job::mode_strict ||
                   job_mode() == job::mode_changed) {}

  [[noreturn]] void run() {
    request_ = make_request(process_, invocation_.file);
    if (invocation_.is_exec && job_mode() == job::mode_profile) {
      log_start();
      run_original(original());
    }
    if (process_.is_switched_on("OMOS_DISABLE") && job_mode() != job::mode_changed &&
        original().executable)
      run_original(original());
    if (request_.message && !job_field(job::Field::blueprint).empty())
      add_variable(launch::wrapper_variable, job_field(job::Field::blueprint), request_);
    if (request_.message)
      socket_ = invocation_.is_exec ? SocketPath{job_address(), false}
                                    : find_socket(process_, *request_.message);
    if (request_.obstacle) {
      if (request_.message) open_connection();  // so that the daemon counts the fallback
      give_up(request_.obstacle_reason, request_.obstacle);
    }
    if (is_strict_) wait_for_image();
    for (int count = 0; count < max_connections; ++count) {
      connect();
      ask_daemon();
      if (may_fall_back() && !time_budget_.pause()) break;
    }
    give_up(Reason::no_daemon, "the daemon hangs up, or is of another version; see omosctl log");
  }

 private:
  Text job_field(job::Field field) const {
    return invocation_.job ? job::field(invocation_.job, field) : Text();
  }
  Text job_mode() const { return job_field(job::Field::mode); }
  const char* job_address() const { return join({job_field(job::Field::address)}); }

  void log_start() const {
    const char* program = request_.file ? request_.file : invocation_.file;
    const File log(job_address(), O_WRONLY | O_APPEND);
    sys(SYS_write, log.number(), program, std::strlen(program) + 1);
  }

  // What to run if there is no image. Finding it reads files, so a cache hit never calls this.
  const Original& original() {
    if (!knows_original_)
      original_ = invocation_.is_exec ? Original{invocation_.file, invocation_.name}
                                      : find_original(process_, invocation_.file);
    if (!knows_original_ && original_.error == -EMFILE) {
      // The socket has the last descriptor, so no image could be received either.
      connection_.close();
      lacks_descriptors_ = true;
      original_ = find_original(process_, invocation_.file);
    }
    knows_original_ = true;
    return original_;
  }

  // If there is no original to run, this also makes the launch wait for its image from now on.
  bool may_fall_back() {
    if (!waits_ && !original().executable) wait_for_image();
    return !waits_;
  }
  void wait_for_image() {
    if (lacks_descriptors_) give_up(Reason::busy, too_few_descriptors);
    waits_ = true;
    time_budget_ = TimeBudget(lengthy_ms);
  }

  DaemonConnection::State open_connection() { return connection_.open(process_, socket_); }

  void connect() {
    using State = DaemonConnection::State;
    State state = open_connection();
    // A job's daemon is omosctl's to start: it may be a private one that has ended.
    if (state == State::absent && !invocation_.is_exec) {
      if (original().unreadable == invocation_.file) give_up(Reason::no_daemon, "");
      if (!may_fall_back() || !adopts_orphans()) start_daemon_as_orphan(process_, time_budget_);
      state = open_connection();
    }
    while (state == State::full) {
      may_fall_back();
      if (!time_budget_.pause()) give_up(Reason::busy, "the daemon takes no connections");
      state = open_connection();
    }
    if (state == State::foreign)
      give_up(Reason::no_daemon, join({socket_.path, " or its folder belongs to another user"}));
    if (state == State::absent)
      give_up(Reason::no_daemon,
              join({"no daemon listens on ", socket_.path, "; omosctl start says why"}));
    if (state != State::open)
      give_up(Reason::no_daemon, join({"this process cannot connect to ", socket_.path}));
  }

  // Returns only if this daemon has gone or is going.
  void ask_daemon() {
    for (;;) {
      const bool asks_to_wait = waits_;
      connection_.send(request_, launch::Verb::launch, request_flags(), {});
      await_answer();
      DaemonReply answer;
      if (!connection_.receive(answer)) return;
      if (answer.reply.outcome == launch::Outcome::other_version) return await_departure();
      if (answer.reply.outcome == launch::Outcome::image)
        try_image(answer);
      else
        do_without_image(answer, asks_to_wait || answer.reply.outcome == launch::Outcome::refused);
    }
  }

  uint32_t request_flags() const {
    return (waits_ ? launch::wait : uint32_t{0}) |
           (invocation_.is_exec ? launch::in_job : uint32_t{0}) |
           (needs_recheck_ ? launch::recheck : uint32_t{0});
  }

  // A build may take any time, but a daemon that does not even read is hung.
  void await_answer() {
    while (!connection_.wait(time_budget_)) {
      if (waits_ ? !connection_.request_was_read() : may_fall_back())
        give_up(Reason::no_daemon, "the daemon does not answer; if it hangs, kill it");
      wait_for_image();
    }
  }

  // The socket closes when the daemon of another version has left.
  void await_departure() {
    may_fall_back();
    connection_.wait(time_budget_);
  }

  // Returns if the launch is to ask again, and wait.
  void do_without_image(const DaemonReply& answer, bool is_final) {
    Text strings = answer.body;
    const Text message = take_piece(strings, 0);
    const Text executable = take_piece(strings, 0);
    if (!is_strict_) {
      // A stale image's original may itself be out of date, so only a final answer is believed.
      Original found = original();
      if (!found.executable && is_final && !executable.empty())
        found = {c_string(executable), c_string(strings)};
      if (found.executable) {
        connection_.send(request_, launch::Verb::fell_back, 0, answer.reply.reason);
        run_original(found);
      }
    }
    if (!is_final) return wait_for_image();
    connection_.close();
    const uint32_t status = answer.reply.status;
    fail(status == unbuildable || status == not_found ? static_cast<int>(status) : failed,
         {before(message, message.find_last_not_of('\n') + 1)});
  }

  // The daemon hangs up after sending an image, so reporting the fallback takes a new connection.
  [[noreturn]] void reject_image(const DaemonReply& answer, Reason reason, Text problem) {
    answer.close_descriptors();
    open_connection();
    give_up(reason, problem);
  }

  bool has_same_inputs(const DaemonReply& answer) {
    if (!answer.is_complete()) reject_image(answer, Reason::busy, too_few_descriptors);
    // On the stack, whose pages the program will need anyway.
    alignas(8) char buffer[InputChecker::buffer_size];
    const InputChecker::Verdict verdict = inputs_.check(answer.input_list(), buffer);
    if (verdict == InputChecker::Verdict::give_up)
      reject_image(answer, Reason::other_root, join({inputs_.path(), inputs_.problem()}));
    return verdict == InputChecker::Verdict::same;
  }

  // Returns if the launch is to ask again: after a change, or for a variant that suits it.
  void try_image(const DaemonReply& answer) {
    needs_recheck_ = !has_same_inputs(answer);
    if (needs_recheck_) {
      answer.close_descriptors();
      release_from(c_string(answer.body));
      return connect();
    }
    ImageMapper image;
    const bool is_sound = image.parse(answer.body);
    if (is_sound && image.is_program_list())
      choose_program(image.name());
    else if (is_sound && !declare_set_variables(process_, image.unset_variables(), request_))
      run_image(image, answer);
    answer.close_descriptors();
    if (!is_sound) give_up(Reason::cache_unusable, "the daemon sent a damaged manifest");
    if (request_.obstacle || ++variants_ == max_variants)
      give_up(Reason::unsupported, "too many variables select its image");
  }

  // Picks one program of a multiplex: by the name that it was started by, or else by its first
  // argument, which is then not passed on.
  void choose_program(Text names) {
    Text name = last_part(invocation_.name ? invocation_.name : invocation_.script);
    if (!is_listed(name, names) && invocation_.first_argument < process_.argument_count) {
      name = chosen_ = join({process_.arguments[invocation_.first_argument++]});
      invocation_.name = nullptr;
    }
    if (!is_listed(name, names))
      fail(not_found,
           {invocation_.script,
            ": start it by one of these names, or give one as its first argument: ", names});
    invocation_.called = nullptr;
    add_variable(launch::program_variable, name, request_);
  }

  [[noreturn]] void run_image(ImageMapper& image, const DaemonReply& answer) {
    if (const char* problem = image.load(answer, process_))
      reject_image(answer, Reason::address_in_use, problem);
    answer.close_descriptors();
    connection_.close();

    const Original program = as_called({as_named(image.executed_path()), as_named(image.name())});
    const char* name = invocation_.name ? invocation_.name : program.name;
    if (chosen_ && *image.name() == 0) name = chosen_;
    if (!invocation_.name && std::strlen(name) >= PATH_MAX)
      give_up(Reason::unsupported, "its name is too long");
    if (invocation_.is_exec) sys(SYS_close, invocation_.descriptor);
    invocation_.descriptor = -1;
    process_ = replace_arguments(process_, invocation_.first_argument, name);
    invocation_.first_argument = 1;
    invocation_.name = process_.arguments[0];
    image.repair(process_);
    if (invocation_.job && image.manifest().runtime_state)
      *reinterpret_cast<const char**>(image.manifest().runtime_state) = invocation_.job;
    if (!image.protect(process_)) give_up(Reason::address_in_use, "its image cannot be protected");
    assume_identity(process_, image,
                    invocation_.executed_path ? invocation_.executed_path : program.executable);
    enter(process_, image.manifest(), invocation_.traps);
  }

  // The daemon knows the file only by its absolute path; the program gets the caller's spelling.
  const char* as_named(const char* text) const {
    if (*text == 0) return invocation_.script;
    return Text(text) == request_.file ? invocation_.file : text;
  }

  Original as_called(const Original& program) const {
    if (!invocation_.called || invocation_.name) return program;
    const char* link = linked_name(process_, invocation_.called, program.executable, program.name);
    if (!link) return program;
    return {link == invocation_.called ? program.executable : link, link};
  }

  [[noreturn]] void run_original(const Original& found) {
    connection_.close();
    // The shim would show in ld.so's reports, and is not loaded in secure mode.
    const bool follows_job =
        !request_.obstacle || (request_.obstacle_reason != Reason::loader_variable &&
                               request_.obstacle_reason != Reason::privileged);
    fall_back(process_, invocation_, as_called(found), follows_job);
  }

  [[noreturn]] void give_up(Reason reason, Text problem) {
    const Original& found = original();
    if (found.executable && !is_strict_) {
      if (request_.message) connection_.send(request_, launch::Verb::fell_back, 0, reason);
      run_original(found);
    }
    connection_.close();
    if (found.unreadable && (found.error == -ENOENT || found.unreadable == invocation_.file))
      fail(found.error == -ENOENT ? not_found : unbuildable,
           {found.unreadable, ": ", error_text(found.error)});
    fail(failed, {invocation_.script, ": ", problem,
                  found.executable ? "" : "; this blueprint cannot run without an image"});
  }

  Process process_;
  LoaderArguments invocation_;
  bool is_strict_;
  const char* chosen_ = nullptr;  // the argument that picked one of several programs
  int variants_ = 0;
  bool waits_ = false;
  bool needs_recheck_ = false;
  bool lacks_descriptors_ = false;
  bool knows_original_ = false;
  Original original_;
  LaunchRequest request_;
  SocketPath socket_ = {};
  DaemonConnection connection_;
  InputChecker inputs_;
  TimeBudget time_budget_{brief_ms};
};

}  // namespace

extern "C" [[noreturn, gnu::used]] void run_loader(uint64_t* stack) { LaunchAttempt(stack).run(); }

static_assert(stack_room == 4352 && stack_room % 16 == 0 && stack_room > PATH_MAX);
OMOS_ENTRY_POINT(run_loader, 4352);

}  // namespace omos::bare
