// Whole jobs: `omosctl run --children`, `omosctl run --private`, `omosctl env` and `omosctl
// profile`.
#pragma once

#include <string>
#include <vector>

namespace omos {

struct Job {
  std::string prefix;                // of the installation: holds bin/omos, bin/omosd and lib/omos
  std::string program;               // a path, already found on PATH: an executable or a script
  std::string blueprint;             // if not empty, this file runs in the program's place (--with)
  std::vector<std::string> command;  // the program's arguments, from argv[0] on
  bool children = false;             // descendants start from images too
  bool private_daemon = false;       // a daemon for this job alone; its summary goes to stderr
  std::string followed;              // blueprint text that is applied to every program, as its $1
  bool changes_behaviour = false;    // `followed` may, so that no program can fall back
  std::vector<std::string> naming_options;  // the loader's, for the first program's argv[0]
  std::vector<std::string> exceptions;      // patterns of programs that run natively
};

// Replaces this process by the job, unless it has a private daemon: then it returns the job's exit
// status, or dies of the job's signal. Starts a daemon where one is needed. Throws Error.
int run_job(const Job& job);

// Runs the job without images, then prints what it started, how often, and what images would save,
// as a table or as one JSON object. With `json` the job's own output goes to standard error.
// Returns the job's exit status. Throws Error.
int profile_job(const Job& job, bool json);

}  // namespace omos
