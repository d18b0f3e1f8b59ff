// Sorts the environment into what keys an image and what rules one out, and writes the request.
#include "bootstrap-loader/request.h"

#include <sys/resource.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/names.h"
#include "proto/job.h"
#include "proto/pseudo_variables.h"

namespace omos::bare {
namespace {

// All that some version of ld.so reads, besides the keyed ones.
constexpr char loader_names[] =
    "LD_ASSUME_KERNEL LD_AUDIT LD_BIND_NOT LD_DEBUG LD_DEBUG_OUTPUT LD_DYNAMIC_WEAK LD_HWCAP_MASK "
    "LD_ORIGIN_PATH LD_POINTER_GUARD LD_PREFER_MAP_32BIT_EXEC LD_PROFILE LD_PROFILE_OUTPUT "
    "LD_SHOW_AUXV LD_TRACE_LOADED_OBJECTS LD_TRACE_PRELINKING LD_USE_LOAD_BIAS LD_VERBOSE LD_WARN";

// Empty for an entry without a value, which ld.so ignores.
Text name_of(const char* variable) {
  size_t size = 0;
  while (variable[size] != 0 && variable[size] != '=') ++size;
  return {variable, variable[size] == '=' ? size : 0};
}

// Null if the file has no path that means the same to the daemon.
const char* path_for_daemon(const char* file, Text folder) {
  if (is_of_this_process(file)) {
    const char* target = follow_links(file);
    const bool is_same = is_same_file(target, file);
    return is_same && !is_of_this_process(target) ? target : nullptr;
  }
  Text path = file;
  if (path.starts_with('/')) return file;
  while (path.starts_with("./")) path = from(path, path.find_first_not_of('/', 1));
  return is_working_folder(c_string(folder)) ? join({folder, folder == "/" ? "" : "/", path})
                                             : nullptr;
}

void describe_process(const Process& process, launch::Request& message) {
  message.root = root_identity(process);
  message.stack_limit = limit_of(RLIMIT_STACK);
}

}  // namespace

bool is_keyed(const char* variable) {
  // Most variables are ruled out by their first letters, without a search of the list.
  const auto starts = [&](char first, char second) {
    return variable[0] == first && variable[1] == second;
  };
  return (starts('L', 'D') || starts('G', 'L') || starts('M', 'A') ||
          (starts('O', 'M') && name_of(variable) == "OMOS_PATH")) &&
         is_listed(name_of(variable), launch::keyed_names);
}

LaunchRequest make_request(const Process& process, const char* file) {
  LaunchRequest request;
  const auto obstruct = [&](Reason reason, const char* obstacle) {
    request.obstacle = obstacle;
    request.obstacle_reason = reason;
    return request;
  };
  if (process.auxiliary_value(AT_SECURE))
    return obstruct(Reason::privileged, "a process in secure-execution mode gets no image");
  const Text folder = working_folder();
  request.file = path_for_daemon(file, folder);
  if (!request.file)
    return obstruct(Reason::other_root,
                    "the daemon cannot reach it by this path; use its real one");

  size_t size = sizeof(launch::Request) + std::strlen(request.file) + folder.size() + 2;
  for (const char** entry = process.environment; *entry; ++entry) {
    if (is_keyed(*entry)) {
      size += std::strlen(*entry) + 1;
    } else if ((*entry)[0] == 'L' && (*entry)[1] == 'D' &&
               is_listed(name_of(*entry), loader_names) && !job::is_own_audit_entry(*entry)) {
      obstruct(Reason::loader_variable, join({name_of(*entry), " asks for ld.so's own work"}));
    }
  }
  if (size > launch::max_request_size)
    return obstruct(Reason::unsupported, "its path and ld.so's variables are too long to send");

  request.size = size;
  request.message = reinterpret_cast<launch::Request*>(allocate(size));
  *request.message = {launch::magic, launch::version};
  describe_process(process, *request.message);
  char* end = append(reinterpret_cast<char*>(request.message + 1), request.file) + 1;
  end = append(end, folder) + 1;
  for (const char** entry = process.environment; *entry; ++entry) {
    if (!is_keyed(*entry)) continue;
    end = append(end, *entry) + 1;
    ++request.message->variable_count;
  }
  if (const Text root = user_root(process); !root.empty())
    add_variable(launch::user_root_variable, root, request);
  return request;
}

void add_variable(Text name, Text value, LaunchRequest& request) {
  const size_t size = request.size + name.size() + value.size() + 2;
  if (size > launch::max_request_size) {
    request.obstacle = "too many variables select its image";
    return;
  }
  char* message = static_cast<char*>(std::memcpy(allocate(size), request.message, request.size));
  append(append(append(message + request.size, name), "="), value);
  request.message = reinterpret_cast<launch::Request*>(message);
  request.size = size;
  ++request.message->variable_count;
}

bool declare_set_variables(const Process& process, Text names, LaunchRequest& request) {
  bool is_any_set = false;
  for (Text name = take_piece(names, 0); !name.empty(); name = take_piece(names, 0)) {
    if (!process.find_variable(name)) continue;
    add_variable("OMOS_SET", name, request);
    is_any_set = true;
  }
  return is_any_set;
}

}  // namespace omos::bare
