// Lists the passes and runs them.
#include "server/passes/passes.h"

#include <algorithm>
#include <array>

#include "server/passes/bind/bind.h"
#include "server/passes/direct_calls/direct_calls.h"
#include "server/passes/identity/runtime.h"
#include "server/passes/pass_table.h"
#include "server/passes/skip_empty/skip_empty.h"

namespace omos {
namespace {

// Identity comes first, so that its hooks have the same place in the annex of every image.
constexpr std::array passes{
    Pass{"identity", true, "", serve_identity},
    Pass{"bind", true, "", bind_image},
    Pass{"skip-empty", true, "no-skip-empty", skip_empty_routines},
    Pass{"direct-calls", true, "no-direct-calls", make_calls_direct},
    Pass{"split", false, "split", nullptr},
    Pass{"preinit", false, "preinit", nullptr},
    Pass{"concatenate", true, "no-concatenate", nullptr},
    Pass{"hugepages", true, "no-hugepages", nullptr},
};

}  // namespace

std::span<const Pass> pass_table() { return passes; }

bool pass_is_on(std::string_view name, const std::set<std::string>& switches) {
  const auto pass = std::ranges::find(passes, name, &Pass::name);
  if (pass == passes.end()) throw Error(Status::failed, fmt::format("no pass is called {}", name));
  return pass->on_by_default != switches.contains(std::string(pass->switch_name));
}

std::vector<std::string> passes_in_use(const Image& image) {
  std::vector<std::string> names;
  for (const Pass& pass : passes) {
    const auto is_on = [&](const ImageModule& module) {
      return pass_is_on(pass.name, module.switches);
    };
    if (!pass.switch_name.empty() && std::ranges::any_of(image.modules, is_on))
      names.emplace_back(pass.name);
  }
  return names;
}

void run_passes(Image& image) {
  for (const Pass& pass : passes) {
    for (ImageModule& module : image.modules)
      if (pass.on_by_default && !pass_is_on(pass.name, module.switches))
        module.left_out[std::string(pass.name)] = "switched off by the blueprint";
    if (pass.run != nullptr) pass.run(image);
  }
}

}  // namespace omos
