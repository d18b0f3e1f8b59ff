// Unpacks compressed input sections, and packs the output's debug sections.
#include <zlib.h>
#include <zstd.h>

#include "server/link/contents.h"
#include "server/link/passes.h"

namespace omos::linker {
namespace {

constexpr uint32_t zstd_compressed = 2;  // ELFCOMPRESS_ZSTD, which older copies of <elf.h> lack

std::string packed(const std::string& plain, Compression method) {
  std::string out(std::max(::compressBound(plain.size()), ZSTD_compressBound(plain.size())), '\0');
  uLongf size = out.size();
  if (method == Compression::zstd) {
    size = ZSTD_compress(out.data(), out.size(), plain.data(), plain.size(), 3);
    if (ZSTD_isError(size) != 0) fail("cannot compress debug sections with zstd");
  } else if (::compress2(reinterpret_cast<Bytef*>(out.data()), &size, bytes_of(plain).data(),
                         plain.size(), Z_BEST_SPEED) != Z_OK) {
    fail("cannot compress debug sections with zlib");
  }
  out.resize(size);
  return out;
}

}  // namespace

void copy_contents(const InputSection& section, uint8_t* out) {
  if (!section.has(SHF_COMPRESSED)) {
    std::memcpy(out, section.data, section.size);
    return;
  }
  const Bytes stored(section.data, section.header().sh_size);
  const Bytes body = stored.subspan(sizeof(Elf64_Chdr));
  const uint32_t method = load<Elf64_Chdr>(stored).ch_type;
  uLongf size = section.size;
  bool unpacked = false;
  if (method == ELFCOMPRESS_ZLIB)
    unpacked = ::uncompress(out, &size, body.data(), body.size()) == Z_OK && size == section.size;
  if (method == zstd_compressed)
    unpacked = ZSTD_decompress(out, size, body.data(), body.size()) == section.size;
  if (!unpacked)
    fail_damaged(section.file->name, fmt::format("cannot unpack section {}", section.name()));
}

// Debug sections are often most of a file. On request this compresses them, which must wait for
// addresses because they are relocated first, and must come before their file offsets are chosen.
void compress_debug_sections(Linker& linker) {
  const Compression method = linker.request.debug_compression;
  if (method == Compression::none) return;
  linker.workers.for_each(linker.outputs, [&](OutputSection* section) {
    if (section->allocated() || !section->name.starts_with(".debug")) return;
    std::string plain(section->size, '\0');
    for (const OutputPart& part : section->parts)
      part.fill(reinterpret_cast<uint8_t*>(plain.data()) + part.offset);
    const Elf64_Chdr header{method == Compression::zstd ? zstd_compressed : ELFCOMPRESS_ZLIB, 0,
                            section->size, section->alignment};
    section->parts.clear();
    section->size = 0;
    section->flags |= SHF_COMPRESSED;
    section->alignment = alignof(Elf64_Chdr);
    section->append(std::string(record_text(header)) + packed(plain, method));
  });
}

}  // namespace omos::linker
