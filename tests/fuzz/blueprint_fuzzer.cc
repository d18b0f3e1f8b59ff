// The libFuzzer target for the blueprint reader. Each string read must survive being written out.
#include <cstdlib>

#include "base/bytes.h"
#include "server/blueprint/reader.h"

namespace {

void check_strings(const std::vector<omos::Form>& forms) {
  for (const omos::Form& form : forms) {
    check_strings(form.items);
    if (form.kind != omos::Form::Kind::string) continue;
    if (omos::read_forms("again", omos::string_literal(form.text)).at(0).text != form.text)
      std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<omos::Form> forms;
  try {
    forms = omos::read_forms("input", omos::text_of({data, size}));
  } catch (const omos::Error&) {
    return 0;
  }
  check_strings(forms);
  return 0;
}
