// What the fuzzers of the linker share.
#pragma once

#include "server/link/link.h"

namespace omos {

inline void link_as_each_kind(LinkRequest& request) {
  for (const OutputKind output :
       {OutputKind::shared, OutputKind::executable, OutputKind::relocatable}) {
    request.kind = output;
    try {
      link(request);
    } catch (const Error&) {
      continue;  // a refusal is a right answer
    }
  }
}

}  // namespace omos
