// The commands wrap and unwrap.
#include <sys/stat.h>

#include <algorithm>

#include "base/digest.h"
#include "base/files.h"
#include "base/process.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/compilers.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/with.h"
#include "client-lib/omosctl/wrapper.h"
#include "proto/omosctl.json.h"

namespace omos {
namespace {

std::string wrapper_folder(const CommandCall& call) {
  if (call.has("--into")) return absolute_path(call.value("--into"));
  if (std::string folder = default_wrapper_folder(); !folder.empty()) return folder;
  throw Error(Status::failed, "HOME is unset or not an absolute path; name a folder with --into");
}

// Unlike make_folders, leaves the mode to the umask: others may run what is put here.
void make_public_folders(const std::string& path) {
  if (is_folder(path)) return;
  if (exists(path))
    throw Error(Status::failed, printable(path) + " is not a folder; give --into another");
  make_public_folders(folder_of(path));
  if (::mkdir(path.c_str(), 0777) != 0 && !is_folder(path))
    fail_errno("cannot make {}", printable(path));
}

// The wrapper that is there, if any. Throws if the file is the user's own: an edited wrapper, a
// link to a wrapper, or anything else.
std::optional<Wrapper> disposable_wrapper(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    fail_errno("{}", printable(path));
  }
  const bool is_file = S_ISREG(status.st_mode);
  if (is_file && ::access(path.c_str(), R_OK) != 0) fail_errno("cannot read {}", printable(path));
  std::optional<Wrapper> wrapper = is_file ? read_wrapper(path) : std::nullopt;
  if (wrapper && wrapper->integrity != Wrapper::Integrity::edited) return wrapper;
  throw Error(Status::failed,
              fmt::format("{} {}, so it is left alone; move or delete it yourself", printable(path),
                          wrapper ? "was edited, copied or renamed since omosctl wrap wrote it"
                                  : "was not written by omosctl wrap"));
}

// An old wrapper has no checksum, so an edit by the user would not show. It is copied before it is
// replaced or removed.
void keep_copy_if_unverified(const std::string& path, const Wrapper& wrapper) {
  if (wrapper.integrity != Wrapper::Integrity::unverified) return;
  const std::string usual = default_wrapper_folder();
  const std::string folder =
      usual.empty() ? path_from(folder_of(path), ".replaced") : folder_of(usual) + "/replaced";
  const std::string content = read_file(path);
  const std::string copy =
      fmt::format("{}/{:.64}-{:.16}", folder, name_of(path), digest_of(content));
  try {
    make_folders(folder);
    replace_file(copy, content, 0700);
  } catch (const Error& error) {
    throw Error(Status::failed,
                fmt::format("{} is left alone, since it may hold an edit and no copy can be kept "
                            "({}); move or delete it yourself",
                            printable(path), error.what()));
  }
  warn(fmt::format("{} has no checksum that would show an edit, so a copy is kept as {}",
                   printable(path), printable(copy)));
}

void check_wrappable(const CommandCall& call, const std::string& program) {
  if (const auto interpreter = interpreter_of(program))
    fail("{} is a script; wrap its interpreter, {}, instead", printable(program),
         printable(name_behind_env(*interpreter).value_or(interpreter->front())));
  if (has_script_line(program))
    fail("{} is a blueprint, which needs no wrapper; to wrap a program, give its path",
         printable(program));
  if (!is_elf(program)) fail("{} is not a readable ELF executable", printable(program));
  if (::access(program.c_str(), X_OK) != 0) fail_not_executable(program);
  // Refused even if no compiler cache is installed, since one may be installed later.
  if (!call.has("--allow-compiler") && is_compiler(program))
    fail(
        "{} is a compiler: behind a wrapper, ccache and sccache would miss its upgrades and "
        "return old objects. Use 'omosctl run --children make' instead, or --allow-compiler if "
        "neither will ever run it",
        printable(program));
}

// Fails if the new wrapper has replaced a file that its own blueprint reads, which makes a cycle.
void check_graph(const std::string& wrapper) {
  const Finished graph =
      run_process({installation_folder() + "/bin/omosd", "--tool", "graph", wrapper});
  if (graph.status == 0) return;
  fmt::print(stderr, "{}", graph.output);
  fail("{} stays as it was; correct --with, or give --into another folder", printable(wrapper));
}

// Builds the wrapper's image. Throws if the wrapper could not run without one.
void build_for(const std::string& wrapper, bool can_fall_back, control::WrappedProgram& result) {
  control::ReportedRefusal refusal;
  try {
    const control::BuildReport reply = request_build(wrapper);
    if (!reply.has_refusal()) return result.set_image(true);
    refusal = reply.refusal();
  } catch (const Error& error) {
    if (!can_fall_back) throw;
    refusal.set_reason("no-daemon");
    refusal.set_message(error.what());
    refusal.set_falls_back(true);
  }
  if (!refusal.falls_back()) throw_refusal(refusal);
  result.set_reason(refusal.reason());
  warn(fmt::format("{} will run without an image ({}): {}", printable(wrapper), refusal.reason(),
                   refusal.message()));
}

control::WrappedProgram wrap_one(const CommandCall& call, const std::string& name,
                                 const std::string& folder) {
  const std::string program = find_original(name);
  check_wrappable(call, program);
  const bool elf = call.has("--elf") || !loader_fits_script();
  const std::string blueprint = text_with(program, call.blueprints());
  const std::string content = wrapper_content(name_of(name), blueprint, elf);
  const std::string wrapper = path_from(folder, name_of(name));
  refuse_if_input(wrapper, paths_in(blueprint), "give --into another folder");
  const std::optional<Wrapper> old = disposable_wrapper(wrapper);
  const std::string previous = old ? read_file(wrapper) : "";
  make_public_folders(folder);
  if (old) keep_copy_if_unverified(wrapper, *old);
  if (content != previous) replace_file(wrapper, content, 0755);

  control::WrappedProgram result;
  result.set_program(program);
  result.set_wrapper(wrapper);
  result.set_elf(elf);
  try {
    if (!call.has("--no-build"))
      build_for(wrapper, !call.has("--with"), result);
    else if (old && call.has("--with"))
      check_graph(wrapper);
  } catch (const Error&) {
    if (previous.empty())
      ::unlink(wrapper.c_str());
    else
      replace_file(wrapper, previous, 0755);
    throw;
  }
  if (!call.json()) fmt::print("{} -> {}\n", printable(wrapper), printable(program));
  return result;
}

// Whether a shell would find the wrapper, and not a program earlier on PATH.
bool is_found_by_name(const std::string& name, const std::string& folder) {
  const std::vector<std::string> found = programs_on_path(name_of(name));
  return !found.empty() && is_same_file(found.front(), path_from(folder, name_of(name)));
}

// Runs `action` on each name, going on after a failure. It adds its results to the report.
template <typename Message>
int for_each_name(const CommandCall& call, const std::vector<std::string>& names,
                  const std::function<void(const std::string&, Message&)>& action) {
  Message report;
  int status = 0;
  for (const std::string& name : names) {
    try {
      action(name, report);
    } catch (const Error& error) {
      warn(error.what());
      report.add_errors(error.what());
      status = static_cast<int>(error.status());
    }
  }
  if (call.json()) print_json(report);
  return status;
}

}  // namespace

int wrap_command(const CommandCall& call) {
  const std::string folder = wrapper_folder(call);
  const int status = for_each_name<control::WrapReport>(
      call, call.operands, [&](const std::string& name, control::WrapReport& report) {
        report.mutable_wrapped()->Add(wrap_one(call, name, folder));
      });
  const auto is_found = [&](const std::string& name) { return is_found_by_name(name, folder); };
  if (status == 0 && !call.json() && !std::ranges::all_of(call.operands, is_found))
    warn(fmt::format("to use the wrappers by name, put {} first on PATH", printable(folder)));
  return status;
}

int unwrap_command(const CommandCall& call) {
  const auto unwrap_one = [&](const std::string& name, control::UnwrapReport& report) {
    const bool is_path = name.find('/') != std::string::npos && read_wrapper(name);
    const std::string wrapper =
        is_path ? absolute_path(name) : path_from(wrapper_folder(call), name_of(name));
    const std::optional<Wrapper> old = disposable_wrapper(wrapper);
    if (!old)
      throw Error(Status::not_found, fmt::format("{}: no such wrapper; name its folder with --into",
                                                 printable(wrapper)));
    keep_copy_if_unverified(wrapper, *old);
    if (::unlink(wrapper.c_str()) != 0) fail_errno("cannot remove {}", printable(wrapper));
    if (!call.json()) fmt::print("removed {}\n", printable(wrapper));
    report.add_removed(wrapper);
  };
  return for_each_name<control::UnwrapReport>(
      call, call.operands.empty() ? wrappers_in(wrapper_folder(call)) : call.operands, unwrap_one);
}

}  // namespace omos
