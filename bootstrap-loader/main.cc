// omos, the bootstrap loader: asks the daemon for an image and enters it, or else falls back.
#include <sys/ioctl.h>

#include <climits>

#include "bootstrap-loader/fallback.h"
#include "bootstrap-loader/freestanding/orphaned_start.h"
#include "bootstrap-loader/handover.h"
#include "bootstrap-loader/image_request.h"
#include "bootstrap-loader/linked_name.h"
#include "bootstrap-loader/names.h"

namespace omos::bare {
namespace {

class LoaderLaunch : ImageRequest<LoaderLaunch> {
 public:
  explicit LoaderLaunch(uint64_t* stack)
      : ImageRequest(Process(stack)), invocation_(read_command_line(process_)) {}

  [[noreturn]] void run() {
    prepare_request(invocation_.file);
    if (is_disabled() && has_fallback()) run_original(original());
    if (request_.message) socket_ = find_socket(process_, *request_.message);
    if (!invocation_.traps) flags_ = launch::is_loader;
    obtain_image();
  }

 private:
  friend ImageRequest;

  // What to run if there is no image. Finding it reads files, so a cache hit seldom calls this.
  const Original& original() {
    if (!knows_original_) original_ = find_original(process_, invocation_.file);
    if (!knows_original_ && original_.error == -EMFILE) {
      // The socket has the last descriptor, so no image could be received either.
      connection_.close();
      lacks_descriptors_ = true;
      original_ = find_original(process_, invocation_.file);
    }
    knows_original_ = true;
    return original_;
  }
  bool has_fallback() { return original().executable != nullptr; }

  void start_daemon() {
    if (original().unreadable == invocation_.file) give_up(Reason::no_daemon, "");
    if (!may_fall_back() || !adopts_orphans())
      start_daemon_as_orphan({beside_loader(process_, "omosd"), process_.environment},
                             time_budget_);
  }

  void fall_back_if_possible(Reason reason, Text executable, Text name) {
    if (is_strict_) return;
    Original found = original();
    if (!found.executable && !executable.empty()) found = {c_string(executable), c_string(name)};
    if (!found.executable) return;
    report_fallback(reason);
    run_original(found);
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
    program_ = name;
    add_variable(launch::program_variable, name, request_);
  }

  bool take_loaders_message(const DaemonReply& answer) {
    if (answer.reply.outcome == launch::Outcome::linked_file)
      exec_original(
          process_, invocation_,
          {c_string(answer.body), as_called({invocation_.script, invocation_.script}).name});
    if (answer.reply.outcome != launch::Outcome::notice) return false;
    winsize size;
    if (answer.reply.status != launch::only_for_terminal ||
        sys(SYS_ioctl, 2, TIOCGWINSZ, &size) == 0)
      sys(SYS_write, 2, answer.body.data(), answer.body.size());
    release_from(c_string(answer.body));
    return true;
  }

  // The audit module checks the inputs anyway, so there is no need to if the blueprint itself
  // names the file to execute, and that is the one which the image was built from.
  void consider(const ImageMapper& image, const DaemonReply& answer) {
    if ((image.manifest().flags & launch::needs_kernel_exec) != 0 && has_fallback() &&
        InputChecker::lists(answer.input_list(), status_of(original().executable)))
      exec_with_module(as_called(original()));
  }

  // Has the kernel execute the program, whose audit module then asks for this image again. Returns
  // if that cannot be done.
  void exec_with_module(const Original& program) {
    if (invocation_.traps) return;  // a debugger is told the program, and expects no further exec
    const char* module = beside_loader(process_, "../lib/omos/libomos-audit.so");
    // ld.so would only complain of a module that it cannot load, and run the program unchanged.
    if (Text(module).find_first_of(":$") != Text::npos || !File(module)) return;
    const char kind[] = {has_fallback() ? job::launch_faster : job::launch_changed, '/', 0};
    exec_original(process_, invocation_, program, join({job::audit_variable, "=", module}),
                  join({job::launch_prefix, kind, program_, request_.file}));
  }

  [[noreturn]] void run_image(ImageMapper& image, const DaemonReply& answer) {
    const Original program = as_called({as_named(image.executed_path()), as_named(image.name())});
    // Landlock shows itself only as a sandbox, and may forbid executing the file.
    const bool is_stock = *image.name() != 0;
    if ((image.manifest().flags & launch::needs_kernel_exec) != 0 ||
        (is_stock && inputs_.is_sandboxed())) {
      exec_with_module(program);
      if (!invocation_.traps)
        reject_image(answer, Reason::needs_identity,
                     "it needs lib/omos/libomos-audit.so, which it cannot load");
    }
    load_image(image, answer);

    const char* name = invocation_.name ? invocation_.name : program.name;
    if (chosen_ && !is_stock) name = chosen_;
    if (!invocation_.name && std::strlen(name) >= PATH_MAX)
      give_up(Reason::unsupported, "its name is too long");
    process_ = replace_arguments(process_, invocation_.first_argument, name);
    invocation_.first_argument = 1;
    invocation_.name = process_.arguments[0];
    if (!finish_image(image, false))
      give_up(Reason::address_in_use, "its image cannot be protected");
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
    exec_original(process_, invocation_, as_called(found));
  }

  [[noreturn]] void give_up(Reason reason, Text problem) {
    fall_back_if_possible(reason, {}, {});
    const Original& found = original();
    connection_.close();
    if (found.unreadable && (found.error == -ENOENT || found.unreadable == invocation_.file))
      fail(found.error == -ENOENT ? not_found : unbuildable,
           {found.unreadable, ": ", error_text(found.error)});
    fail(failed, {invocation_.script, ": ", problem,
                  found.executable ? "" : "; this blueprint cannot run without an image"});
  }

  LoaderArguments invocation_;
  Text program_ = "";             // of a multiplex
  const char* chosen_ = nullptr;  // the same, if an argument picked it
  bool knows_original_ = false;
  Original original_;
};

}  // namespace

extern "C" [[noreturn, gnu::used]] void run_loader(uint64_t* stack) { LoaderLaunch(stack).run(); }

static_assert(stack_room == 4352 && stack_room % 16 == 0 && stack_room > PATH_MAX);
OMOS_ENTRY_POINT(run_loader, 4352);

}  // namespace omos::bare
