// Regions of their own for what images share, one for all other read-only pages, one for the data.
#include "server/pipeline/regions.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <mutex>

#include "base/digest.h"
#include "base/parallel.h"
#include "server/image/refusal.h"
#include "server/pipeline/symbol_file.h"

namespace omos {
namespace {

struct Piece {
  uint64_t offset = 0;  // in the region; zeros fill the gaps
  std::string_view bytes;
};

struct PlannedRegion {
  std::vector<PlannedMapping*> mappings;
  uint64_t end = 0;        // of the mappings
  std::string_view table;  // follows them
  BuiltRegion file;
};

// Whole aligned writes let the file system cache the file in huge folios. Returns the digest.
std::string save(const std::vector<Piece>& pieces, const std::string& path) try {
  const Fd fd = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
  const uint64_t size = pieces.back().offset + pieces.back().bytes.size();
  return digest_of_stream([&](const auto& hash) {
    std::string buffer;
    buffer.reserve(std::min(size, huge_page_size));
    auto piece = pieces.begin();
    for (uint64_t start = 0; start < size; start += huge_page_size) {
      const uint64_t end = std::min(size, start + huge_page_size);
      buffer.clear();
      for (; piece != pieces.end() && piece->offset < end; ++piece) {
        const uint64_t from = std::max(start, piece->offset);
        buffer.resize(from - start);
        buffer += piece->bytes.substr(from - piece->offset, end - from);
        if (piece->offset + piece->bytes.size() > end) break;
      }
      buffer.resize(end - start);
      hash(bytes_of(buffer));
      write_all(fd.get(), buffer, path);
    }
  });
} catch (const Error& error) {
  throw Refusal(Reason::cache_unusable, error.what(), error.number());
}

class RegionWriter {
 public:
  RegionWriter(const Image& image, const std::string& folder) : image_(image), folder_(folder) {}

  size_t count() const { return regions_.size(); }

  // The mappings follow each other from `offset`. Returns where they end, and `table` starts.
  uint64_t add(const std::vector<PlannedMapping*>& mappings, uint64_t offset,
               std::string_view table = {}) {
    if (mappings.empty()) return offset;
    if (count() == launch::max_regions)
      refuse(Reason::unsupported, "the image needs more than {} regions", launch::max_regions);
    for (PlannedMapping* mapping : mappings) {
      mapping->region = count();
      mapping->offset = std::exchange(offset, offset + mapping->range.size());
    }
    regions_.push_back({mappings,
                        offset,
                        table,
                        {.path = fmt::format("{}/region-{}", folder_, count()),
                         .huge = mappings.front()->backing == Backing::huge_code}});
    return offset;
  }

  std::vector<BuiltRegion> write() {
    for_each_in_parallel(
        regions_, [](const PlannedRegion& region) { return region.end; },
        [this](PlannedRegion& region) { write(region); });
    std::vector<BuiltRegion> files;
    files.reserve(regions_.size());
    for (PlannedRegion& region : regions_) files.push_back(std::move(region.file));
    return files;
  }

 private:
  void write(PlannedRegion& region) {
    const Backing backing = region.mappings.front()->backing;
    std::vector<Piece> pieces;
    pieces.reserve(region.mappings.size());
    for (const PlannedMapping* mapping : region.mappings)
      pieces.push_back({mapping->offset + (mapping->content.start - mapping->range.start),
                        backing == Backing::base ? std::string_view(mapping->base)
                                                 : text_of(image_.bytes(mapping->content.start,
                                                                        mapping->content.size()))});
    std::string symbols;
    std::string_view table = region.table;
    if (backing != Backing::data && backing != Backing::copy && backing != Backing::base) {
      symbols = symbols_of(region);
      pieces.insert(pieces.begin(), {0, std::string_view(symbols).substr(0, page_size)});
      table = std::string_view(symbols).substr(page_size);
    }
    pieces.push_back({region.end, table});
    region.file.digest = save(pieces, region.file.path);
  }

  std::string symbols_of(const PlannedRegion& region) {
    const std::lock_guard lock(modules_mutex_);
    SymbolFile symbols;
    for (const PlannedMapping* mapping : region.mappings) {
      if ((mapping->protection & PROT_EXEC) == 0) continue;
      for (const ImageModule& module : image_.modules)
        if (module.span.overlaps(mapping->content)) symbols.add_functions(*mapping, module);
    }
    return symbols.finish(region.end);
  }

  const Image& image_;
  const std::string& folder_;
  std::vector<PlannedRegion> regions_;
  std::mutex modules_mutex_;  // an ElfModule reads its tables on first use
};

}  // namespace

BuiltRegion write_plain_region(std::string_view bytes, const std::string& path) {
  return {path, save({{0, bytes}}, path)};
}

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
    if (mapping.backing == Backing::base) writer.add({&mapping}, 0);
    // A region's own ELF header goes into the padding, or else on a huge page in front.
    if (mapping.backing == Backing::huge_code)
      writer.add({&mapping}, mapping.content.start > mapping.range.start ? 0 : huge_page_size);
  }
  for (const auto& [module, mappings] : own_code) writer.add(mappings, page_size);
  writer.add(code, page_size);
  layout.pointer_table_region = writer.count();
  layout.pointer_table_offset = writer.add(data, 0, pointer_table);
  return writer.write();
}

}  // namespace omos
