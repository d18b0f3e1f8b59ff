// The audit module's side of a launch. The arguments, the process's name, its heap and
// /proc/self/exe are the kernel's own, and stay.
#include "bootstrap-loader/audit/takeover.h"

#include <sys/resource.h>

#include "bootstrap-loader/audit/exec_guard.h"
#include "bootstrap-loader/audit/job_daemon.h"
#include "bootstrap-loader/audit/plugin_log.h"
#include "bootstrap-loader/freestanding/job_exec.h"
#include "bootstrap-loader/freestanding/orphaned_start.h"
#include "bootstrap-loader/freestanding/restrictions.h"
#include "bootstrap-loader/handover.h"
#include "bootstrap-loader/image_request.h"
#include "bootstrap-loader/names.h"

namespace omos::bare {
namespace {

struct WrapperLaunch {
  const char* file = nullptr;  // null for a job's program
  const char* module = nullptr;
  Text program;
  bool changes_behaviour = false;
};

// Takes the loader's two variables out of the environment, and out of /proc/PID/environ.
WrapperLaunch take_wrapper_launch(Process& process) {
  if (!is_wrapper_launch(process)) return {};
  const char** const end = process.end_of_environment();
  Text rest = join({end[-1] + sizeof job::launch_prefix - 1});
  WrapperLaunch launch = {.module = join({end[-2] + sizeof job::audit_variable})};
  launch.changes_behaviour = take_piece(rest, '/').starts_with(job::launch_changed);
  launch.program = before(rest, rest.find('/'));
  launch.file = rest.data() + launch.program.size();
  for (const char* entry : {end[-2], end[-1]})
    std::memset(const_cast<char*>(entry), 0, std::strlen(entry));
  std::memmove(static_cast<void*>(end - 2), static_cast<void*>(end),
               process.end_of_vectors() - address_of(static_cast<void*>(end)));
  process = Process(process.stack);
  return launch;
}

// From the top of the stack, so that ld.so has as much of it as it would have natively.
[[noreturn]] void start_natively(uint64_t* stack, const void* interpreter_header,
                                 bool may_write_code) {
  const Process process(stack);
  const Interpreter interpreter(process, interpreter_header);
  const uint64_t entry = interpreter.load_afresh(process);
  guard_exec(Process(stack), interpreter.loaded_modules(), may_write_code);
  if (may_write_code) log_plugins(Process(stack), interpreter.loaded_modules());
  interpreter.resume(process, entry);
}

// The arguments count against the limit too.
bool has_stack_to_spare(const Process& process) {
  constexpr uint64_t needed = 32 << 10;
  return limit_of(RLIMIT_STACK) >=
         address_of(process.executed_path()) - address_of(process.stack) + needed;
}

bool has_systems_interpreter(const Process& process) {
  const LoadedModule program = LoadedModule::executable(process);
  return Text(program.address_in(*program.find_segment(PT_INTERP))) == glibc_interpreter;
}

class Takeover : ImageRequest<Takeover> {
 public:
  Takeover(const Process& process, const Interpreter& interpreter, const WrapperLaunch& wrapper)
      : ImageRequest(process), interpreter_(interpreter), wrapper_(wrapper) {
    is_strict_ |= wrapper.changes_behaviour;
  }

  [[noreturn]] void run() {
    if (!wrapper_.file && !job_) give_way();
    // The loader has made its calls under the same filters, and under any tracer.
    if (!wrapper_.file || !is_strict_) restrictions_ = Restrictions::of_this_thread();
    has_new_filter_ =
        !wrapper_.file &&
        (!restrictions_.is_known || restrictions_.filters > number_in(job_.value(job::filters)));
    if (!wrapper_.file && is_disabled() && !job_.is_profile()) give_way();
    if (has_new_filter_ || interpreter_.is_command()) give_way_aloud();
    if (wrapper_.file) run_for_wrapper();
    run_in_job();
  }

 private:
  friend ImageRequest;

  [[noreturn]] void run_for_wrapper() {
    if (!is_strict_ && !has_stack_to_spare(process_)) give_way();
    running_ = status_of("/proc/self/exe");
    prepare_request(wrapper_.file);
    flags_ = launch::executed | launch::counted;
    if (request_.message) socket_ = find_socket(process_, *request_.message);
    if (request_.message && !wrapper_.program.empty())
      add_variable(launch::program_variable, wrapper_.program, request_);
    obtain_image();
  }

  [[noreturn]] void run_in_job() {
    if (job_.is_profile()) {
      const char* path = follow_links("/proc/self/exe");
      sys(SYS_write, File(job_.value(job::address), O_WRONLY | O_APPEND).number(), path,
          std::strlen(path) + 1);
      give_way();
    }
    // The parent has reported such a program.
    if (!has_systems_interpreter(process_))
      job_.changes_behaviour() ? give_way() : give_way_aloud();
    // A debugger has set its breakpoints in the executable that is mapped. But a tracer around a
    // whole job is there to see what the job's blueprints do. Emulators lack a vDSO.
    const bool is_debugged =
        restrictions_.is_traced &&
        (!job_.changes_behaviour() || job::setting(job_.text(), job::traced).empty());
    if (is_debugged || !process_.auxiliary_value(AT_SYSINFO_EHDR) || !has_stack_to_spare(process_))
      give_way_aloud();
    socket_ = {job_.value(job::address), false};
    if (!is_strict_ && is_daemon_silent(socket_.path)) give_way();
    connect_early();
    running_ = status_of("/proc/self/exe");
    const char* path = running_path();
    if (!is_running(path)) give_way_aloud();
    prepare_request(path);
    flags_ = launch::executed | launch::in_job |
             (job_.changes_behaviour() ? launch::changes_behaviour : uint32_t{0});
    for (Text rest = job_.text(), pattern;
         request_.message && !(pattern = job::take_setting(rest, job::exception)).empty();)
      add_variable(launch::except_variable, JobSettings::unescaped(pattern), request_);
    obtain_image();
  }

  // Its times may have changed since the first look, as by chmod.
  bool is_built_from_running_file(const DaemonReply& answer) const {
    return InputChecker::lists(answer.input_list(), running_) ||
           InputChecker::lists(answer.input_list(), status_of("/proc/self/exe"));
  }

  bool is_running(const char* path) const { return same_file(status_of(path), running_); }

  // As the caller spelled it, by which users know its image. After a script's path comes its
  // interpreter's.
  const char* running_path() const {
    for (const char* path : {process_.executed_path(), process_.arguments[0]})
      if (path && !is_of_this_process(path) && is_running(path)) return path;
    return follow_links("/proc/self/exe");
  }

  bool has_fallback() const { return !is_strict_; }

  void start_daemon() {
    has_started_daemon_ = true;
    if (wrapper_.file)
      return start_daemon_as_orphan(
          {join({folder_part(wrapper_.module), "../../bin/omosd"}), process_.environment},
          time_budget_);
    if (Text(Digits(surroundings(restrictions_), 16)) == job::setting(job_.text(), job::origin))
      start_job_daemon(job_, is_strict_, time_budget_);
  }

  void fall_back_if_possible(Reason reason, Text /*executable*/, Text /*name*/) {
    // A set-uid file gets this far only if its owner runs it, and fares as it would for others.
    const bool is_exempt =
        !wrapper_.file && (reason == Reason::excepted || reason == Reason::privileged);
    if (is_strict_ && !is_exempt) return;
    report_fallback(reason);
    give_way();
  }

  [[noreturn]] void choose_program(Text /*names*/) {
    give_up(Reason::unsupported, "its blueprint makes several programs of it");
  }

  static bool take_loaders_message(const DaemonReply& /*answer*/) { return false; }

  void consider(const ImageMapper& /*image*/, const DaemonReply& /*answer*/) const {}

  [[noreturn]] void run_image(ImageMapper& image, const DaemonReply& answer) {
    // Once `exec` has returned to the parent, the file that runs is settled.
    if (running_.st_mode != 0 && !is_built_from_running_file(answer)) {
      if (wrapper_.changes_behaviour || !is_strict_)
        reject_image(answer, Reason::stale, "its program was replaced while it started");
      answer.close_descriptors();
      give_way_aloud();
    }
    if (!is_strict_ && restrictions_.is_traced) reject_image(answer, Reason::traced, "");
    const LoadedModule program = LoadedModule::executable(process_);
    interpreter_.unregister_rseq();
    load_image(image, answer, program.is_movable() ? AddressRange{} : program.pages());
    if (!finish_image(image, true))
      fail(failed, {process_.executed_path(), ": its image cannot be protected"});
    if (program.is_movable()) program.unmap();
    interpreter_.unmap();
    assume_identity(process_, image, nullptr);
    enter(process_, image.manifest(), false);
  }

  [[noreturn]] void give_up(Reason reason, Text problem) {
    if (!is_strict_ && time_budget_.is_spent() && !has_started_daemon_)
      note_silent_daemon(socket_.path);
    fall_back_if_possible(reason, {}, {});
    connection_.close();
    fail(failed, {process_.executed_path(), ": ", problem});
  }

  // For a process that no image could serve, however long it waited.
  [[noreturn]] void give_way_aloud() {
    if (is_strict_ && !job_.is_profile())
      report_unreached(process_.executed_path(),
                       job_.changes_behaviour() ? "the job's blueprints" : "an image");
    give_way();
  }

  [[noreturn]] void give_way() {
    connection_.close();
    release_all();
    call_from_top(start_natively, process_.stack, interpreter_.header(), !has_new_filter_);
  }

  const Interpreter& interpreter_;
  const WrapperLaunch& wrapper_;
  Restrictions restrictions_;
  bool has_new_filter_ = false;  // then only ld.so's own system calls are sure to be allowed
  bool has_started_daemon_ = false;
  struct stat running_ = {};  // the executable
};

}  // namespace

bool is_wrapper_launch(const Process& process) {
  const char** const end = process.end_of_environment();
  return end - process.environment >= 2 && Text(end[-1]).starts_with(job::launch_prefix) &&
         Text(end[-2]).starts_with(job::audit_variable);
}

void take_over(const Process& process, const Interpreter& interpreter) {
  Process restored = interpreter.restore_stack(process);
  const WrapperLaunch wrapper = take_wrapper_launch(restored);
  Takeover(restored, interpreter, wrapper).run();
}

}  // namespace omos::bare
