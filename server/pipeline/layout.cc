// Derives mappings from the modules' program headers.
#include "server/pipeline/layout.h"

namespace omos {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

Layout map_module(const ImageModule& module, const Capture& capture) {
  Layout layout;
  const auto map = [&](Range range, int protection) {
    const Store store = (protection & PROT_WRITE) != 0 ? Store::data : Store::code;
    layout.replace({range, protection, store, &module, range});
  };
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf))
    map(moved(pages_of(segment), module.base), protection_of(segment));
  if (module.is_interpreter) {
    const Address patch_code{align_down(capture.image.lowest_code().value, page_size)};
    map({patch_code, module.span.start}, PROT_READ | PROT_EXEC);
    map({module.span.end, capture.heap_end}, read_write);
  }
  // A static program relocates itself, and protects its RELRO afterwards.
  const bool is_relocated = capture.start.interpreter_base != Address{};
  if (const Range relro = moved(relro_pages(*module.elf), module.base); is_relocated) {
    const bool needs_repair = capture.image.has_fixups(relro);
    map(relro, needs_repair ? read_write : PROT_READ);
    if (needs_repair) layout.protections.push_back({relro.start.value, relro.size(), PROT_READ});
  }
  return layout;
}

}  // namespace

Layout map_segments(const Capture& capture) {
  Layout layout;
  for (const ImageModule& module : capture.image.modules) {
    if (module.parted_data.size() != 0) continue;
    Layout own = map_module(module, capture);
    for (Piece& piece : own.pieces) layout.add(std::move(piece));
    for (const launch::Protection& relro : own.protections) layout.protections.push_back(relro);
  }
  return layout;
}

void simplify_layout(const Image& image, Layout& layout) {
  layout.merge([](const Piece& first, const Piece& second) {
    return first.range.end == second.range.start && first.protection == second.protection;
  });
  std::vector<Piece> zeros;
  for (const Piece& piece : layout.pieces) {
    if (piece.module == nullptr) continue;
    if (piece.store == Store::code && image.has_fixups(piece.range))
      refuse(Reason::unexplained, "read-only memory of {} belongs to one process",
             piece.module->path);
    if (piece.store != Store::data) continue;
    if (const Range tail{image.end_of_content(piece.range), piece.range.end};
        tail.size() > cheap_filler)
      zeros.push_back({tail, piece.protection, Store::zeros, piece.module});
  }
  for (Piece& piece : zeros) layout.replace(std::move(piece));
}

}  // namespace omos
