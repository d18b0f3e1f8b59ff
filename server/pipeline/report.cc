// The JSON description of an image.
#include "server/pipeline/report.h"

#include <json/value.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/json.h"
#include "server/passes/pass_table.h"

namespace omos {
namespace {

Json::Value describe(Range range) {
  Json::Value json;
  json["start"] = range.start.value;
  json["end"] = range.end.value;
  return json;
}

Json::Value describe(const Piece& piece) {
  Json::Value json = describe(piece.range);
  const auto letter = [&](int bit, char yes) { return (piece.protection & bit) != 0 ? yes : '-'; };
  json["protection"] =
      std::string{letter(PROT_READ, 'r'), letter(PROT_WRITE, 'w'), letter(PROT_EXEC, 'x')};
  json["huge"] = piece.is_huge();
  json["module"] = piece.module != nullptr ? piece.module->path : "(split libraries)";
  return json;
}

Json::Value describe(const ImageModule& module, Range huge) {
  Json::Value json = describe(module.span);
  json["path"] = module.path;
  json["size"] = module.span.size() + module.parted_data.size();
  if (module.parted_data.size() != 0) json["data"] = describe(module.parted_data);
  json["huge_bytes"] = huge.size();
  json["counts"] = json["left_out"] = Json::objectValue;
  for (const auto& [name, count] : module.counts) json["counts"][name] = count;
  for (const auto& [pass, reason] : module.left_out) json["left_out"][pass] = reason;
  return json;
}

uint64_t shared_size(Range one, Range other) {
  return one.overlaps(other) ? std::min(one.end, other.end) - std::max(one.start, other.start) : 0;
}

}  // namespace

std::string report_image(const Program& program, const Image& image, const Layout& layout) {
  Json::Value json;
  json["executable"] = program.executable;
  json["fixups"] = image.fixups.size();
  std::map<const ImageModule*, Range> huge;
  for (const Piece& piece : layout.pieces) {
    if (piece.store != Store::copy) json["mappings"].append(describe(piece));
    if (piece.store == Store::huge_code) huge[piece.module] = piece.content;
  }
  for (const ImageModule& module : image.modules)
    if (module.span.overlaps(huge[nullptr])) huge[&module] = module.span;
  uint64_t code_bytes = 0;
  uint64_t huge_code_bytes = 0;
  for (const ImageModule& module : image.modules) {
    json["modules"].append(describe(module, huge[&module]));
    for (const Elf64_Phdr& segment : loaded_segments(*module.elf)) {
      if ((segment.p_flags & PF_X) == 0) continue;
      const Range code = moved(pages_of(segment), module.base);
      code_bytes += code.size();
      huge_code_bytes += shared_size(code, huge[&module]);
    }
  }
  json["code_bytes"] = code_bytes;
  json["huge_code_bytes"] = huge_code_bytes;
  json["passes"] = Json::arrayValue;
  for (const std::string& pass : passes_in_use(image)) json["passes"].append(pass);
  return json_text(json);
}

}  // namespace omos
