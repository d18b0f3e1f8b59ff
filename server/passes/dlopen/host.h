// Describes an image for the builds of its plugins, which come later and have no image at hand.
#pragma once

#include "proto/records.pb.h"
#include "server/emit/program.h"
#include "server/image/image.h"

namespace omos {

// Sums up all that symbols are looked up in. A file that is only touched or copied keeps it.
std::string symbols_digest(const ElfModule& module);

// `variables` are those of the launch request.
records::PluginHost describe_host(const Program& program, const Image& image,
                                  const std::vector<std::string>& variables);

}  // namespace omos
