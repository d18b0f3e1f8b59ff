// The conversation with the daemon, which the loader and the audit module share: connect, ask,
// check the inputs, and ask again until there is an image to run or none will come.
//
// `Starter` derives from this class, since virtual functions would need relocations. It supplies:
//
//   bool has_fallback()                    whether the program could run without an image
//   void start_daemon()
//   void fall_back_if_possible(reason, executable, name)    the last two may be empty
//   void choose_program(names)             for a multiplex
//   bool take_loaders_message(answer)      true if the answer is still to come
//   void consider(image, answer)           before the inputs are checked
//   [[noreturn]] void run_image(image, answer)
//   [[noreturn]] void give_up(reason, problem)
#pragma once

#include <utility>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/input_check.h"
#include "bootstrap-loader/image.h"
#include "bootstrap-loader/job_settings.h"
#include "proto/pseudo_variables.h"

namespace omos::bare {

template <typename Starter>
class ImageRequest {
  friend Starter;

  explicit ImageRequest(const Process& process)
      : process_(process),
        job_(process),
        is_strict_(process.is_switched_on("OMOS_STRICT") || job_.changes_behaviour()) {}

  bool is_disabled() const {
    return process_.is_switched_on("OMOS_DISABLE") && !job_.changes_behaviour();
  }

  // So that the daemon wakes up while the request is being written.
  void connect_early() { is_connected_early_ = open_connection() == DaemonConnection::State::open; }

  void prepare_request(const char* file) {
    request_ = make_request(process_, file);
    if (const Text blueprint = job_.value(job::blueprint); request_.message && !blueprint.empty())
      add_variable(launch::wrapper_variable, blueprint, request_);
  }

  // `socket_` must be set, unless no request could be written.
  [[noreturn, gnu::noinline]] void obtain_image() {
    if (request_.obstacle) {
      if (request_.message) open_connection();  // so that the daemon counts the fallback
      starter().give_up(request_.obstacle_reason, request_.obstacle);
    }
    inputs_.look_for_sandbox();
    if (inputs_.is_sandboxed() || !has_random_addresses(process_)) flags_ |= launch::slides_itself;
    if (is_strict_) wait_for_image();
    for (int count = 0; count < max_connections; ++count) {
      connect();
      ask_daemon();
      if (may_fall_back() && !time_budget_.pause()) break;
    }
    starter().give_up(Reason::no_daemon,
                      "the daemon hangs up, or is of another version; see omosctl log");
  }

  // If there is nothing else to run, this also makes the launch wait for its image from now on.
  bool may_fall_back() {
    if (!waits_ && !starter().has_fallback()) wait_for_image();
    return !waits_;
  }

  void report_fallback(Reason reason) {
    if (request_.message) connection_.send(request_, launch::Verb::fell_back, flags_, reason);
    connection_.close();
  }

  // The daemon hangs up after sending an image, so reporting the fallback takes a new connection.
  [[noreturn]] void reject_image(const DaemonReply& answer, Reason reason, Text problem) {
    answer.close_descriptors();
    flags_ |= launch::counted;
    open_connection();
    starter().give_up(reason, problem);
  }

  // Maps the image, after which the process holds no descriptor of OMOS's.
  void load_image(ImageMapper& image, const DaemonReply& answer, AddressRange occupied = {}) {
    if (!is_strict_ && image.strains_limits() && starter().has_fallback())
      reject_image(answer, Reason::tight_limit, "");
    if (const char* problem = image.load(answer, process_, occupied))
      reject_image(answer, Reason::address_in_use, problem);
    answer.close_descriptors();
    connection_.close();
  }

  bool finish_image(const ImageMapper& image, bool is_executed) const {
    image.repair(process_);
    const launch::JobCopy* job = job_.copy();
    // Otherwise the page stays untouched. Programs write over their environment, hence the copy.
    if (image.manifest().runtime_state &&
        (job || is_executed || (image.manifest().flags & launch::opens_plugins) != 0))
      *reinterpret_cast<launch::RuntimeState*>(image.manifest().runtime_state) = {
          job, is_executed, join({socket_.path}), request_.message, request_.size};
    return image.protect(process_);
  }

  Process process_;
  JobSettings job_;
  bool is_strict_;  // nothing but the image may run
  bool lacks_descriptors_ = false;
  uint32_t flags_ = 0;  // of every request
  LaunchRequest request_;
  SocketPath socket_ = {};
  DaemonConnection connection_;
  InputChecker inputs_;
  TimeBudget time_budget_{brief_ms};

  // How long to wait for the daemon if the program could run without it, and if not.
  static constexpr long brief_ms = 180;
  static constexpr long lengthy_ms = 60'000;
  // A daemon may die during a build, or leave for another version.
  static constexpr int max_connections = 4;
  static constexpr int max_variants = 8;

  Starter& starter() { return static_cast<Starter&>(*this); }

  void wait_for_image() {
    if (lacks_descriptors_) starter().give_up(Reason::busy, too_few_descriptors);
    waits_ = true;
    time_budget_ = TimeBudget(lengthy_ms);
  }

  DaemonConnection::State open_connection() { return connection_.open(process_, socket_); }

  void connect() {
    using State = DaemonConnection::State;
    State state = std::exchange(is_connected_early_, false) ? State::open : open_connection();
    if (state == State::absent) {
      starter().start_daemon();
      state = open_connection();
    }
    while (state == State::full) {
      may_fall_back();
      if (!time_budget_.pause()) starter().give_up(Reason::busy, "the daemon takes no connections");
      state = open_connection();
    }
    if (state == State::open) return;
    starter().give_up(
        Reason::no_daemon,
        state == State::foreign ? join({socket_.path, " or its folder belongs to another user"})
        : state == State::absent
            ? join({"no daemon listens on ", socket_.path, "; omosctl start says why"})
            : join({"this process cannot connect to ", socket_.path}));
  }

  // Returns only if this daemon has gone or is going.
  void ask_daemon() {
    for (;;) {
      const bool asks_to_wait = waits_;
      connection_.send(request_, launch::Verb::launch,
                       flags_ | (waits_ ? launch::wait : uint32_t{0}) |
                           (needs_recheck_ ? launch::recheck : uint32_t{0}),
                       {});
      DaemonReply answer;
      do {
        await_answer();
        if (!connection_.receive(answer)) return;
      } while (starter().take_loaders_message(answer));
      if (answer.reply.outcome == launch::Outcome::other_version) return await_departure();
      if (answer.reply.outcome == launch::Outcome::image)
        try_image(answer);
      else
        do_without_image(answer, asks_to_wait || answer.reply.outcome == launch::Outcome::refused);
    }
  }

  // A build may take any time, but a daemon that does not even read is hung.
  void await_answer() {
    while (!connection_.wait(time_budget_)) {
      if (waits_ ? !connection_.request_was_read() : may_fall_back())
        starter().give_up(Reason::no_daemon, "the daemon does not answer; if it hangs, kill it");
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
    // A stale image's original may itself be out of date, so only a final answer is believed.
    starter().fall_back_if_possible(answer.reply.reason, is_final ? executable : Text(), strings);
    if (!is_final) return wait_for_image();
    connection_.close();
    const uint32_t status = answer.reply.status;
    fail(status == unbuildable || status == not_found ? static_cast<int>(status) : failed,
         {before(message, message.find_last_not_of('\n') + 1)});
  }

  [[gnu::noinline]] bool has_same_inputs(const DaemonReply& answer) {
    if (!answer.is_complete()) reject_image(answer, Reason::busy, too_few_descriptors);
    // Most lists are short, and fit into the page that holds the answer.
    char* const buffer = allocate(InputChecker::buffer_size);
    const InputChecker::Verdict verdict = inputs_.check(answer.input_list(), buffer);
    if (verdict == InputChecker::Verdict::give_up)
      reject_image(answer, Reason::other_root, join({inputs_.path(), inputs_.problem()}));
    release_from(buffer);
    return verdict == InputChecker::Verdict::same;
  }

  // Returns if the launch is to ask again: after a change, or for a variant that suits it.
  void try_image(const DaemonReply& answer) {
    ImageMapper image;
    const bool is_sound = image.parse(answer.body);
    if (is_sound && answer.is_complete()) starter().consider(image, answer);
    needs_recheck_ = !has_same_inputs(answer);
    if (needs_recheck_) {
      answer.close_descriptors();
      release_from(c_string(answer.body));
      return connect();
    }
    if (is_sound && image.is_program_list())
      starter().choose_program(image.name());
    else if (is_sound && !declare_set_variables(process_, image.unset_variables(), request_))
      starter().run_image(image, answer);
    answer.close_descriptors();
    if (!is_sound) starter().give_up(Reason::cache_unusable, "the daemon sent a damaged manifest");
    if (request_.obstacle || ++variants_ == max_variants)
      starter().give_up(Reason::unsupported, "too many variables select its image");
  }

  int variants_ = 0;
  bool is_connected_early_ = false;
  bool waits_ = false;
  bool needs_recheck_ = false;
};

}  // namespace omos::bare
