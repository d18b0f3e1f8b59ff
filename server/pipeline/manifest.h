// Encodes what the loader does with an image's regions.
#pragma once

#include <string>

#include "server/pipeline/build.h"
#include "server/pipeline/layout.h"

namespace omos {

std::string encode_manifest(const Program& program, const Capture& capture, const Layout& layout,
                            const std::vector<FileIdentity>& mapped_files);

}  // namespace omos
