// Measures what ld.so spends on a program at each start, and so what an image would save.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace omos {

// Processor time, which a busy machine distorts less than the time that passes.
struct LoadingTime {
  using Duration = std::chrono::nanoseconds;

  Duration with_program;  // of a process in which ld.so loads and relocates the program
  Duration alone;         // of one in which ld.so starts and loads nothing

  // A start from an image costs about as much as ld.so alone.
  Duration saving() const { return std::max(with_program - alone, Duration::zero()); }
  // In a job, ld.so starts first, and the image after it.
  Duration saving_in_job() const { return std::max(saving() - alone, Duration::zero()); }
};

// Runs no code of the program or its libraries. `variables` are those for ld.so, as NAME=VALUE.
// Nothing if ld.so cannot load the program.
std::optional<LoadingTime> measure_loading(const std::string& program,
                                           std::vector<std::string> variables,
                                           const std::string& working_folder = "");

// What ld.so spends on relocating these libraries in that program, which is what prelinking saves.
LoadingTime::Duration measure_binding(const std::string& program,
                                      const std::vector<std::string>& plugins,
                                      std::vector<std::string> variables);

}  // namespace omos
