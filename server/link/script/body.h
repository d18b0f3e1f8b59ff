// Lays out what is inside an output section that a script describes.
#pragma once

#include "server/link/script/evaluator.h"

namespace omos::linker {

// Applies ALIGN and SUBALIGN, before the section gets its address.
void align_as_described(ScriptEvaluator& evaluator, OutputSection& output);

// Gives the members their offsets and the section its size, with the assignments between them. The
// last pass also adds the script's data and fill as members.
void lay_out_body(Linker& linker, ScriptEvaluator& evaluator, OutputSection& output, bool is_last);

}  // namespace omos::linker
