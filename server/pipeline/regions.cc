// Regions of their own for what images share, one for all other read-only pages, one for the data.
#include "server/pipeline/regions.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <future>

#include "base/digest.h"
#include "server/image/refusal.h"
#include "server/pipeline/symbol_file.h"

namespace omos {
namespace {

void reserve_on_huge_pages(std::string& buffer, uint64_t size) {
  buffer.reserve(size);
  const uint64_t start = align_down(reinterpret_cast<uint64_t>(buffer.data()), page_size);
  ::madvise(reinterpret_cast<void*>(start), size, MADV_HUGEPAGE);
}

class RegionWriter {
 public:
  RegionWriter(const Image& image, const std::string& folder) : image_(image), folder_(folder) {}

  // The mappings follow each other from `offset`. Returns where they end, and `table` starts.
  uint64_t write(const std::vector<PlannedMapping*>& mappings, uint64_t offset,
                 std::string_view table = {}) {
    if (mappings.empty()) return offset;
    const Backing backing = mappings.front()->backing;
    SymbolFile symbols;
    for (PlannedMapping* mapping : mappings) {
      mapping->region = regions.size();
      mapping->offset = std::exchange(offset, offset + mapping->range.size());
      if ((mapping->protection & PROT_EXEC) == 0) continue;
      for (const ImageModule& module : image_.modules)
        if (module.span.overlaps(mapping->content)) symbols.add_functions(*mapping, module);
    }
    std::string content;
    reserve_on_huge_pages(content, offset + offset / 4);  // the symbols follow
    for (const PlannedMapping* mapping : mappings) {
      content.resize(mapping->offset + (mapping->content.start - mapping->range.start));
      content += text_of(image_.bytes(mapping->content.start, mapping->content.size()));
    }
    if (backing != Backing::data && backing != Backing::copy) symbols.finish(content);
    save(content += table, backing == Backing::huge_code);
    return offset;
  }

  void write_base(PlannedMapping& mapping) {
    mapping.region = regions.size();
    save(mapping.base, false);
  }

  std::vector<BuiltRegion> regions;

 private:
  // Whole aligned writes let the file system cache the file in huge folios.
  void save(std::string_view content, bool huge) {
    if (regions.size() == launch::max_regions)
      refuse(Reason::unsupported, "the image needs more than {} regions", launch::max_regions);
    const std::string path = fmt::format("{}/region-{}", folder_, regions.size());
    // Deferred, where no thread can be started.
    auto digest = std::async(std::launch::async | std::launch::deferred,
                             [content] { return digest_of(content); });
    try {
      const Fd fd = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
      for (uint64_t offset = 0; offset < content.size(); offset += huge_page_size)
        write_all(fd.get(), content.substr(offset, huge_page_size), path);
    } catch (const Error& error) {
      throw Refusal(Reason::cache_unusable, error.what(), error.number());
    }
    regions.push_back({path, digest.get(), huge});
  }

  const Image& image_;
  const std::string& folder_;
};

}  // namespace

std::vector<BuiltRegion> write_regions(const Image& image, Layout& layout,
                                       std::string_view pointer_table, const std::string& folder) {
  RegionWriter writer(image, folder);
  std::vector<PlannedMapping*> code;
  std::vector<PlannedMapping*> data;
  std::map<const ImageModule*, std::vector<PlannedMapping*>> own_code;
  for (PlannedMapping& mapping : layout.mappings) {
    if (mapping.backing == Backing::code) code.push_back(&mapping);
    if (mapping.backing == Backing::data || mapping.backing == Backing::copy)
      data.push_back(&mapping);
    if (mapping.backing == Backing::own_code) own_code[mapping.module].push_back(&mapping);
    if (mapping.backing == Backing::base) writer.write_base(mapping);
    // A region's own ELF header goes into the padding, or else on a huge page in front.
    if (mapping.backing == Backing::huge_code)
      writer.write({&mapping}, mapping.content.start > mapping.range.start ? 0 : huge_page_size);
  }
  for (const auto& [module, mappings] : own_code) writer.write(mappings, page_size);
  writer.write(code, page_size);
  layout.pointer_table_region = writer.regions.size();
  layout.pointer_table_offset = writer.write(data, 0, pointer_table);
  return std::move(writer.regions);
}

}  // namespace omos
