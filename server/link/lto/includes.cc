// Finds the files that the inline assembly of LTO objects reads, which happens only at link time.
#include <strings.h>
#include <zlib.h>
#include <zstd.h>

#include <array>

#include "base/process.h"
#include "server/link/lto/compiler.h"

namespace omos::linker {
namespace {

// GCC packs most of its sections, by zstd or by zlib, and records neither that nor their size.
std::string unpacked(Bytes bytes) {
  std::string text;
  std::array<char, 1 << 14> buffer;
  if (text_of(bytes).starts_with("\x28\xb5\x2f\xfd")) {
    const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                       ZSTD_freeDCtx);
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    for (;;) {
      ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
      const size_t left = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_isError(left) != 0 || (out.pos == 0 && in.pos == in.size)) return text;
      text.append(buffer.data(), out.pos);
    }
  }
  z_stream stream{.next_in = const_cast<Bytef*>(bytes.data()),
                  .avail_in = static_cast<uInt>(bytes.size())};
  for (int status = inflateInit(&stream); status == Z_OK;) {
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    status = inflate(&stream, Z_NO_FLUSH);
    text.append(buffer.data(), buffer.size() - stream.avail_out);
  }
  inflateEnd(&stream);
  return text.empty() ? std::string(text_of(bytes)) : text;
}

// LLVM's listing spells a quote \22, and a tab \09.
void find_directives(std::string_view text, std::string_view quote,
                     std::vector<std::string>& files) {
  for (const std::string_view directive : {".incbin", ".include"}) {
    for (size_t at = 0; (at = text.find('.', at)) != std::string_view::npos; ++at) {
      if (text.size() - at < directive.size() ||
          ::strncasecmp(&text[at], directive.data(), directive.size()) != 0)
        continue;
      std::string_view rest = text.substr(at + directive.size());
      while (rest.starts_with(' ') || rest.starts_with('\t') || rest.starts_with("\\09"))
        rest.remove_prefix(rest[0] == '\\' ? 3 : 1);
      if (rest.starts_with(quote)) {
        rest.remove_prefix(quote.size());
        const std::string_view name = rest.substr(0, rest.find(quote));
        files.emplace_back(name.find('\\') == std::string_view::npos ? name : "");
      } else if (rest.starts_with('\\') ||
                 rest.starts_with("/*")) {  // a macro's argument, or a comment
        files.emplace_back();
      }
    }
  }
}

}  // namespace

std::vector<std::string> included_files(const Linker& linker, const std::vector<LtoInput>& inputs,
                                        const std::string& scratch) {
  std::vector<std::string> files;
  if (inputs[0].file->kind == FileKind::gcc_lto_object) {
    for (const LtoInput& input : inputs) {
      const ElfFile& elf = input.file->elf;
      reading(input.file->name, [&] {
        for (const Elf64_Shdr section : elf.sections)
          if (elf.name(section).starts_with(".gnu.lto_"))
            find_directives(unpacked(elf.contents(section)), "\"", files);
      });
    }
    return files;
  }
  // Bitcode's strings do not lie on byte boundaries.
  std::vector<std::string> words{llvm_tool(linker, "llvm-dis", inputs)};
  for (size_t number = 0; number < inputs.size(); ++number)
    words.push_back(fmt::format("{}.in", number));
  if (run_process(words, {.working_folder = scratch}).status != 0) return {""};
  for (const std::string& name : list_folder(scratch)) {
    if (name.find(".ll") == std::string::npos) continue;
    const MappedFile listing(path_from(scratch, name));
    for (std::string_view rest = text_of(listing.bytes()); !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      if (line.find(" asm ") != std::string_view::npos) find_directives(line, "\\22", files);
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    }
  }
  return files;
}

}  // namespace omos::linker
