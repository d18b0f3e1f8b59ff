// Takes back what the split pass did to a program's files.
#pragma once

#include <string>

#include "server/passes/stages.h"

namespace omos {

// Makes every library whole again, and records `cause` as the reason for each.
void undo_split(const FilesStage& stage, const std::string& cause);

}  // namespace omos
