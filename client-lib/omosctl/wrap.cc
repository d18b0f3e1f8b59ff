// The commands wrap and unwrap.
#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/wrapper.h"

namespace omos {
namespace {

std::string wrapper_folder(const Invocation& call) {
  if (call.has("--into")) return absolute_path(call.value("--into"));
  if (const std::string data = variable("XDG_DATA_HOME"); data.starts_with('/'))
    return data + "/omos/bin";
  if (const std::string home = variable("HOME"); home.starts_with('/'))
    return home + "/.local/share/omos/bin";
  throw Error(Status::failed, "HOME is not set; name a folder with --into");
}

// Unlike make_folders, leaves the mode to the umask: others may run what is put here.
void make_public_folders(const std::string& path) {
  if (is_folder(path)) return;
  make_public_folders(folder_of(path));
  if (::mkdir(path.c_str(), 0777) != 0 && !is_folder(path))
    fail_errno("cannot make {}", printable(path));
}

// Whether a wrapper is there. Throws if anything else is, even a link to a wrapper.
bool holds_wrapper(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return false;
  if (!S_ISREG(status.st_mode) || !read_wrapper(path))
    throw Error(Status::failed, fmt::format("{} was not written by omosctl wrap; it is left alone",
                                            printable(path)));
  return true;
}

void check_wrappable(const std::string& program) {
  if (const auto interpreter = interpreter_of(program))
    fail("{} is a script; wrap its interpreter, {}, instead", printable(program),
         printable(interpreter->front()));
  if (!is_elf(program)) fail("{} is not a readable ELF executable", printable(program));
  if (::access(program.c_str(), X_OK) != 0) fail("{} is not executable", printable(program));
}

// Builds the wrapper's image. Throws if the wrapper could not run without one.
void build_for(const std::string& wrapper, bool can_fall_back, Json::Value& result) {
  Json::Value reply;
  try {
    reply = build_reply(wrapper);
  } catch (const Error& error) {
    if (!can_fall_back) throw;
    reply["reason"] = "no-daemon";
    reply["message"] = error.what();
    reply["falls_back"] = true;
  }
  result["image"] = reply["state"] == "image";
  if (result["image"].asBool()) return;
  if (!reply["falls_back"].asBool())
    throw Error(static_cast<Status>(reply["status"].asInt()), reply["message"].asString());
  result["reason"] = reply["reason"];
  warn(fmt::format("{} will run without an image ({}): {}", printable(wrapper),
                   reply["reason"].asString(), reply["message"].asString()));
}

Json::Value wrap_one(const Invocation& call, const std::string& name, const std::string& folder) {
  const std::string program = find_original(name);
  check_wrappable(program);
  const bool elf = call.has("--elf") || !loader_fits_script();
  const std::string content = wrapper_content(program, call.blueprints(), elf);
  const std::string wrapper = path_from(folder, name_of(name));
  const std::string previous = holds_wrapper(wrapper) ? read_file(wrapper) : "";
  make_public_folders(folder);
  if (content != previous) replace_file(wrapper, content, 0755);

  Json::Value result;
  result["program"] = program;
  result["wrapper"] = wrapper;
  result["elf"] = elf;
  result["image"] = false;
  try {
    if (!call.has("--no-build")) build_for(wrapper, !call.has("--with"), result);
  } catch (const Error&) {
    if (previous.empty())
      ::unlink(wrapper.c_str());
    else
      replace_file(wrapper, previous, 0755);
    throw;
  }
  if (const std::string warning = ccache_warning(program); !warning.empty()) warn(warning);
  if (!call.json()) fmt::print("{} -> {}\n", printable(wrapper), printable(program));
  return result;
}

bool is_on_path(const std::string& folder) {
  const std::vector<std::string> folders = path_folders();
  return std::any_of(folders.begin(), folders.end(), [&](const std::string& entry) {
    return is_folder(entry) && real_path(entry) == real_path(folder);
  });
}

// Runs `action` on each name, going on after a failure, and prints the results under `key`.
int for_each_name(const Invocation& call, const std::vector<std::string>& names, const char* key,
                  const std::function<Json::Value(const std::string&)>& action) {
  Json::Value result;
  result[key] = result["errors"] = Json::arrayValue;
  int status = 0;
  for (const std::string& name : names) {
    try {
      const Json::Value done = action(name);
      result[key].append(done);
    } catch (const Error& error) {
      warn(error.what());
      result["errors"].append(error.what());
      status = static_cast<int>(error.status());
    }
  }
  if (call.json()) print_json(result);
  return status;
}

}  // namespace

int wrap_command(const Invocation& call) {
  const std::string folder = wrapper_folder(call);
  const int status = for_each_name(call, call.operands, "wrapped", [&](const std::string& name) {
    return wrap_one(call, name, folder);
  });
  if (status == 0 && !call.json() && !is_on_path(folder))
    warn(fmt::format("to use the wrappers by name, put {} first on PATH", printable(folder)));
  return status;
}

int unwrap_command(const Invocation& call) {
  const auto unwrap_one = [&](const std::string& name) {
    const bool is_path = name.find('/') != std::string::npos && read_wrapper(name);
    const std::string wrapper =
        is_path ? absolute_path(name) : path_from(wrapper_folder(call), name_of(name));
    if (!holds_wrapper(wrapper))
      throw Error(Status::not_found, fmt::format("{}: no such wrapper", printable(wrapper)));
    if (::unlink(wrapper.c_str()) != 0) fail_errno("cannot remove {}", printable(wrapper));
    if (!call.json()) fmt::print("removed {}\n", printable(wrapper));
    return Json::Value(wrapper);
  };
  return for_each_name(call,
                       call.operands.empty() ? wrappers_in(wrapper_folder(call)) : call.operands,
                       "removed", unwrap_one);
}

}  // namespace omos
